#pragma once

#include <optional>

#include "Support.h"

namespace irc::ops {

inline constexpr DTypes kQuantized{
    [](DType t) { return (isInteger(t) && byteSize(t) <= 2) || t == DType::I32; },
    "int8, uint8, int16, uint16 or int32",
};

/// What an operator does with a scale. That decides which constants would leave its result undefined.
enum class ScaleUse : uint8_t {
  Ignored,
  Factor,   ///< It must be finite. A pruned channel has a scale of 0, and some block formats have negative ones.
  Divisor,  ///< It must be finite and not 0.
};

/// Checks a scale, which is float32, and a zero point, which is int32. Each has one element or, given `channels`, may
/// be a vector of that many.
void checkScale(const Call& call, size_t operand, ScaleUse use, const std::optional<Extent>& channels = {});
void checkZeroPoint(const Call& call, size_t operand, const std::optional<Extent>& channels = {});
/// The check of the values alone, for a scale that is no operand of its own.
void checkScaleValues(const Call& call, std::string_view name, const Tensor& data, ScaleUse use);
/// Checks the scale `operand` and the zero point after it, which may run along the attribute `axisName` of the operand
/// `data`. Returns that axis, or 0 if neither does.
int checkParameters(const Call& call, size_t operand, ScaleUse use, size_t data, std::string_view axisName);
/// The same for a scale and a zero point of one element.
void checkParameters(const Call& call, size_t operand, ScaleUse use);

bool isConstantZero(const Term& term);
/// The int32 `q - zeroPoint`.
Term centred(const Term& q, const Term& zeroPoint);
/// The int32 `value`, clamped to the range of `dtype` and converted to it.
Term saturated(const Term& value, DType dtype);
/// The int32 `value * from / to`, in fixed point and rounded once. The scales broadcast against `value`.
Term rescaled(const Term& value, const Term& from, const Term& to, bool tiesAwayFromZero = false);

}  // namespace irc::ops
