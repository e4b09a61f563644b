#include <algorithm>
#include <cmath>

#include "BlockSums.h"
#include "IntegerContraction.h"
#include "SmallIntegers.h"
#include "plan/Steps.h"
#include "te/OpenBounds.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Interval;
using te::Op;
using Stored = SmallIntegers::Stored;

Interval withZero(Interval range) { return {std::min<int64_t>(range.min, 0), std::max<int64_t>(range.max, 0)}; }

/// Whether `load` is read through a 3x3 window that moves one step at a time.
bool slidesThreeByThree(const Expr& load, const Reduction& sum) {
  const auto slides = [&](const Expr& index) {
    const te::Linear position = te::Linear::of(index);
    const Exprs taps = axesUsed(index, sum.axes);
    return position.terms.size() == 2 && taps.size() == 1 && taps[0].size() == 3 &&
           std::ranges::all_of(position.terms, [](const auto& term) { return term.coefficient == 1; });
  };
  return std::ranges::count_if(load.args(), slides) >= 2;
}

/// Eight bits leave no step free for NaN. Then this takes it out of `data`, and gives flags that are 1 where it was.
std::optional<Stored> takeNanFlags(Stored& data) {
  if (!data.topIsNan || data.isElement || data.range.max - data.range.min != UINT8_MAX + 1) return std::nullopt;
  Stored flags = data;
  flags.steps = te::cast(DType::I32, te::eq(data.steps, data.range.max));
  flags.range = {0, 1};
  data.steps = data.steps - flags.steps;
  --data.range.max;
  data.topIsNan = false;
  return flags;
}

/// Converts the reductions of one stage.
class Conversion {
 public:
  Conversion(Graph& graph, SmallIntegers& integers, BlockSums& blocks, Stage& stage, std::vector<Stage>& earlier)
      : graph_(graph), integers_(integers), blocks_(blocks), stage_(stage), earlier_(earlier) {}

  void run() {
    for (const Reduction& sum : reductionsOf(graph_, stage_)) {
      const std::optional<Contraction> contraction = asContraction(graph_, stage_, sum);
      if (narrowWindow(sum, contraction)) continue;
      if (!contraction || (sum.body.dtype() != DType::F32 && !isInteger(sum.body.dtype()))) continue;
      if (const char* refusal = convert(*contraction))
        graph_.remark(stage_, "plan", fmt::format("the contraction stays in {}: {}", sum.whole.dtype(), refusal));
    }
  }

 private:
  /// A read of a narrow copy, whose elements are `shift` above the steps of the data.
  struct Narrow {
    Expr load;
    int64_t shift;

    Expr stored() const { return te::padded(load.tensor(), load.args(), te::integer(load.dtype(), shift)); }
    Expr steps() const { return te::cast(DType::I32, stored()) - shift; }
  };

  /// In a depthwise convolution no two channels share an input, so words would not pay. But its input can be stored as
  /// bytes, and a dot product of one pair is cheaper than a 32-bit multiplication.
  bool narrowWindow(const Reduction& sum, const std::optional<Contraction>& contraction) {
    const Expr& body = sum.body;
    if (body.op() != Op::Mul || body.dtype() != DType::I32 || sum.whole.combiner() != Op::Add) return false;
    if (contraction && !graph_.isKnown(contraction->data)) return false;
    const size_t side = graph_.isKnown(body.arg(1)) ? 1 : 0;
    const Expr& weights = body.arg(side);
    const std::optional<PaddedLoad> read = asZeroPadded(body.arg(1 - side));
    const std::optional<Stored> data = read ? integers_.splitLoad(read->load) : std::nullopt;
    if (!data || data->zero.defined() || !graph_.isKnown(weights) || !isSmall(tightBounds(graph_, weights)))
      return false;
    const Interval range = withZero(data->range);
    if (range.max - range.min > UINT8_MAX) return false;
    const Narrow bytes{integers_.narrowCopy(*data, -1, DType::U8, -range.min, stage_), -range.min};
    const Expr product = intrinsic(Intrinsic::DotShorts, DType::I32,
                                   {te::integer(DType::I32, 0), te::cast(DType::I32, bytes.stored()), weights});
    const Expr total = te::sum(sum.axes, product);
    stage_.substitute({sum.whole}, {range.min == 0 ? total : total + te::sum(sum.axes, weights) * range.min});
    return true;
  }

