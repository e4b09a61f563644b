#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "irc/support/Diagnostic.h"

namespace irc {

/// A copy of a file in memory, or of a part of one. Nothing that happens to the file afterwards changes it.
struct FileBytes {
  class Hold;

  /// `within`, which lies in `bytes`, with an owner of its own. Memory that no owner covers any longer is given back,
  /// so each weight of a model can go as soon as it is packed.
  FileBytes part(std::string_view within) const;

  std::string_view bytes;
  std::shared_ptr<const Hold> owner;
};

/// Throws `Error` if the file changes meanwhile.
FileBytes readFile(const std::string& path);
/// A copy of `bytes`, as if the file `name` held them.
FileBytes copyAsFile(std::string_view bytes, const std::string& name);
/// The first `count` bytes, or all if there are fewer.
std::string readFileStart(const std::string& path, size_t count);
/// A text file as a source for diagnostics: in UTF-8, without a byte-order mark. With one, the file may be UTF-16.
std::shared_ptr<const Source> readSource(const std::string& path);
/// Whether `path` ends in `extension`, such as ".onnx", in any letter case.
bool hasExtension(std::string_view path, std::string_view extension);

struct OutputFile {
  std::string path;
  std::string_view bytes;
};

/// Replaces `path` in one step, or leaves it as it was.
void writeFile(const std::string& path, std::string_view bytes);
/// The same for files that belong together: none is replaced until all are written.
void writeFiles(std::span<const OutputFile> files);
/// Appends to a file in a folder that other users can write to. It must be new, or this user's own and no link.
void appendToOwnFile(const std::string& path, std::string_view bytes);

/// While one lives, its thread cannot write over a file that it has read, under any name.
class ProtectedInputs {
 public:
  ProtectedInputs();
  ProtectedInputs(const ProtectedInputs&) = delete;
  ProtectedInputs& operator=(const ProtectedInputs&) = delete;
  ~ProtectedInputs();

  /// `readFile` calls this. Call it for a file that is read later, or by other means.
  static void add(const std::string& path);
  /// Throws `Error` if `path` is an input. `writeFile` calls this; call it to refuse before long work.
  static void requireOther(const std::string& path);

 private:
  ProtectedInputs* outer_;
  std::vector<std::string> paths_;
};

}  // namespace irc
