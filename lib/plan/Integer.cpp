#include <algorithm>
#include <cstring>
#include <limits>

#include "Grid.h"
#include "Steps.h"
#include "Winograd.h"
#include "Words.h"
#include "irc/te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Interval;
using te::Op;

/// A value as `steps * scale + offset`. Both of those are float32; undefined, they stand for 1 and 0.
struct Scaled {
  Expr steps;
  Expr scale = {};
  Expr offset = {};
};

Expr times(const Expr& a, const Expr& b) { return !a.defined() ? b : !b.defined() ? a : a * b; }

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

/// Bounds that use the values which constants really hold.
Interval tightBounds(const Graph& graph, const Expr& e) {
  const auto bounded = [&](const Expr& part) {
    if (part.op() != Op::Load || graph[part.tensor()].role != Role::Constant) return part;
    const Tensor& data = graph[part.tensor()].data;
    Interval range;
    switch (part.dtype()) {
      case DType::I8: range = extremes<int8_t>(data); break;
      case DType::U8: range = extremes<uint8_t>(data); break;
      case DType::I16: range = extremes<int16_t>(data); break;
      case DType::I32: range = extremes<int32_t>(data); break;
      default: return part;
    }
    return te::cast(part.dtype(), te::axis("any", range.max - range.min + 1) + range.min);
  };
  return te::transform(e, bounded).bounds();
}

bool isSmall(Interval range) { return range.within(-255, 255); }
Interval withZero(Interval range) { return {std::min<int64_t>(range.min, 0), std::max<int64_t>(range.max, 0)}; }
int64_t magnitude(Interval range) { return std::max<int64_t>({-range.min, range.max, 1}); }

/// Without the casts that keep an integer's value.
Expr withoutWidening(Expr e) {
  while (e.op() == Op::Cast && isInteger(e.arg(0).dtype()) && isSmall(e.arg(0).bounds()) &&
         (e.dtype() == DType::F32 || (isInteger(e.dtype()) && isSmall(e.bounds()) && byteSize(e.dtype()) > 1))) {
    e = Expr(e.arg(0));
  }
  return e;
}

/// For each dimension of the weights, whether it is fixed during a sum over `axes`.
std::vector<bool> channelsOf(const Expr& load, std::span<const Expr> axes) {
  std::vector<bool> isChannel;
  for (const Expr& index : load.args()) isChannel.push_back(axesUsed(index, axes).empty());
  return isChannel;
}

class IntegerContractions {
 public:
  explicit IntegerContractions(Graph& graph) : graph_(graph), copies_(graph) {}

  void visit(Stage& stage, std::vector<Stage>& earlier) {
    if (stage.own || graph_.isKnown(stage)) return;
    for (const Reduction& sum : reductionsOf(graph_, stage)) {
      const std::optional<Contraction> contraction = asContraction(graph_, stage, sum);
      if (narrowWindow(sum, contraction, stage, earlier)) continue;
      if (!contraction || (sum.body.dtype() != DType::F32 && !isInteger(sum.body.dtype()))) continue;
      graph_.remark(stage, "plan", convert(*contraction, stage, earlier));
    }
  }

 private:
  /// `e` as small integers and a scale that does not vary along `axes`.
  std::optional<Scaled> split(const Expr& e, std::span<const Expr> axes) {
    if (isInteger(e.dtype())) {
      return isSmall(tightBounds(graph_, e)) ? std::optional(Scaled{te::cast(DType::I32, e)}) : std::nullopt;
    }
    if (e.dtype() != DType::F32) return std::nullopt;
    if (e.op() == Op::Cast && isInteger(e.arg(0).dtype())) return split(e.arg(0), axes);
    if (e.op() == Op::Load && graph_[e.tensor()].role == Role::Constant) return splitConstant(e, axes);
    for (size_t side = 0; e.op() == Op::Mul && side < 2; ++side) {
      const Expr& factor = e.arg(side);
      if (!axesUsed(factor, axes).empty()) continue;
      std::optional<Scaled> rest = split(e.arg(1 - side), axes);
      if (rest)
        *rest = {rest->steps, times(rest->scale, factor), rest->offset.defined() ? rest->offset * factor : Expr()};
      return rest;
    }
    return std::nullopt;
  }

  std::optional<Scaled> splitConstant(const Expr& load, std::span<const Expr> axes) {
    const std::vector<bool> isChannel = channelsOf(load, axes);
    Exprs channel;
    for (size_t d = 0; d < isChannel.size(); ++d) channel.push_back(isChannel[d] ? load.arg(d) : Expr(0));
    const std::optional<Grid> grid = findGrid(graph_[load.tensor()].data, isChannel);
    if (!grid) return std::nullopt;
    const std::string& name = load.tensor().name();
    return Scaled{te::cast(DType::I32, graph_.addConstant(name + "_steps", grid->steps)(load.args())),
                  graph_.addConstant(name + "_scale", grid->scale)(channel),
                  grid->offset.defined() ? graph_.addConstant(name + "_offset", grid->offset)(channel) : Expr()};
  }