  /// A read of a run-time tensor, with zeros around it.
  std::optional<PaddedLoad> asZeroPadded(const Expr& operand) const {
    const std::optional<PaddedLoad> read = asPadded(withoutWidening(operand));
    const bool plain =
        read && !graph_.isKnown(read->load.tensor()) && (!read->fill.defined() || read->fill.real() == 0);
    return plain ? read : std::nullopt;
  }

  std::optional<Scaled> splitWeights(const Contraction& contraction) {
    const Expr& weights = contraction.weights;
    const bool isStored = weights.op() == Op::Load && byteSize(weights.dtype()) > 1 && !graph_.isKnown(weights);
    if (!isStored) return integers_.split(weights, contraction.sum.axes);
    const std::optional<Stored> stored = integers_.splitLoad(weights);
    if (!stored) return std::nullopt;
    Scaled result = *stored;
    result.steps =
        te::cast(DType::I32, integers_.narrowCopy(*stored, weights.tensor().rank() - 1, DType::I16, 0, stage_));
    return result;
  }

  /// At least the size of any `steps - zero`.
  double largest(const Scaled& value) {
    const Interval zeros = value.zero.defined() ? integers_.boundsOf(value.zero) : Interval{0, 0};
    const auto gap = [](int64_t a, int64_t b) { return static_cast<double>(a) - static_cast<double>(b); };
    return std::max({gap(value.range.max, zeros.min), gap(zeros.max, value.range.min), 1.0});
  }

  /// Moves the zero point of the weights into their steps, unless that would take them past a byte where it matters.
  /// Then it is one of their own, which costs a sum of the inputs.
  void centre(Scaled& weights, bool wantsBytes) const {
    const Expr centred = weights.zero.defined() ? weights.steps - weights.zero : weights.steps;
    const Interval range = tightBounds(graph_, centred);
    const bool fitsBytes = weights.range.max - weights.range.min <= UINT8_MAX;
    if (isSmall(range) && (range.within(INT8_MIN, INT8_MAX) || !wantsBytes || !fitsBytes)) {
      weights = {centred, range, {}, weights.scale, weights.offset};
    } else if (const int64_t middle = fitsBytes ? nearestByteCentre(weights.range) : 0; middle != 0) {
      weights.steps = weights.steps - middle;
      weights.range = {weights.range.min - middle, weights.range.max - middle};
      weights.zero = (weights.zero.defined() ? weights.zero : te::integer(DType::I32, 0)) - middle;
    }
  }

  /// Weights on a grid without a zero, such as -15, -13 ... 15, are twice a smaller number plus one. The bit that this
  /// saves lets the transformed weights of Winograd's algorithm fit in bytes.
  bool halvesWeights(const Scaled& weights, const Stored& data, const Reduction& sum) const {
    constexpr int64_t kMostSteps = 31;
    const Expr load = withoutWidening(weights.steps);
    if (load.op() != Op::Load || load.dtype() != DType::I8 || graph_[load.tensor()].role != Role::Constant)
      return false;
    const bool gains = graph_.target.dotBytes || (graph_.target.dotPairs && weights.offset.defined());
    if (!gains || weights.zero.defined() || !slidesThreeByThree(data.source, sum)) return false;
    if (magnitude(weights.range) == 1 || std::max(magnitude(weights.range), magnitude(data.range)) > kMostSteps)
      return false;
    return std::ranges::all_of(graph_[load.tensor()].data.elements<int8_t>(),
                               [](int8_t step) { return step % 2 != 0; });
  }

