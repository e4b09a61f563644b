#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "irc/support/Diagnostic.h"

namespace irc {

/// A whole file, mapped read-only for as long as `owner` lives.
struct FileBytes {
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

FileBytes readFile(const std::string& path);
/// If `bytes` lie in a file that `readFile` has mapped, takes them out of memory until they are read again.
void dropFilePages(std::string_view bytes);
/// A text file as a source for diagnostics: in UTF-8, without a byte-order mark. With one, the file may be UTF-16.
std::shared_ptr<const Source> readSource(const std::string& path);
/// Whether `path` ends in `extension`, such as ".onnx", in any letter case.
bool hasExtension(std::string_view path, std::string_view extension);
/// Replaces `path` in one step, or leaves it as it was.
void writeFile(const std::string& path, std::string_view bytes);

}  // namespace irc
