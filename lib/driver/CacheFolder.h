#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "support/Files.h"

namespace irc {

/// 32 hexadecimal digits.
std::string digest(std::string_view bytes);
inline constexpr size_t kDigestLength = 32;

/// The files of the disk cache, each named by a digest and an extension. Several processes may share them, and any may
/// vanish at any time. A file's modification time is that of its last use.
class CacheFolder {
 public:
  static constexpr std::string_view kEntry = ".irc";
  static constexpr std::string_view kConstant = ".constant";

  CacheFolder(std::string path, int64_t capacity) : path_(std::move(path)), capacity_(capacity) {}

  /// Nothing if the file cannot be read.
  std::optional<FileBytes> use(const std::string& key, std::string_view extension) const;
  /// These two throw `Error` if they cannot do it. Making room deletes the files that were used longest ago.
  void makeRoom(int64_t bytes) const;
  void write(const std::string& key, std::string_view extension, std::string_view bytes) const;

  int64_t capacity() const { return capacity_; }
  const std::string& path() const { return path_; }

 private:
  std::string pathOf(const std::string& key, std::string_view extension) const;

  std::string path_;
  int64_t capacity_;
};

}  // namespace irc
