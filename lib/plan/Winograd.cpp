#include "Winograd.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "CookToom.h"
#include "Steps.h"
#include "Words.h"
#include "irc/te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;

constexpr int kWindow = CookToom::kWindow;
/// Rows that are a power of two apart would fall into the same cache sets.
constexpr int64_t kRowPaddingBytes = 64;
/// The epilogue is copied for each result of a tile.
constexpr size_t kMostStores = 4;

/// A contraction of constant weights with a 3x3 window that moves one step at a time.
struct Convolution {
  Contraction contraction;
  Expr load;
  Exprs positions;
  Exprs taps;
  Expr channel;
  /// The other spatial axes, without the column.
  Exprs others;
  /// What is summed after the transforms: the channel, and before it the taps of a third dimension, if there is one.
  Exprs summed = {};
  /// Of `load`: that dimension, each of whose planes is transformed once.
  std::optional<size_t> depth = {};
};

/// Finds the third dimension of a window. False if the sum has some other axis.
bool findDepth(const Stage& stage, Convolution& conv) {
  if (conv.summed.size() == 1) return true;
  const Exprs& indices = conv.load.args();
  for (size_t d = 0; d < indices.size() && !conv.depth; ++d) {
    const Exprs taps = axesUsed(indices[d], conv.summed);
    if (taps.size() != 1 || contains(conv.summed, indices[d])) continue;
    const Exprs own = joined(taps, axesUsed(indices[d], stage.axes));
    const auto usesOwn = [&](const Expr& index) { return !axesUsed(index, own).empty(); };
    const te::Interval planes = indices[d].bounds();
    if (indices[d].hasLoad() || std::count_if(indices.begin(), indices.end(), usesOwn) != 1) continue;
    if (!axesUsed(indices[d], joined(conv.positions, conv.taps)).empty() ||
        static_cast<double>(planes.max - planes.min) >= points(own))
      continue;
    conv.depth = d;
    if (!conv.summed[0].same(taps[0])) std::swap(conv.summed[0], conv.summed[1]);
  }
  return conv.depth.has_value();
}

std::optional<Convolution> asConvolution(const Graph& graph, const Stage& stage, const Contraction& contraction,
                                         const PaddedLoad& read) {
  const Exprs& reduced = contraction.sum.axes;
  if (reduced.size() < 3 || reduced.size() > 4 || contraction.sum.body.op() != te::Op::Mul ||
      !graph.isKnown(contraction.weights))
    return std::nullopt;
  if (stage.isRigid() || (read.fill.defined() && read.fill.real() != 0)) return std::nullopt;

  Convolution conv{contraction, read.load, {}, {}, {}, {}};
  for (const Expr& index : read.load.args()) {
    const Exprs taps = axesUsed(index, reduced);
    const Exprs moving = axesUsed(index, stage.axes);
    if (taps.size() != 1 || moving.size() != 1 || taps[0].extent() != kWindow) continue;
    const te::Linear sum = te::Linear::of(index);
    if (sum.stride(taps[0]) != 1 || sum.stride(moving[0]) != 1 || contraction.weights.dependsOn(moving[0])) continue;
    conv.taps.push_back(taps[0]);
    conv.positions.push_back(moving[0]);
  }
  if (conv.taps.size() < 2) return std::nullopt;
  for (Exprs* axes : {&conv.taps, &conv.positions}) axes->erase(axes->begin(), axes->end() - 2);
  for (const Expr& axis : joined(conv.taps, conv.positions)) {
    const auto moves = [&](const Expr& index) { return index.dependsOn(axis); };
    if (std::count_if(read.load.args().begin(), read.load.args().end(), moves) != 1) return std::nullopt;
  }
  for (const Expr& axis : reduced) {
    if (!contains(conv.taps, axis)) conv.summed.push_back(axis);
  }
  if (!findDepth(stage, conv)) return std::nullopt;
  conv.channel = conv.summed.back();
  for (const Expr& axis : stage.axes) {
    if (!contains(conv.positions, axis) && !axis.same(contraction.column)) conv.others.push_back(axis);
  }
  return conv;
}

/// How fast one core gets the model's weights, in bytes a cycle: from the shared cache if they fit, else from memory.
double weightBandwidth(const Graph& graph) { return graph.constantBytes <= 8 << 20 ? 8 : 4.5; }

