#include "IntegerSum.h"

#include <algorithm>
#include <cmath>
#include <vector>

#include "irc/te/Expr.h"

// Sums are counted in units of 2^-shift steps of the result. Rounding the ratios of the scales to such units gives a
// formula that can be wrong only near a tie. Those pairs are few, and the formula is nudged until it gets them all.
namespace irc::ops {
namespace {

/// The nudges to a multiplier.
constexpr int kNudges[] = {0, 1, -1, 2, -2, 3, -3, 4, -4};
constexpr int64_t kLargestNudge = 4;
/// The float formula rounds three times, each by at most 2^-24 of a sum below 2^31 units. The offset moves as far.
constexpr int64_t kFloatError = 512;
constexpr int kLeastShift = 16;

/// The values of `q - zeroPoint`.
te::Interval centredRange(const QuantizedByte& q) {
  return {te::lowest(q.dtype).integer() - q.zeroPoint, te::highest(q.dtype).integer() - q.zeroPoint};
}

int64_t reach(const QuantizedByte& q) { return std::max(-centredRange(q).min, centredRange(q).max); }

/// The bound on the float formula's error holds if nothing in it overflows or is a denormal.
bool isOrdinary(const QuantizedByte& q) {
  return std::abs(q.scale) > 1e-20F && std::abs(q.scale) < 1e20F && reach(q) < 1024;
}

/// Stored, so that the C++ compiler cannot fuse these products with the sum.
std::vector<float> dequantizeAll(const QuantizedByte& q) {
  std::vector<float> reals;
  const te::Interval range = centredRange(q);
  for (int64_t steps = range.min; steps <= range.max; ++steps) reals.push_back(static_cast<float>(steps) * q.scale);
  return reals;
}

/// Centred operands, and the centred result that they must give.
struct NearTie {
  int64_t a;
  int64_t b;
  int64_t result;
};

/// The offset that puts every one of `pairs` on its side of the tie.
std::optional<int64_t> offsetFor(const std::vector<NearTie>& pairs, int64_t timesA, int64_t timesB, int64_t step) {
  te::Interval allowed{step / 2 - kFloatError, step / 2 + kFloatError};
  for (const NearTie& pair : pairs) {
    const int64_t least = pair.result * step - pair.a * timesA - pair.b * timesB;
    allowed = {std::max(allowed.min, least), std::min(allowed.max, least + step - 1)};
    if (allowed.min > allowed.max) return std::nullopt;
  }
  return allowed.min;
}

}  // namespace

std::optional<IntegerSum> findIntegerSum(const QuantizedByte& a, const QuantizedByte& b, const QuantizedByte& result,
                                         bool tiesToEven) {
  if (!isOrdinary(a) || !isOrdinary(b) || !isOrdinary(result)) return std::nullopt;
  const auto ratio = [&](const QuantizedByte& side) { return double{side.scale} / result.scale; };
  const auto mostSteps = [&](const QuantizedByte& side) {
    return std::abs(ratio(side) * static_cast<double>(reach(side)));
  };
  const int shift = 30 - std::ilogb(mostSteps(a) + mostSteps(b) + static_cast<double>(std::abs(result.zeroPoint)) + 2);
  if (shift < kLeastShift) return std::nullopt;
  const int64_t step = int64_t{1} << shift;
  const int64_t timesA = std::llround(std::ldexp(ratio(a), shift));
  const int64_t timesB = std::llround(std::ldexp(ratio(b), shift));

  const int64_t margin = (kLargestNudge + 1) * (reach(a) + reach(b)) + 2 * kFloatError;
  const std::vector<float> realsA = dequantizeAll(a);
  const std::vector<float> realsB = dequantizeAll(b);
  const te::Interval rangeA = centredRange(a);
  const te::Interval rangeB = centredRange(b);
  const te::Interval unsaturated = centredRange(result);
  std::vector<NearTie> pairs;
  for (int64_t x = rangeA.min; x <= rangeA.max; ++x) {
    for (int64_t y = rangeB.min; y <= rangeB.max; ++y) {
      if (((x * timesA + y * timesB + step / 2 + margin) & (step - 1)) > 2 * margin) continue;
      const float steps = (realsA[x - rangeA.min] + realsB[y - rangeB.min]) / result.scale;
      const auto rounded = static_cast<int64_t>(tiesToEven ? std::nearbyint(steps) : std::round(steps));
      if (rounded >= unsaturated.min && rounded <= unsaturated.max) pairs.push_back({x, y, rounded});
    }
  }

  for (const int nudgeA : kNudges) {
    for (const int nudgeB : kNudges) {
      const std::array multipliers{timesA + nudgeA, timesB + nudgeB};
      const std::optional<int64_t> offset = offsetFor(pairs, multipliers[0], multipliers[1], step);
      if (!offset) continue;
      const int64_t zeroPoints = result.zeroPoint * step - a.zeroPoint * multipliers[0] - b.zeroPoint * multipliers[1];
      return IntegerSum{{static_cast<int32_t>(multipliers[0]), static_cast<int32_t>(multipliers[1])},
                        static_cast<int32_t>(*offset + zeroPoints),
                        shift};
    }
  }
  return std::nullopt;
}

}  // namespace irc::ops