  /// A border holds a constant, so where the padding stands for a run-time zero point it needs a copy.
  Expr withPadding(const Narrow& data, const Expr& zero, int dimension) {
    const te::Tensor& tensor = data.load.tensor();
    Exprs axes;
    Exprs cell;
    Exprs read;
    for (size_t d = 0; d < data.load.args().size(); ++d) {
      const Expr& index = data.load.arg(d);
      const Extent& extent = tensor.extents()[d];
      const int64_t before = te::isAtLeast(index, 0) ? 0 : -index.bounds().min;
      const Extent end = te::isBelow(index, extent) ? extent : te::upperBound(index).value_or(index.bounds().max) + 1;
      cell.push_back(axes.emplace_back(te::axis("i", end + before)) - before);
      read.push_back(index + before);
    }
    const Expr value = te::padded(tensor, cell, te::cast(tensor.dtype(), zero + data.shift));
    const te::Tensor copy = graph_.materialise(tensor.name() + "_padded", axes, value, stage_, earlier_).tensor();
    graph_[copy].innermost = dimension;
    graph_[copy].range = graph_[tensor].range;
    return te::simplify(copy(read));
  }

  /// The sum or the maximum of the inputs that go into one result, as a tensor of its own. Where windows overlap, the
  /// channels of each position are combined first, and only once.
  Expr overInputs(Op combiner, const Narrow& data, const Reduction& sum, const WordAxis& words) {
    const te::Tensor& tensor = data.load.tensor();
    Expr term = data.steps();
    Exprs axes = sum.axes;
    if (axes.size() > 1 && data.load.arg(words.dimension).same(words.axis)) {
      Exprs positions = te::axes("i", tensor.extents());
      positions[words.dimension] = words.axis;
      const Expr channels = te::reduce(combiner, {words.axis}, te::cast(DType::I32, tensor(positions)) - data.shift);
      Exprs indices = data.load.args();
      for (Exprs* list : {&positions, &indices}) list->erase(list->begin() + words.dimension);
      const char* name = combiner == Op::Add ? "channel_sums" : "channel_maxima";
      const te::Tensor partial = graph_.materialise(name, positions, channels, stage_, earlier_).tensor();
      term = te::padded(partial, indices, te::integer(DType::I32, 0));
      std::erase_if(axes, [&](const Expr& axis) { return axis.same(words.axis); });
    }
    return stored(combiner == Op::Add ? "input_sums" : "input_maxima", te::reduce(combiner, axes, term));
  }

  Expr stored(const char* name, const Expr& value) {
    return graph_.materialise(name, axesUsed(value, stage_.axes), value, stage_, earlier_);
  }

  /// Gives the reason why it cannot, or null. A contraction of nothing but floats needs none.
  const char* convert(const Contraction& contraction) {
    const Reduction& sum = contraction.sum;
    const DType dtype = sum.whole.dtype();
    const std::optional<PaddedLoad> read = asZeroPadded(contraction.data);
    std::optional<Stored> data = read ? integers_.splitLoad(read->load) : std::nullopt;
    const auto isQuantized = [](const Expr& load) { return isInteger(load.dtype()); };
    if (!data && std::ranges::none_of(te::collect(sum.body, Op::Load), isQuantized)) return nullptr;
    if (!data) return "its input is not known to be a small integer times one scale";
    const std::optional<WordAxis> words = findWordAxis(sum, read->load);
    if (!words) return "no axis of its sum walks neighbouring inputs";
    if (!graph_.isKnown(contraction.weights) &&
        points(sum.whole.freeAxes()) * points(sum.axes) < 4 * points(contraction.weights.freeAxes())) {
      return "packing its weights on each call would cost more than it saves";
    }
    std::optional<Scaled> weights = splitWeights(contraction);
    if (!weights || weights->topIsNan)
      return "its weights are not on an even grid of at most 256 steps per output channel";
    if (!data->blockAxes(sum.axes).empty() || !weights->blockAxes(sum.axes).empty()) {
      if (dtype != DType::F32 || read->fill.defined()) return "its scales or zero points change along its sum";
      return blocks_.convert(sum, *data, *weights, stage_, earlier_);
    }
    const bool wrapsAlike = isInteger(dtype) && byteSize(dtype) <= 4;
    if (!wrapsAlike && points(sum.axes) * largest(*data) * largest(*weights) > INT32_MAX)
      return "its sums could overflow 32 bits";
    if (read->fill.defined() && data->zero.defined()) {
      const Interval zeros = integers_.boundsOf(data->zero);
      if (!isSmall(zeros) || !data->zero.freeAxes().empty()) return "its padding is not known to be one small integer";
      data->range = {std::min(data->range.min, zeros.min), std::max(data->range.max, zeros.max)};
    }
    data->range = withZero(data->range);
    const std::optional<Stored> nanFlags =
        graph_.target.dotBytes || graph_.target.dotPairs ? takeNanFlags(*data) : std::nullopt;
    const bool hasByteData = data->range.max - data->range.min <= UINT8_MAX;
    centre(*weights, (graph_.target.dotBytes && hasByteData) || streamsWeights(graph_, stage_, contraction));
    Expr result = inIntegers(sum, *words, *data, *weights);
    if (nanFlags)
      result = withNans(result, {integers_.narrowCopy(*nanFlags, words->dimension, DType::U8, 0, stage_), 0}, 1, sum,
                        *words);
    stage_.substitute({sum.whole}, {result});
    return nullptr;
  }

