#pragma once

#include <string>
#include <string_view>

#include "irc/te/Expr.h"

namespace irc::te {

/// The name of the elementwise operator in the text format, such as "floor_divide".
std::string_view opName(Op op);
/// The infix spelling, or "".
std::string_view opSymbol(Op op);
/// A constant as the text format writes it.
std::string literal(const Expr& constant);

/// `e` as the body of a `compute`: shared subexpressions become `let` lines, each starting with `indent`.
std::string print(const Expr& e, const std::string& indent = "");

struct Printed {
  /// The `let` lines of the values that the roots share.
  std::string lets;
  std::vector<std::string> roots;
};
/// Several expressions that are evaluated together. `intrinsics` names those by their numbers.
Printed print(const Exprs& roots, const std::string& indent, std::span<const std::string_view> intrinsics);

}  // namespace irc::te
