#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>

#include "irc/support/Diagnostic.h"

namespace irc {

/// An open file, or -1.
class Descriptor {
 public:
  explicit Descriptor(int fd = -1) : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Descriptor() {
    if (fd_ >= 0) ::close(fd_);
  }

  operator int() const { return fd_; }
  int release() { return std::exchange(fd_, -1); }
  /// A network file system may report a failed write only here.
  [[nodiscard]] bool close() { return ::close(release()) == 0; }

 private:
  int fd_;
};

/// The error that `errno` describes.
inline Error fileError(const std::string& path, std::string_view action) {
  const int code = errno;
  return error(SourceLoc::named(path), "cannot {} the file: {}", action, std::strerror(code));
}

}  // namespace irc