/// Cycles on one core for tiles of `outputs` squared results; tiles of 1 stand for the direct algorithm. An
/// instruction takes `group` operands in each lane.
double estimate(const Graph& graph, const Convolution& conv, int outputs, int group) {
  const auto lanes = static_cast<double>(graph.target.lanes(DType::F32));
  const double products = outputs == 1 ? kWindow * kWindow : std::pow(outputs + kWindow - 1, 2);
  const double tiles = points(conv.others) * static_cast<double>(ceilDiv(conv.positions[0].extent(), outputs) *
                                                                 ceilDiv(conv.positions[1].extent(), outputs));
  const double words = static_cast<double>(conv.channel.extent()) / group;
  const double columns = std::ceil(static_cast<double>(conv.contraction.column.extent()) / lanes);
  // An integer product needs an addition of its own.
  const double arithmetic = tiles * products * points(conv.summed) / group * columns * (group == 1 ? 0.5 : 0.63);
  const double traffic =
      points(conv.contraction.weights.freeAxes()) / (kWindow * kWindow) * products * 4 / group / weightBandwidth(graph);
  // Each transformed vector is computed, stored and loaded again.
  constexpr double kCyclesPerVector = 5;
  const double transforms =
      outputs == 1 ? 0 : tiles * products * (std::ceil(words / lanes) + columns) * kCyclesPerVector;
  return std::max(arithmetic, traffic) + 0.3 * std::min(arithmetic, traffic) + transforms;
}

int chooseTile(const Graph& graph, const Convolution& conv, int directGroup,
               const std::function<bool(int)>& isAllowed) {
  int best = 1;
  double least = 0.9 * estimate(graph, conv, 1, directGroup);
  for (const int outputs : {2, 4}) {
    const double cycles = estimate(graph, conv, outputs, std::min(directGroup, 2));
    if (cycles < least && isAllowed(outputs)) std::tie(best, least) = std::pair(outputs, cycles);
  }
  return best;
}

class Rewriter {
 public:
  Rewriter(Graph& graph, Stage& stage, std::vector<Stage>& before, const Convolution& conv, int outputs)
      : graph_(graph),
        stage_(stage),
        before_(before),
        conv_(conv),
        dtype_(conv.contraction.sum.whole.dtype()),
        transforms_(outputs, isExact()),
        point_(te::axis("point", int64_t{transforms_.size()} * transforms_.size())) {
    for (const Expr& position : conv.positions)
      tiles_.push_back(te::axis(position.name(), ceilDiv(position.extent(), outputs)));
  }

  void run() {
    const Expr data = transformInput();
    const Expr weights = transformWeights();
    const Exprs rows = joined(conv_.others, tiles_);
    const Expr products = pointsTensor("winograd_products", dtype_, rows, conv_.contraction.column);
    const Expr sum = isExact() ? dotProducts({Intrinsic::DotShorts, 2}, conv_.summed, conv_.channel, data, weights)
                               : te::sum(conv_.summed, data * weights);
    addStage(joined(rows, {point_, conv_.contraction.column}), {{products, sum}});
    transformOutput(products);
  }

 private:
  bool isExact() const { return dtype_ == DType::I32; }

  /// The load of a new tensor that holds one row of `channels` for each tile and point.
  Expr pointsTensor(const std::string& name, DType dtype, const Exprs& rows, const Expr& channels) {
    const Exprs axes = joined(rows, {point_, channels});
    Shape shape = extents(axes);
    shape.back() += kRowPaddingBytes / byteSize(dtype);
    return graph_.add(name, dtype, shape, {.innermost = static_cast<int>(axes.size()) - 1})(axes);
  }

  Expr atPoint(const Expr& load, int64_t point) const { return te::substitute(load, {{point_, point}}); }

  void addStage(Exprs axes, std::vector<Store> stores) {
    Stage stage{std::move(axes), std::move(stores), stage_.origins, stage_.group};
    stage.update([](const Expr& e) { return e; });
    before_.push_back(std::move(stage));
  }

  Exprs origin(int row, int column) const {
    return {tiles_[0] * transforms_.outputs() + row, tiles_[1] * transforms_.outputs() + column};
  }

  /// The last tile may reach past the windows. What lies there in a larger tensor, such as a NaN, must not get in.
  Expr isUsed(const Exprs& cell) const {
    Expr used = te::integer(DType::Bool, 1);
    for (size_t d = 0; d < conv_.load.args().size(); ++d) {
      const Expr& index = conv_.load.arg(d);
      if (index.bounds().max >= conv_.load.tensor().shape()[d] - 1) continue;
      for (size_t i = 0; i < cell.size(); ++i) {
        if (index.dependsOn(conv_.positions[i])) used = used && cell[i] < conv_.positions[i].extent() + kWindow - 1;
      }
    }
    return used;
  }