  /// A whole tensor as small integers with one scale. The steps are those of its definition, if it has one.
  std::optional<Scaled> splitTensor(const Expr& load, const std::vector<Stage>& earlier) {
    const Store* store = NarrowCopies::definition(load.tensor(), earlier);
    return splitElement(store != nullptr ? store->value : load);
  }

  std::optional<Scaled> splitElement(const Expr& value) {
    const std::optional<Scaled> scaled = split(value, value.freeAxes());
    return scaled && !scaled->offset.defined() ? scaled : std::nullopt;
  }

  te::Tensor narrowCopy(const te::Tensor& source, int dimension, DType dtype, int64_t shift, const Stage& user,
                        std::vector<Stage>& earlier) {
    const auto narrow = [&](const Expr& value) { return te::cast(dtype, splitElement(value)->steps + shift); };
    return copies_.get(source, dimension, narrow, user, earlier);
  }

  std::optional<Scaled> splitWeights(const Contraction& contraction, const Stage& stage, std::vector<Stage>& earlier,
                                     Interval& range) {
    const Expr& weights = contraction.weights;
    std::optional<Scaled> scaled = split(weights, contraction.sum.axes);
    const bool stored = !scaled && weights.op() == Op::Load && !graph_.isKnown(weights);
    if (stored) scaled = splitTensor(weights, earlier);
    if (!scaled) return std::nullopt;
    range = tightBounds(graph_, scaled->steps);
    if (stored) {
      const te::Tensor copy = narrowCopy(weights.tensor(), weights.tensor().rank() - 1, DType::I16, 0, stage, earlier);
      scaled->steps = te::cast(DType::I32, copy(weights.args()));
    }
    return scaled;
  }

  Dot chooseDot(Interval data, Interval weights) const {
    constexpr int64_t kShortestRun = 8;
    const Target& target = graph_.target;
    if (data.max - data.min <= 255 && weights.within(-128, 127)) {
      if (target.dotBytes) return {Intrinsic::DotBytes, 4};
      const int64_t run = INT16_MAX / (2 * std::max<int64_t>(data.max - data.min, 1) * magnitude(weights));
      // A short run is not worth a second set of accumulators, so each product is widened at once.
      if (target.dotPairs && run >= 1) return {Intrinsic::PairBytes, 4, run >= kShortestRun ? run : 1};
    }
    return {Intrinsic::DotShorts, 2};
  }

  /// In a depthwise convolution no two channels share an input, so words would not pay. But its input can be stored as
  /// bytes, and a dot product of one pair is cheaper than a 32-bit multiplication.
  bool narrowWindow(const Reduction& sum, const std::optional<Contraction>& contraction, Stage& stage,
                    std::vector<Stage>& earlier) {
    const Expr& body = sum.body;
    if (body.op() != Op::Mul || body.dtype() != DType::I32 || sum.whole.combiner() != Op::Add) return false;
    if (contraction && !graph_.isKnown(contraction->data)) return false;
    const size_t side = graph_.isKnown(body.arg(1)) ? 1 : 0;
    const Expr& weights = body.arg(side);
    const std::optional<PaddedLoad> read = asZeroPadded(body.arg(1 - side));
    const std::optional<Scaled> data = read ? splitTensor(read->load, earlier) : std::nullopt;
    if (!data || !graph_.isKnown(weights) || !isSmall(tightBounds(graph_, weights))) return false;
    const Interval range = withZero(tightBounds(graph_, data->steps));
    if (range.max - range.min > 255) return false;
    const te::Tensor copy = narrowCopy(read->load.tensor(), -1, DType::U8, -range.min, stage, earlier);
    const Expr bytes = te::cast(DType::I32, te::padded(copy, read->load.args(), te::integer(DType::U8, -range.min)));
    const Expr product = intrinsic(Intrinsic::DotShorts, DType::I32, {te::integer(DType::I32, 0), bytes, weights});
    const Expr total = te::sum(sum.axes, product);
    stage.substitute({sum.whole}, {range.min == 0 ? total : total + te::sum(sum.axes, weights) * range.min});
    return true;
  }

  /// A read of a run-time tensor, with zeros around it.
  std::optional<PaddedLoad> asZeroPadded(const Expr& operand) const {
    const std::optional<PaddedLoad> read = asPadded(withoutWidening(operand));
    const bool plain =
        read && !graph_.isKnown(read->load.tensor()) && (!read->fill.defined() || read->fill.real() == 0);
    return plain ? read : std::nullopt;
  }

