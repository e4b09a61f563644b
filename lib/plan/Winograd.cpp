#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "Steps.h"
#include "irc/plan/Analysis.h"
#include "irc/te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using Row = std::vector<double>;

constexpr int kWindow = 3;
/// Rows that are a power of two apart would fall into the same cache sets.
constexpr int64_t kRowPadding = 16;

/// Cook and Toom's algorithm for `outputs` results of a 3-tap filter, evaluated at 0, pairs of points ±p, and infinity.
/// Pairs share their even and odd parts. 5/8 and 3/2 are exact in binary, and lose a digit less than 1 and 2.
class Transforms {
 public:
  explicit Transforms(int outputs)
      : outputs_(outputs), points_(outputs == 2 ? Row{0, 1, -1} : Row{0, 0.625, -0.625, 1.5, -1.5}) {}

  int outputs() const { return outputs_; }
  int size() const { return outputs_ + kWindow - 1; }

  double weight(int point, int tap) const {
    if (point == size() - 1) return tap == kWindow - 1 ? 1 : 0;
    double value = std::pow(points_[point], tap);
    for (const double other : points_) value /= other == points_[point] ? 1 : points_[point] - other;
    return value;
  }

  Exprs input(const Exprs& data) const {
    Exprs result{combine(polynomialWithout(0), data)};
    for (size_t point = 1; point < points_.size(); point += 2) {
      // The polynomial without p is (x + p) q(x), and the one without -p is (x - p) q(x).
      Row q = polynomialWithout(point, point + 1);
      const Expr shared = combine(q, data);
      q.insert(q.begin(), 0);
      const Expr shifted = combine(q, data);
      for (const size_t each : {point, point + 1}) result.push_back(combine({1, points_[each]}, {shifted, shared}));
    }
    result.push_back(combine(polynomialWithout(points_.size()), data));
    return result;
  }

  Exprs output(const Exprs& products) const {
    Exprs result;
    for (int power = 0; power < outputs_; ++power) {
      Row factors{power == 0 ? 1.0 : 0.0, power == outputs_ - 1 ? 1.0 : 0.0};
      Exprs terms{products.front(), products.back()};
      for (size_t point = 1; point < points_.size(); point += 2) {
        factors.push_back(std::pow(points_[point], power));
        terms.push_back(power % 2 == 0 ? products[point] + products[point + 1] : products[point] - products[point + 1]);
      }
      result.push_back(combine(factors, terms));
    }
    return result;
  }

 private:
  /// The coefficients, lowest first, of the product of (x - p) over the other points.
  Row polynomialWithout(size_t skipped, size_t alsoSkipped = SIZE_MAX) const {
    Row product{1};
    for (size_t point = 0; point < points_.size(); ++point) {
      if (point == skipped || point == alsoSkipped) continue;
      product.insert(product.begin(), 0);
      for (size_t i = 0; i + 1 < product.size(); ++i) product[i] -= points_[point] * product[i + 1];
    }
    return product;
  }

  static Expr combine(const Row& factors, const Exprs& terms) {
    const auto unit = static_cast<size_t>(std::find(factors.begin(), factors.end(), 1.0) - factors.begin());
    Expr sum = unit < factors.size() ? terms[unit] : Expr();
    for (size_t i = 0; i < factors.size(); ++i) {
      if (i == unit || factors[i] == 0) continue;
      const Expr factor = te::constant(DType::F32, factors[i]);
      if (!sum.defined()) {
        sum = terms[i] * factor;
      } else if (std::abs(factors[i]) == 1) {
        sum = factors[i] > 0 ? sum + terms[i] : sum - terms[i];
      } else {
        sum = intrinsic(Intrinsic::MulAdd, DType::F32, {sum, terms[i], factor});
      }
    }
    return sum;
  }

  int outputs_;
  Row points_;
};

/// Applies a transform along both axes of a square, given and returned row by row.
Exprs bothWays(Exprs square, size_t side, const std::function<Exprs(const Exprs&)>& transform) {
  for (int pass = 0; pass < 2; ++pass) {
    const size_t lines = square.size() / side;
    Exprs transposed;
    for (size_t line = 0; line < lines; ++line) {
      const auto first = square.begin() + static_cast<ptrdiff_t>(line * side);
      const Exprs changed = transform({first, first + static_cast<ptrdiff_t>(side)});
      transposed.resize(changed.size() * lines);
      for (size_t i = 0; i < changed.size(); ++i) transposed[i * lines + line] = changed[i];
    }
    square = std::move(transposed);
  }
  return square;
}

