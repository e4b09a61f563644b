#pragma once

#include <algorithm>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "Words.h"
#include "stage/Accesses.h"

namespace irc::plan {

using TensorRanges = std::function<std::optional<te::Interval>(const te::Tensor&)>;
/// Bounds that use the values which constants and narrow copies really hold, and `others` for other tensors.
te::Interval tightBounds(const Graph& graph, const te::Expr& e, const TensorRanges& others = {});
inline bool isSmall(te::Interval range) { return range.within(-255, 255); }
inline int64_t magnitude(te::Interval range) { return std::max<int64_t>({-range.min, range.max, 1}); }
/// The number nearest to 0 around which at most 256 values fit int8.
inline int64_t nearestByteCentre(te::Interval range) {
  return std::clamp<int64_t>(0, range.max - INT8_MAX, range.min - INT8_MIN);
}
/// Without the casts that keep an integer's value.
te::Expr withoutWidening(te::Expr e);
/// For each dimension of the weights, whether it is fixed during a sum over `axes`.
std::vector<bool> channelsOf(const te::Expr& load, std::span<const te::Expr> axes);

/// A shorter run is not worth a second set of accumulators, so each product is then widened at once.
inline constexpr int64_t kShortestRun = 8;

/// The fastest dot product that is exact on such operands.
Dot chooseDot(const Machine& target, te::Interval data, te::Interval weights);

/// Whether a call may have so few rows that it waits for its constant weights, which should then be as narrow as can
/// be.
bool streamsWeights(const Graph& graph, const Stage& stage, const Contraction& contraction);

/// A sum of `(int32(read) - shift) * weights`, where `read` is of a narrow copy.
struct IntegerContraction {
  Contraction contraction;
  PaddedLoad read;
  int64_t shift;
  /// Of the data without the shift.
  te::Interval dataRange;
  te::Interval weightRange;

  Dot dot(const Machine& target) const;
  /// A bound on the size of its results.
  int64_t largestResult(const Graph& graph) const;
};

std::optional<IntegerContraction> asIntegerContraction(const Graph& graph, const Stage& stage, const Reduction& sum);

/// Tells the user which dot product a stage has got.
void remarkOnDot(const Graph& graph, const Stage& stage, Dot dot);

}  // namespace irc::plan