  /// The sum of the inputs that go into one result, as a tensor of its own. Where windows overlap, the channels of each
  /// position are summed first, and only once.
  Expr sumOfData(const Expr& load, int64_t shift, const Reduction& sum, const WordAxis& words, const Stage& stage,
                 std::vector<Stage>& earlier) {
    const te::Tensor& data = load.tensor();
    Expr term = te::cast(DType::I32, te::padded(data, load.args(), te::integer(data.dtype(), shift))) - shift;
    Exprs axes = sum.axes;
    if (axes.size() > 1 && load.arg(words.dimension).same(words.axis)) {
      Exprs positions = te::axes("i", data.shape());
      positions[words.dimension] = words.axis;
      const Expr channels = te::sum({words.axis}, te::cast(DType::I32, data(positions)) - shift);
      Exprs indices = load.args();
      for (Exprs* list : {&positions, &indices}) list->erase(list->begin() + words.dimension);
      const te::Tensor sums = graph_.materialise("channel_sums", positions, channels, stage, earlier).tensor();
      term = te::padded(sums, indices, te::integer(DType::I32, 0));
      std::erase_if(axes, [&](const Expr& axis) { return axis.same(words.axis); });
    }
    const Expr total = te::sum(axes, term);
    return graph_.materialise("input_sums", axesUsed(total, stage.axes), total, stage, earlier);
  }

  /// On the sum of the weights' sizes along `axes`.
  int64_t weightSumBound(const Expr& steps, Interval range, const Exprs& axes) const {
    const int64_t bound = static_cast<int64_t>(points(axes)) * magnitude(range);
    const Expr load = withoutWidening(steps);
    const bool isPlain =
        load.op() == Op::Load && load.dtype() == DType::I8 && graph_[load.tensor()].role == Role::Constant;
    // Each weight counts once only if each axis has a dimension of its own.
    const auto isIndex = [&](const Expr& axis) { return contains(load.args(), axis); };
    if (bound < (1 << 17) || !isPlain || !std::all_of(axes.begin(), axes.end(), isIndex)) return bound;
    return largestChannelSum(graph_[load.tensor()].data, channelsOf(load, axes));
  }

  /// Gives the remark on what became of the contraction.
  std::string convert(const Contraction& contraction, Stage& stage, std::vector<Stage>& earlier) {
    const Reduction& sum = contraction.sum;
    const DType dtype = sum.whole.dtype();
    const auto refuse = [&](const char* reason) {
      return fmt::format("the contraction stays in {}: {}", dtype, reason);
    };

    const std::optional<PaddedLoad> read = asZeroPadded(contraction.data);
    const std::optional<Scaled> data = read ? splitTensor(read->load, earlier) : std::nullopt;
    if (!data) return refuse("its input is not known to be a small integer times one scale");
    const std::optional<WordAxis> words = findWordAxis(sum, read->load);
    if (!words) return refuse("no axis of its sum walks neighbouring inputs");
    if (!graph_.isKnown(contraction.weights) &&
        points(sum.whole.freeAxes()) * points(sum.axes) < 4 * points(contraction.weights.freeAxes())) {
      return refuse("packing its weights on each call would cost more than it saves");
    }
    Interval weightRange;
    const std::optional<Scaled> weights = splitWeights(contraction, stage, earlier, weightRange);
    if (!weights) return refuse("its weights are not on an even grid of at most 256 steps per output channel");
    const Interval dataRange = withZero(tightBounds(graph_, data->steps));
    const bool wrapsAlike = isInteger(dtype) && byteSize(dtype) <= 4;
    if (!wrapsAlike &&
        points(sum.axes) * static_cast<double>(magnitude(dataRange) * magnitude(weightRange)) > INT32_MAX) {
      return refuse("its sums could overflow 32 bits");
    }

    // Bytes of data are unsigned. Shifting them adds a multiple of the weights' sum, which is taken off again.
    Dot dot = chooseDot(dataRange, weightRange);
    const auto largestResult = [&] {
      return magnitude(dataRange) * weightSumBound(weights->steps, weightRange, sum.axes);
    };
    if (reductionsOf(graph_, stage).size() == 1)
      stage.exactTile =
          chooseExactTile(graph_, stage, contraction, *read, {dot.run == 1 ? 2 : dot.group, largestResult});
    if (stage.exactTile > 1) dot = {Intrinsic::DotShorts, 2};
    const DType narrow = dot.group == 4 ? DType::U8 : DType::I16;
    const int64_t shift = dot.group == 4 ? -dataRange.min : 0;
    const te::Tensor copy = narrowCopy(read->load.tensor(), words->dimension, narrow, shift, stage, earlier);
    const Expr stored = te::padded(copy, read->load.args(), te::integer(narrow, shift));
    Expr total = stage.exactTile > 1 ? te::sum(sum.axes, te::cast(DType::I32, stored) * weights->steps)
                                     : dotProducts(dot, sum.axes, words->axis, stored, weights->steps);
    if (shift != 0) total = total - te::sum(sum.axes, weights->steps) * shift;

    Expr result = times(te::cast(dtype, total), times(data->scale, weights->scale));
    if (weights->offset.defined()) {
      const Expr dataSum = sumOfData(copy(read->load.args()), shift, sum, *words, stage, earlier);
      result = result + te::cast(dtype, dataSum) * times(data->scale, weights->offset);
    }
    stage.substitute({sum.whole}, {result});
    return fmt::format("the contraction runs on {}-bit integer dot products", 32 / dot.group);
  }

  Graph& graph_;
  NarrowCopies copies_;
};

}  // namespace

void useIntegerDots(Graph& graph) {
  IntegerContractions contractions(graph);
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& earlier) { contractions.visit(stage, earlier); });
}

}  // namespace irc::plan