Exprs joined(Exprs first, const Exprs& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// A contraction of constant weights with a 3x3 window that moves one step at a time.
struct Convolution {
  Contraction contraction;
  Expr load;
  Exprs positions;
  Exprs taps;
  Expr channel;
  /// The other spatial axes, without the column.
  Exprs others;
};

std::optional<Convolution> asConvolution(const Graph& graph, const Stage& stage) {
  const std::vector<Reduction> sums = reductionsOf(graph, stage);
  if (sums.size() != 1 || sums[0].axes.size() != 3 || sums[0].body.op() != te::Op::Mul) return std::nullopt;
  const std::optional<Contraction> contraction = asContraction(graph, stage, sums[0]);
  if (!contraction || sums[0].whole.dtype() != DType::F32 || !graph.isKnown(contraction->weights)) return std::nullopt;
  const std::optional<PaddedLoad> read = asPadded(contraction->data);
  if (!read || (read->fill.defined() && read->fill.real() != 0)) return std::nullopt;

  Convolution conv{*contraction, read->load, {}, {}, {}, {}};
  for (const Expr& index : read->load.args()) {
    const Exprs taps = axesUsed(index, sums[0].axes);
    const Exprs moving = axesUsed(index, stage.axes);
    if (taps.size() != 1 || moving.size() != 1 || taps[0].extent() != kWindow) continue;
    const te::Linear sum = te::Linear::of(index);
    if (sum.stride(taps[0]) != 1 || sum.stride(moving[0]) != 1 || contraction->weights.dependsOn(moving[0])) continue;
    conv.taps.push_back(taps[0]);
    conv.positions.push_back(moving[0]);
  }
  if (conv.taps.size() != 2) return std::nullopt;
  for (const Expr& axis : joined(conv.taps, conv.positions)) {
    const auto moves = [&](const Expr& index) { return index.dependsOn(axis); };
    if (std::count_if(read->load.args().begin(), read->load.args().end(), moves) != 1) return std::nullopt;
  }
  for (const Expr& axis : sums[0].axes) {
    if (!contains(conv.taps, axis)) conv.channel = axis;
  }
  for (const Expr& axis : stage.axes) {
    if (!contains(conv.positions, axis) && !axis.same(contraction->column)) conv.others.push_back(axis);
  }
  return conv;
}

/// Cycles on one core for tiles of `outputs` squared results; tiles of 1 stand for the direct algorithm.
double estimate(const Convolution& conv, int outputs, const Target& target, double bytesPerCycle) {
  const auto lanes = static_cast<double>(target.lanes(DType::F32));
  const double products = outputs == 1 ? kWindow * kWindow : std::pow(outputs + kWindow - 1, 2);
  const double tiles = points(conv.others) * static_cast<double>(ceilDiv(conv.positions[0].extent(), outputs) *
                                                                 ceilDiv(conv.positions[1].extent(), outputs));
  const auto channels = static_cast<double>(conv.channel.extent());
  const double columns = std::ceil(static_cast<double>(conv.contraction.column.extent()) / lanes);
  const double arithmetic = tiles * products * channels * columns / 2;
  const double traffic =
      points(conv.contraction.weights.freeAxes()) / (kWindow * kWindow) * products * 4 / bytesPerCycle;
  // Each transformed vector is computed, stored and loaded again.
  constexpr double kCyclesPerVector = 6;
  const double transforms =
      outputs == 1 ? 0 : tiles * products * (std::ceil(channels / lanes) + columns) * kCyclesPerVector;
  return std::max(arithmetic, traffic) + 0.3 * std::min(arithmetic, traffic) + transforms;
}

class Rewriter {
 public:
  Rewriter(Graph& graph, Stage& stage, std::vector<Stage>& before, const Convolution& conv, int outputs)
      : graph_(graph),
        stage_(stage),
        before_(before),
        conv_(conv),
        transforms_(outputs),
        point_(te::axis("point", int64_t{transforms_.size()} * transforms_.size())) {
    for (const Expr& position : conv.positions)
      tiles_.push_back(te::axis(position.name(), ceilDiv(position.extent(), outputs)));
  }

  void run() {
    const Expr data = transformInput();
    const Expr weights = transformWeights();
    const Exprs rows = joined(conv_.others, tiles_);
    const Expr products = pointsTensor("winograd_products", rows, conv_.contraction.column);
    addStage(joined(rows, {point_, conv_.contraction.column}), {{products, te::sum({conv_.channel}, data * weights)}});
    transformOutput(products);
  }

 private:
  /// The load of a new tensor that holds one row of `channels` for each tile and point.
  Expr pointsTensor(const std::string& name, const Exprs& rows, const Expr& channels) {
    const Exprs axes = joined(rows, {point_, channels});
    Shape shape = extents(axes);
    shape.back() += kRowPadding;
    return graph_.add(name, DType::F32, shape, {.innermost = static_cast<int>(axes.size()) - 1})(axes);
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

  Expr transformInput() {
    const int size = transforms_.size();
    Exprs square;
    for (int i = 0; i < size * size; ++i) {
      const Expr load = te::simplify(
          te::substitute(conv_.load, joined(conv_.positions, conv_.taps), joined(origin(i / size, i % size), {0, 0})));
      square.push_back(te::padded(load.tensor(), load.args(), te::constant(DType::F32, 0)));
    }
    square = bothWays(square, size, [&](const Exprs& line) { return transforms_.input(line); });
    const Exprs rows = joined(axesUsed(conv_.load, conv_.others), tiles_);
    Expr data = pointsTensor("winograd_input", rows, conv_.channel);
    std::vector<Store> stores;
    for (int i = 0; i < size * size; ++i) stores.push_back({atPoint(data, i), square[i]});
    addStage(joined(rows, {conv_.channel}), std::move(stores));
    return data;
  }

  Expr transformWeights() {
    const int size = transforms_.size();
    Row factors;
    for (int i = 0; i < size * size * kWindow * kWindow; ++i) {
      const int point = i / (kWindow * kWindow);
      factors.push_back(transforms_.weight(point / size, i / kWindow % kWindow) *
                        transforms_.weight(point % size, i % kWindow));
    }
    const Exprs axes = joined({point_}, conv_.taps);
    const te::Tensor table =
        graph_.addConstant("winograd_factors", Tensor::fromReals(DType::F32, extents(axes), factors));
    // Each weight is read once per point, so it is first put where a vector of columns can be loaded.
    const Expr& weights = conv_.contraction.weights;
    const Exprs order = joined(joined(conv_.others, {conv_.channel}), joined(conv_.taps, {conv_.contraction.column}));
    return te::sum(conv_.taps,
                   table(axes) * graph_.materialise("taps", axesUsed(weights, order), weights, stage_, before_));
  }

  void transformOutput(const Expr& products) {
    const int outputs = transforms_.outputs();
    Exprs square;
    for (int64_t point = 0; point < point_.extent(); ++point) square.push_back(atPoint(products, point));
    square = bothWays(square, transforms_.size(), [&](const Exprs& line) { return transforms_.output(line); });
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
  Transforms transforms_;
  Expr point_;
  Exprs tiles_;
};

/// How fast one core gets the model's weights: from the shared cache if they fit there, else from memory.
double weightBandwidth(const Graph& graph) {
  constexpr int64_t kCachedBytes = 8 << 20;
  int64_t bytes = 0;
  for (const Stage& stage : graph.stages) {
    for (const te::Tensor& tensor : stage.reads()) bytes += graph.isKnown(tensor) ? byteCount(tensor) : 0;
  }
  return bytes <= kCachedBytes ? 8 : 4.5;
}

}  // namespace

void useWinograd(Graph& graph) {
  const double bandwidth = weightBandwidth(graph);
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& before) {
    // The epilogue is copied for each result of a tile.
    constexpr size_t kMostStores = 3;
    if (stage.own || graph.isKnown(stage) || stage.stores.size() > kMostStores) return;
    const std::optional<Convolution> conv = asConvolution(graph, stage);
    if (!conv) return;
    int best = 1;
    double least = 0.9 * estimate(*conv, 1, graph.target, bandwidth);
    for (const int outputs : {2, 4}) {
      const double cycles = estimate(*conv, outputs, graph.target, bandwidth);
      if (cycles < least) std::tie(best, least) = std::pair(outputs, cycles);
    }
    graph.remark(stage, "plan",
                 best == 1 ? "the 3x3 convolution is direct: Winograd's transforms and larger weights would cost more"
                           : fmt::format("the 3x3 convolution uses Winograd's algorithm on {0}x{0} tiles", best));
    if (best > 1) Rewriter(graph, stage, before, *conv, best).run();
  });
}

}  // namespace irc::plan
