#pragma once

#include <optional>
#include <string>

#include "CompiledModel.h"

namespace irc {

/// One compiled model's place in a folder of them.
class CacheEntry {
 public:
  /// The entry for `module`, compiled under `settings` by this build of irc. There is none if the module has an
  /// operator or rule in C++, since nothing tells when that changes.
  static std::optional<CacheEntry> of(const std::string& folder, const Module& module, const std::string& settings);

  /// Nothing if the entry is missing or damaged.
  std::optional<CompiledModel> read() const;
  /// Replaces the entry in one step. Throws `Error` if it cannot.
  void write(const CompiledModel& model) const;

 private:
  CacheEntry(std::string folder, std::string key) : folder_(std::move(folder)), key_(std::move(key)) {}
  std::string path() const { return folder_ + "/" + key_ + ".irc"; }

  std::string folder_;
  std::string key_;
};

}  // namespace irc
