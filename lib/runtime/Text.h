#pragma once

#include "System.h"

/// Reading the text files under /proc and /sys.
namespace irc::runtime {

/// A file's name, put together from parts. One that is too long is cut, and so names nothing.
struct Path {
  template <typename... Parts>
  explicit Path(const char* format, Parts... parts) {
    sys::format(text, sizeof(text), format, parts...);
  }

  char text[4096];
};

/// The lines of a file; none if it is missing.
class Lines {
 public:
  explicit Lines(const char* path) : file_(sys::openStream(path, "re")) {}
  Lines(const Lines&) = delete;
  Lines& operator=(const Lines&) = delete;
  ~Lines() {
    sys::release(line_);
    if (file_) sys::closeStream(file_);
  }

  /// The next line without its end, or null. It may be changed, and lasts until the next call.
  char* next() {
    if (!file_ || sys::readLine(&line_, &capacity_, file_) <= 0) return nullptr;
    char* rest = line_;
    return sys::takeField(&rest, "\n");
  }

 private:
  void* file_;
  char* line_ = nullptr;
  size_t capacity_ = 0;
};

}  // namespace irc::runtime
