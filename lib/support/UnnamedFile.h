#pragma once

#include <string>
#include <string_view>

namespace irc {

/// A file in the temporary folder that has no name there, so nothing is left of it however the process ends.
class UnnamedFile {
 public:
  /// Throws `Error` if it cannot be written.
  explicit UnnamedFile(std::string_view bytes = {});
  UnnamedFile(const UnnamedFile&) = delete;
  UnnamedFile& operator=(const UnnamedFile&) = delete;
  ~UnnamedFile();

  /// Opens it in this process, and in a child until that starts its program.
  const std::string& path() const { return path_; }

 private:
  int fd_;
  std::string path_;
};

}  // namespace irc
