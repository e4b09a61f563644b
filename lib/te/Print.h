#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "irc/te/Expr.h"

namespace irc::te {

/// The name of the elementwise operator in the text format, such as "floor_divide".
std::string_view opName(Op op);
/// The infix spelling, or "".
std::string_view opSymbol(Op op);
/// How tightly the infix spelling binds, from 1 up.
int opPrecedence(Op op);
/// Such as "sum"; "" if `combiner` cannot combine a reduction.
std::string_view reductionName(Op combiner);
/// A constant as the text format writes it.
std::string literal(const Expr& constant);
/// What follows a number to give its dtype, such as "f" or "u8".
std::string_view literalSuffix(DType dtype);

/// Shared subexpressions become `let` lines, each starting with `indent`. A number has its suffix unless it is an
/// int64, or an integer beside an operand that gives the dtype.
std::string print(const Expr& e, const std::string& indent = "");

struct Printed {
  /// The `let` lines of the values that the roots share.
  std::string lets;
  std::vector<std::string> roots;
};
struct Vocabulary {
  /// By their numbers.
  std::span<const std::string_view> intrinsics = {};
  /// What follows the `%`.
  std::function<std::string(const Tensor&)> tensorName = &Tensor::name;
};
/// Several expressions that are evaluated together. Distinct axes get distinct names, in the order of their first use.
Printed print(const Exprs& roots, const std::string& indent, const Vocabulary& vocabulary);

}  // namespace irc::te