  Expr transformInput() {
    const int size = transforms_.size();
    Exprs indices = conv_.load.args();
    Exprs plane;
    Exprs planeIndex;
    if (conv_.depth) {
      Expr& index = indices[*conv_.depth];
      const te::Interval range = index.bounds();
      plane = {te::axis("plane", range.max - range.min + 1)};
      planeIndex = {index - range.min};
      index = plane[0] + range.min;
    }
    const Expr source = conv_.load.with(indices);
    Exprs square;
    for (int i = 0; i < size * size; ++i) {
      const Exprs cell = origin(i / size, i % size);
      const Expr load = te::simplify(te::substitute(source, joined(conv_.positions, conv_.taps), joined(cell, {0, 0})));
      const Expr zero = te::constant(load.dtype(), 0);
      square.push_back(te::select(isUsed(cell), te::padded(load.tensor(), load.args(), zero), zero));
    }
    square = transforms_.transformInput(square);
    const Exprs rows = joined(axesUsed(source, joined(conv_.others, plane)), tiles_);
    const Expr data = pointsTensor("winograd_input", conv_.load.dtype(), rows, conv_.channel);
    std::vector<Store> stores;
    for (int i = 0; i < size * size; ++i) stores.push_back({atPoint(data, i), square[i]});
    addStage(joined(rows, {conv_.channel}), std::move(stores));
    return te::substitute(data, plane, planeIndex);
  }

  Expr transformWeights() {
    std::vector<double> factors;
    for (int point = 0; point < point_.extent(); ++point) {
      for (int tap = 0; tap < kWindow * kWindow; ++tap) factors.push_back(transforms_.weight(point, tap));
    }
    const Exprs axes = joined({point_}, conv_.taps);
    const te::Tensor table = graph_.addTable("winograd_factors", Tensor::fromReals(dtype_, extents(axes), factors));
    // Each weight is read once per point, so it is first put where a vector of columns can be loaded.
    const Expr& weights = conv_.contraction.weights;
    const Exprs order = joined(joined(conv_.others, conv_.summed), joined(conv_.taps, {conv_.contraction.column}));
    return te::sum(conv_.taps,
                   table(axes) * graph_.materialise("taps", axesUsed(weights, order), weights, stage_, before_));
  }

  void transformOutput(const Expr& products) {
    const int outputs = transforms_.outputs();
    Exprs square;
    for (int64_t point = 0; point < point_.extent(); ++point) square.push_back(atPoint(products, point));
    square = transforms_.transformOutput(square);
    const Stage original = std::exchange(
        stage_, {joined(joined(conv_.others, tiles_), {conv_.contraction.column}), {}, stage_.origins, stage_.group});
    for (int i = 0; i < outputs * outputs; ++i) {
      const Exprs at = origin(i / outputs, i % outputs);
      Stage one = original;
      one.substitute(joined(conv_.positions, {conv_.contraction.sum.whole}), joined(at, {square[i]}));
      const Expr inside = te::simplify(at[0] < conv_.positions[0].extent() && at[1] < conv_.positions[1].extent());
      const bool decided = inside.op() == te::Op::Const;
      if (decided && inside.integer() == 0) continue;
      for (const Store& store : one.stores)
        stage_.stores.push_back({store.target, store.value, decided ? Expr() : inside});
    }
  }

  Graph& graph_;
  Stage& stage_;
  std::vector<Stage>& before_;
  const Convolution& conv_;
  DType dtype_;
  CookToom transforms_;
  Expr point_;
  Exprs tiles_;
};

}  // namespace

int chooseExactTile(const Graph& graph, const Stage& stage, const Contraction& contraction, const PaddedLoad& data,
                    const IntegerWork& work) {
  // Where bytes have a dot product of their own, the transforms would cost more than they save.
  const std::optional<Convolution> conv =
      graph.target.dotBytes ? std::nullopt : asConvolution(graph, stage, contraction, data);
  if (!conv) return 1;
  return chooseTile(graph, *conv, work.group,
                    [&](int outputs) { return work.largestResult() < CookToom(outputs, true).resultLimit(); });
}

void useWinograd(Graph& graph) {
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& before) {
    const std::vector<Reduction> sums = graph.isKnown(stage) ? std::vector<Reduction>() : reductionsOf(graph, stage);
    const std::optional<Contraction> contraction =
        sums.size() == 1 ? asContraction(graph, stage, sums[0]) : std::nullopt;
    const bool exact = stage.exactTile > 1;
    if (!contraction || (!exact && (sums[0].whole.dtype() != DType::F32 || stage.stores.size() > kMostStores))) return;
    const std::optional<PaddedLoad> read = asPadded(exact ? contraction->data.arg(0) : contraction->data);
    const std::optional<Convolution> conv = read ? asConvolution(graph, stage, *contraction, *read) : std::nullopt;
    if (!conv) return;
    const int outputs = exact ? stage.exactTile : chooseTile(graph, *conv, 1, [](int) { return true; });
    graph.remark(stage, "plan",
                 outputs == 1
                     ? "the 3x3 convolution is direct: Winograd's transforms and larger weights would cost more"
                     : fmt::format("the 3x3 convolution uses Winograd's algorithm on {0}x{0} tiles", outputs));
    if (outputs > 1) Rewriter(graph, stage, before, *conv, outputs).run();
  });
}

}  // namespace irc::plan
