#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <exception>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace irc {

/// Something that a diagnostic can point into. A binary file, or one of its nodes, has a name and no text.
struct Source {
  std::string name;
  std::string text;
  /// Where each line starts; filled when a `SourceLoc` first needs it.
  mutable std::vector<size_t> lineStarts = {};
};

/// A range of bytes in a source. The default value points nowhere.
struct SourceLoc {
  std::shared_ptr<const Source> source;
  size_t offset = 0;
  size_t length = 0;

  /// A place that has a name but no lines, such as a tensor file or an ONNX node.
  static SourceLoc named(std::string name);

  explicit operator bool() const { return source != nullptr; }
  /// Counted from 1; 0 where the source has no text.
  int line() const;
  int column() const;
  /// `FILE:LINE:COL`, or the name alone.
  std::string str() const;
};

/// A message about one place: a note on an error, or the reason for a compiler decision.
struct Note {
  SourceLoc loc;
  std::string message;

  /// `FILE:LINE:COL: note: ...` and the line with a caret.
  std::string render(bool colour = false) const;
};

struct Diagnostic {
  SourceLoc loc;
  std::string message;
  std::string hint;
  std::vector<Note> notes;

  /// `FILE:LINE:COL: error: ...`, the line with a caret, the hint and the notes.
  std::string render(bool colour = false) const;
};

/// The one exception for bad input. Faults in irc itself throw `std::logic_error`.
class Error : public std::exception {
 public:
  explicit Error(Diagnostic diagnostic);

  Error&& hint(std::string text) &&;
  Error&& note(SourceLoc loc, std::string message) &&;
  const Diagnostic& diagnostic() const { return diagnostic_; }
  /// The rendered diagnostic, without colour.
  const char* what() const noexcept override { return rendered_.c_str(); }

 private:
  Diagnostic diagnostic_;
  std::string rendered_;
};

/// Use as `throw error(loc, "...", values).hint("...")`.
template <typename... Args>
Error error(SourceLoc loc, fmt::format_string<Args...> format, Args&&... args) {
  return Error({std::move(loc), fmt::format(format, std::forward<Args>(args)...), {}, {}});
}

/// Why the compiler did, or did not do, something at a source line. `irc explain` prints these.
struct Remark {
  SourceLoc loc;
  std::string topic;  ///< The pass or planning step, such as "fuse".
  std::string message;
};
using Remarks = std::vector<Remark>;

/// The candidate that `name` most likely misspells, also across dotted namespaces; nothing if none is close.
std::optional<std::string> nearestName(std::string_view name, std::span<const std::string> candidates);

}  // namespace irc
