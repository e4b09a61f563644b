#include <algorithm>

#include "Grid.h"
#include "IntegerContraction.h"
#include "Words.h"
#include "plan/Steps.h"
#include "te/Walk.h"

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

Interval withZero(Interval range) { return {std::min<int64_t>(range.min, 0), std::max<int64_t>(range.max, 0)}; }

class IntegerContractions {
 public:
  explicit IntegerContractions(Graph& graph) : graph_(graph), copies_(graph) {}

  void visit(Stage& stage, std::vector<Stage>& earlier) {
    if (stage.own || graph_.isKnown(stage)) return;
    for (const Reduction& sum : reductionsOf(graph_, stage)) {
      const std::optional<Contraction> contraction = asContraction(graph_, stage, sum);
      if (narrowWindow(sum, contraction, stage, earlier)) continue;
      if (!contraction || (sum.body.dtype() != DType::F32 && !isInteger(sum.body.dtype()))) continue;
      if (const char* refusal = convert(*contraction, stage, earlier))
        graph_.remark(stage, "plan", fmt::format("the contraction stays in {}: {}", sum.whole.dtype(), refusal));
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
      graph_[copy].range = range;
      scaled->steps = te::cast(DType::I32, copy(weights.args()));
    }
    return scaled;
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
      Exprs positions = te::axes("i", data.extents());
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

  /// Gives the reason why it cannot, or null.
  const char* convert(const Contraction& contraction, Stage& stage, std::vector<Stage>& earlier) {
    const Reduction& sum = contraction.sum;
    const DType dtype = sum.whole.dtype();
    const std::optional<PaddedLoad> read = asZeroPadded(contraction.data);
    const std::optional<Scaled> data = read ? splitTensor(read->load, earlier) : std::nullopt;
    if (!data) return "its input is not known to be a small integer times one scale";
    const std::optional<WordAxis> words = findWordAxis(sum, read->load);
    if (!words) return "no axis of its sum walks neighbouring inputs";
    if (!graph_.isKnown(contraction.weights) &&
        points(sum.whole.freeAxes()) * points(sum.axes) < 4 * points(contraction.weights.freeAxes())) {
      return "packing its weights on each call would cost more than it saves";
    }
    Interval weightRange;
    const std::optional<Scaled> weights = splitWeights(contraction, stage, earlier, weightRange);
    if (!weights) return "its weights are not on an even grid of at most 256 steps per output channel";
    const Interval dataRange = withZero(tightBounds(graph_, data->steps));
    const bool wrapsAlike = isInteger(dtype) && byteSize(dtype) <= 4;
    if (!wrapsAlike &&
        points(sum.axes) * static_cast<double>(magnitude(dataRange) * magnitude(weightRange)) > INT32_MAX) {
      return "its sums could overflow 32 bits";
    }

    // Bytes of data are unsigned, so they are stored shifted.
    const bool isBytes = chooseDot(graph_.target, dataRange, weightRange).group == 4;
    const DType narrow = isBytes ? DType::U8 : DType::I16;
    const int64_t shift = isBytes ? -dataRange.min : 0;
    const te::Tensor copy = narrowCopy(read->load.tensor(), words->dimension, narrow, shift, stage, earlier);
    graph_[copy].range = {dataRange.min + shift, dataRange.max + shift};
    const Expr stored = te::padded(copy, read->load.args(), te::integer(narrow, shift));
    const Expr total = te::sum(sum.axes, (te::cast(DType::I32, stored) - shift) * weights->steps);

    Expr result = times(te::cast(dtype, total), times(data->scale, weights->scale));
    if (weights->offset.defined()) {
      const Expr dataSum = sumOfData(copy(read->load.args()), shift, sum, *words, stage, earlier);
      result = result + te::cast(dtype, dataSum) * times(data->scale, weights->offset);
    }
    stage.substitute({sum.whole}, {result});
    return nullptr;
  }

  Graph& graph_;
  NarrowCopies copies_;
};

}  // namespace

void narrowContractions(Graph& graph) {
  IntegerContractions contractions(graph);
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& earlier) { contractions.visit(stage, earlier); });
}

}  // namespace irc::plan