  /// `result`, or NaN where one of its inputs has the highest step, `top`.
  Expr withNans(const Expr& result, const Narrow& data, int64_t top, const Reduction& sum, const WordAxis& words) {
    return te::select(overInputs(Op::Max, data, sum, words) < top, result, te::constant(result.dtype(), NAN));
  }

  /// With T the sum of the products of steps, and X and W the sums of each operand's,
  ///   sum (x - a) * (w - b) = T - b * X - a * (W - b * count).
  Expr inIntegers(const Reduction& sum, const WordAxis& words, const Stored& data, const Scaled& weights) {
    const DType dtype = sum.whole.dtype();
    const bool halves = halvesWeights(weights, data, sum);
    const Expr weightSteps = halves ? weights.steps >> 1 : weights.steps;
    // Bytes of data are unsigned, so they are stored shifted.
    const bool isBytes = chooseDot(graph_.target, data.range, tightBounds(graph_, weightSteps)).group == 4;
    const int64_t shift = isBytes ? -data.range.min : 0;
    Narrow narrow{integers_.narrowCopy(data, words.dimension, isBytes ? DType::U8 : DType::I16, shift, stage_), shift};
    if (data.zero.defined() && !isInside(narrow.load)) narrow.load = withPadding(narrow, data.zero, words.dimension);

    const bool needsInputSum = halves || weights.zero.defined() || weights.offset.defined();
    Expr inputSum = needsInputSum ? overInputs(Op::Add, narrow, sum, words) : Expr();
    Expr total = te::sum(sum.axes, narrow.steps() * weightSteps);
    if (halves) total = total + total + inputSum;
    if (data.zero.defined()) {
      total = total - data.zero * stored("weight_sums", te::sum(sum.axes, weights.steps));
      if (needsInputSum) inputSum = inputSum - data.zero * sizes(sum.axes).product();
    }
    if (weights.zero.defined()) total = total - weights.zero * inputSum;

    Expr result = times(te::cast(dtype, total), times(data.scale, weights.scale));
    if (weights.offset.defined()) result = result + te::cast(dtype, inputSum) * times(data.scale, weights.offset);
    return data.topIsNan ? withNans(result, narrow, data.range.max, sum, words) : result;
  }

  Graph& graph_;
  SmallIntegers& integers_;
  BlockSums& blocks_;
  Stage& stage_;
  std::vector<Stage>& earlier_;
};

}  // namespace

void narrowContractions(Graph& graph) {
  std::vector<Stage> done;
  SmallIntegers integers(graph, done);
  BlockSums blocks(graph, integers);
  for (Stage& stage : graph.stages) {
    if (!stage.external && !stage.own && !graph.isKnown(stage)) Conversion(graph, integers, blocks, stage, done).run();
    done.push_back(std::move(stage));
  }
  graph.stages = std::move(done);
}

}  // namespace irc::plan
