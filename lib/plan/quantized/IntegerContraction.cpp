#include "IntegerContraction.h"

#include <cstring>
#include <limits>

#include "Grid.h"
#include "plan/Steps.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Interval;
using te::Op;

template <typename T>
Interval extremes(const Tensor& data) {
  T low = std::numeric_limits<T>::max();
  T high = std::numeric_limits<T>::min();
  const auto* bytes = static_cast<const char*>(data.data());
  for (size_t at = 0, end = data.bytes(); at < end; at += sizeof(T)) {
    T value;
    std::memcpy(&value, bytes + at, sizeof(T));
    low = std::min(low, value);
    high = std::max(high, value);
  }
  return {low, high};
}

std::optional<Interval> rangeOf(const TensorInfo& info) {
  if (info.role != Role::Constant) return info.range;
  switch (info.data.dtype()) {
    case DType::I8: return extremes<int8_t>(info.data);
    case DType::U8: return extremes<uint8_t>(info.data);
    case DType::I16: return extremes<int16_t>(info.data);
    case DType::I32: return extremes<int32_t>(info.data);
    default: return std::nullopt;
  }
}

}  // namespace

Interval tightBounds(const Graph& graph, const Expr& e, const TensorRanges& others) {
  const auto bounded = [&](const Expr& part) {
    if (part.op() != Op::Load) return part;
    std::optional<Interval> range = rangeOf(graph[part.tensor()]);
    if (!range && others) range = others(part.tensor());
    if (!range || !range->within(INT32_MIN, INT32_MAX) || range->min > range->max) return part;
    const int64_t count = range->max - range->min + 1;
    return te::cast(part.dtype(), te::axis("any", count) + range->min);
  };
  return te::transform(e, bounded).bounds();
}

Expr withoutWidening(Expr e) {
  while (e.op() == Op::Cast && isInteger(e.arg(0).dtype()) && isSmall(e.arg(0).bounds()) &&
         (e.dtype() == DType::F32 || (isInteger(e.dtype()) && isSmall(e.bounds()) && byteSize(e.dtype()) > 1))) {
    e = Expr(e.arg(0));
  }
  return e;
}

std::vector<bool> channelsOf(const Expr& load, std::span<const Expr> axes) {
  std::vector<bool> isChannel;
  for (const Expr& index : load.args()) isChannel.push_back(axesUsed(index, axes).empty());
  return isChannel;
}

Dot chooseDot(const Machine& target, Interval data, Interval weights) {
  if (data.max - data.min <= 255 && weights.within(-128, 127)) {
    if (target.dotBytes) return {Intrinsic::DotBytes, 4};
    const int64_t run = INT16_MAX / (2 * std::max<int64_t>(data.max - data.min, 1) * magnitude(weights));
    if (target.dotPairs && run >= 1) return {Intrinsic::PairBytes, 4, run >= kShortestRun ? run : 1};
  }
  return {Intrinsic::DotShorts, 2};
}

bool streamsWeights(const Graph& graph, const Stage& stage, const Contraction& contraction) {
  constexpr int64_t kFewRows = 32;
  const auto bytes = static_cast<int64_t>(points(contraction.weights.freeAxes()));
  return graph.isKnown(contraction.weights) && bytes > graph.target.l1Bytes &&
         sizes(axesUsed(contraction.data, stage.axes)).product().min() < kFewRows;
}

Dot IntegerContraction::dot(const Machine& target) const {
  return read.load.dtype() == DType::U8 ? chooseDot(target, dataRange, weightRange) : Dot{Intrinsic::DotShorts, 2};
}

int64_t IntegerContraction::largestResult(const Graph& graph) const {
  const Exprs& axes = contraction.sum.axes;
  const int64_t weightSum = static_cast<int64_t>(points(axes)) * magnitude(weightRange);
  const Expr load = withoutWidening(contraction.weights);
  const bool isPlain =
      load.op() == Op::Load && load.dtype() == DType::I8 && graph[load.tensor()].role == Role::Constant;
  // Each weight counts once only if each axis has a dimension of its own.
  const auto isIndex = [&](const Expr& axis) { return contains(load.args(), axis); };
  if (weightSum < (1 << 17) || !isPlain || !std::all_of(axes.begin(), axes.end(), isIndex))
    return magnitude(dataRange) * weightSum;
  return magnitude(dataRange) * largestChannelSum(graph[load.tensor()].data, channelsOf(load, axes));
}

std::optional<IntegerContraction> asIntegerContraction(const Graph& graph, const Stage& stage, const Reduction& sum) {
  if (sum.body.op() != Op::Mul || sum.body.dtype() != DType::I32 || anyOpen(sum.axes)) return std::nullopt;
  const std::optional<Contraction> contraction = asContraction(graph, stage, sum);
  if (!contraction) return std::nullopt;
  const Expr& data = contraction->data;
  const bool isShifted = data.op() == Op::Sub && data.arg(1).op() == Op::Const;
  const int64_t shift = isShifted ? data.arg(1).integer() : 0;
  const Expr& widened = isShifted ? data.arg(0) : data;
  const std::optional<PaddedLoad> read = widened.op() == Op::Cast ? asPadded(widened.arg(0)) : std::nullopt;
  if (!read || !graph[read->load.tensor()].range) return std::nullopt;
  const Interval stored = *graph[read->load.tensor()].range;
  const IntegerContraction found{
      *contraction, *read, shift, {stored.min - shift, stored.max - shift}, tightBounds(graph, contraction->weights)};
  const bool fillsWords = found.dot(graph.target).group * byteSize(read->load.dtype()) == 4;
  return fillsWords ? std::optional(found) : std::nullopt;
}

void remarkOnDot(const Graph& graph, const Stage& stage, Dot dot) {
  graph.remark(stage, "plan", fmt::format("the contraction runs on {}-bit integer dot products", 32 / dot.group));
}

/// sum(k < 64) (int32(x[k]) - shift) * w[k]   becomes   sum(k < 16) dot(word(x[4 * k]), w[4 * k ..]) - shift * sum(w)
void useDotProducts(Graph& graph) {
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& before) {
    if (stage.own || graph.isKnown(stage)) return;
    for (const Reduction& sum : reductionsOf(graph, stage)) {
      const std::optional<IntegerContraction> found = asIntegerContraction(graph, stage, sum);
      const std::optional<WordAxis> words = found ? findWordAxis(sum, found->read.load) : std::nullopt;
      if (!words || graph[found->read.load.tensor()].innermost != words->dimension) continue;
      const auto& [load, fill] = found->read;
      const Expr& weights = found->contraction.weights;
      Dot dot = found->dot(graph.target);
      dot.widensWeights = dot.group == 2 && found->weightRange.within(INT8_MIN, INT8_MAX) &&
                          streamsWeights(graph, stage, found->contraction);
      const Expr stored = fill.defined() ? te::padded(load.tensor(), load.args(), fill) : load;
      Expr total = dotProducts(dot, sum.axes, words->axis, stored, weights);
      if (found->shift != 0) {
        const Expr excess = te::sum(sum.axes, weights) * found->shift;
        total = total - graph.materialise("weight_sums", axesUsed(excess, stage.axes), excess, stage, before);
      }
      stage.substitute({sum.whole}, {total});
      remarkOnDot(graph, stage, dot);
    }
  });
}

}  // namespace irc::plan
