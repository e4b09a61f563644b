#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "irc/support/DType.h"

namespace irc::ops {

/// An 8-bit integer that stands for `scale * (q - zeroPoint)`.
struct QuantizedByte {
  DType dtype;
  float scale;
  int64_t zeroPoint;
};

/// `(a * multipliers[0] + b * multipliers[1] + offset) >> shift`, in int32 arithmetic that may wrap on the way.
struct IntegerSum {
  std::array<int32_t, 2> multipliers;
  int32_t offset;
  int shift;
};

/// Looks for an integer formula that, once saturated, equals `quantize(dequantize(a) + dequantize(b))` in float32 for
/// every pair of bytes. A side's scale may be negative. Most scales have one; those with many exact ties do not.
std::optional<IntegerSum> findIntegerSum(const QuantizedByte& a, const QuantizedByte& b, const QuantizedByte& result,
                                         bool tiesToEven);

}  // namespace irc::ops
