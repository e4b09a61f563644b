#pragma once

#include <string>
#include <string_view>

#include "Lexer.h"
#include "irc/support/Extent.h"

namespace irc::text {

/// `extent length = 1..512 typical 64;`, which gives a named extent its range. All but the name may be left out.
struct ExtentDeclaration {
  std::string_view name;
  /// Of the name.
  Range range;
  /// Fixed, if the range has one value.
  Extent extent;
};

/// A word, with the `.3` that follows it in a name that the compiler has made.
Token takeExtentName(Lexer& in);
/// Reads one, from its keyword on.
ExtentDeclaration parseExtentDeclaration(Lexer& in);
/// For a `Named` extent.
std::string declarationText(const Extent& named);
/// Whether its range and its typical value are those of a name that nothing declares.
bool hasDefaultRange(const Extent& named);

}  // namespace irc::text
