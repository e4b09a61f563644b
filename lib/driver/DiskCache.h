#pragma once

#include <map>
#include <optional>
#include <string>

#include "CacheFolder.h"
#include "CompiledModel.h"

namespace irc {

/// One compiled model's place in the disk cache, before its weights are prepared.
class CacheEntry {
 public:
  /// The entry for `module`, compiled under `settings` by this build of irc. There is none if the module has an
  /// operator or rule in C++, since nothing tells when that changes.
  static std::optional<CacheEntry> of(CacheFolder folder, const Module& module, const std::string& settings);

  /// Nothing if the entry is missing or damaged. Call it once: it lets go of the module's constants.
  std::optional<CompiledModel> read();
  /// Replaces the entry in one step. Throws `Error` if it cannot.
  void write(const CompiledModel& model) const;

  /// By their digests.
  using Constants = std::map<std::string, Tensor>;

 private:
  CacheEntry(CacheFolder folder, std::string key, Constants ofModule)
      : folder_(std::move(folder)), key_(std::move(key)), ofModule_(std::move(ofModule)) {}
  /// Undefined if the file is missing or damaged.
  Tensor storedConstant(const std::string& key) const;

  CacheFolder folder_;
  std::string key_;
  Constants ofModule_;
};

}  // namespace irc
