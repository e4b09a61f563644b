#pragma once

#include <optional>
#include <string>

#include "Statics.h"

namespace irc::text {

/// What a number or a bool is when nothing else decides: int32 (int64 if that is too small), float32 or bool.
DType naturalDType(const Attr& number);
/// Whether `dtype` has this number, or for a float dtype one near it.
bool representable(const Attr& number, DType dtype);
/// Throws `Error` at `loc` unless `number` is a number or a bool that is `representable`.
Tensor scalarOf(const Attr& number, DType dtype, const SourceLoc& loc);
/// A Bool, an Integer or a Real, in its own dtype.
Tensor literalTensor(const Syntax& literal, const Statics& statics);
/// The tensor that `const([[1, 2], [3, 4]], int8)` spells out.
Tensor inlineConstant(const Syntax& call, const Statics& statics);

/// The literal that TVM reads as this rank-0 tensor, if one gives the same bits.
std::optional<std::string> literalText(const Tensor& scalar);
/// `const(...)`, if that gives the same bits.
std::optional<std::string> inlineConstantText(const Tensor& tensor);

}  // namespace irc::text
