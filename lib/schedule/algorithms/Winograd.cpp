#include <algorithm>
#include <cmath>
#include <utility>

#include "Algorithm.h"
#include "Convolution.h"
#include "CookToom.h"
#include "WinogradForms.h"
#include "WinogradGuard.h"
#include "WinogradTiles.h"
#include "plan/quantized/IntegerContraction.h"
#include "schedule/cost/Core.h"
#include "te/OpenBounds.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;

/// Rows that are a power of two apart would fall into the same cache sets.
constexpr int64_t kRowPaddingBytes = Machine::kCacheLineBytes;
/// The epilogue is copied for each result of a tile.
constexpr size_t kMostStores = 4;
constexpr Dot kFloats{Intrinsic::MulAdd, 1};
/// A line with the most points rounds most. It is worth that only if it is this much faster than a direct sum.
constexpr double kLeastLineGain = 1.25;
/// The guard adds up each window in straight code.
constexpr int64_t kLongestLine = 32;

CookToom transformsOf(const Convolution& conv, const WinogradForm& form) {
  if (!conv.isLine()) return {form.outputs, conv.contraction.sum.whole.dtype() == DType::I32};
  const int64_t window = std::min<int64_t>(conv.taps[0].extent(), CookToom::kLinePoints + 1 - form.outputs);
  return CookToom::ofLine(form.outputs, static_cast<int>(window));
}

/// In cycles. Tiles of 1 stand for the direct algorithm.
double estimate(const Site& site, const Convolution& conv, const WinogradForm& form) {
  // To compute, store and load again each transformed value. Bytes need no guard, and their factors are small.
  const double transformOperations = form.dot.group == 4 ? 4.0 * form.outputs : conv.isLine() ? 12 : 15;
  const Machine& machine = site.graph.target;
  const Expr& weights = conv.contraction.weights;
  const Expr& column = conv.contraction.column;
  const int outputs = form.outputs;
  const int group = form.dot.group;
  const CookToom transforms = transformsOf(conv, form);
  const int64_t values = outputs == 1 ? elementCount(extents(conv.taps)) : transforms.cells(transforms.size());
  const int64_t parts = outputs == 1 ? 1 : ceilDiv(conv.taps[0].extent(), transforms.window());

  Workload work{
      .products = points(axesUsed(weights, conv.others)),
      .terms = parts * static_cast<int64_t>(points(conv.summed)),
      .columns = column.extent(),
      // Bytes whose products are widened at once take as many multiplications as 16-bit values.
      .step = form.dot.run == 1 ? Intrinsic::DotShorts : form.dot.intrinsic,
      .weightBytes = points(weights.freeAxes()) / points(conv.taps) * static_cast<double>(parts * values) * 4 / group};
  for (const Expr& axis : conv.others) {
    if (!weights.dependsOn(axis)) work.rows.push_back(typicalSteps(axis));
  }
  const int64_t turns = outputs == 1 ? 1 : conv.dilation;
  for (const Expr& position : conv.positions)
    work.rows.push_back(ceilDiv(typicalSteps(position), outputs * turns) * turns);
  // The transforms' vectors run along the channels. The direct algorithm copies its input only to give it a border.
  if (outputs > 1 || !isInside(conv.load)) work.layoutCycles = site.estimator.layoutCycles(conv.load, conv.channel);
  if (outputs == 1) {
    work.terms *= values;
    return site.estimator.best(work);
  }
  const auto inWholeVectors = [lanes = machine.lanes(DType::F32)](int64_t count) {
    return static_cast<double>(te::roundUp(count, lanes));
  };
  work.products *= static_cast<double>(values);
  const double transformed =
      work.products * (static_cast<double>(parts) * inWholeVectors(ceilDiv(conv.channel.extent(), group)) +
                       inWholeVectors(column.extent()));
  work.rowCycles = vectorCycles(machine, transformed * transformOperations);
  work.rowBytes = transformed * sizeof(float);
  // The direct algorithm stores neighbouring results together, but those of a dilated tile lie apart.
  if (turns > 1) {
    for (const Store& store : site.stage.stores) work.layoutCycles += site.estimator.layoutCycles(store.target, column);
  }
  return site.estimator.best(work);
}

class Rewriter {
 public:
  Rewriter(Graph& graph, Stage& stage, std::vector<Stage>& before, const Convolution& conv, const WinogradForm& form)
      : graph_(graph),
        stage_(stage),
        before_(before),
        conv_(conv),
        form_(form),
        dtype_(conv.contraction.sum.whole.dtype()),
        tiles_(conv, transformsOf(conv, form)),
        transforms_(tiles_.transforms),
        point_(te::axis("point", transforms_.cells(transforms_.size()))) {}

  /// Floats need a guard, and integers are exact.
  void run(const std::optional<WinogradGuard>& guard) {
    if (guard) addFallback(guard->findDoubtfulTiles(graph_, stage_, before_, tiles_));
    const Expr data = transformInput();
    const Expr taps = storeTaps();
    const Expr weights = transformWeights(taps);
    const Exprs rows = joined(conv_.others, tiles_.axes);
    const Expr products = pointsTensor("winograd_products", dtype_, rows, conv_.contraction.column);
    Expr sum = isExact() ? dotProducts(form_.dot, conv_.summed, conv_.channel, data, weights)
                         : te::sum(joined(tiles_.parts, conv_.summed), data * weights);
    if (isInBytes()) sum = sum - excessOfShifts(taps);
    addStage(before_, stage_, joined(rows, {point_, conv_.contraction.column}), {{products, sum}});
    transformOutput(products);
  }

 private:
  bool isExact() const { return dtype_ == DType::I32; }
  bool isInBytes() const { return form_.dot.group == 4; }

  /// The load of a new tensor that holds one row of `channels` for each tile and point.
  Expr pointsTensor(const std::string& name, DType dtype, const Exprs& rows, const Expr& channels) {
    const Exprs axes = joined(rows, {point_, channels});
    Extents shape = sizes(axes);
    shape.back() += kRowPaddingBytes / byteSize(dtype);
    return graph_.add(name, dtype, shape, {.innermost = static_cast<int>(axes.size()) - 1})(axes);
  }

  Expr atPoint(const Expr& load, int64_t point) const { return te::substitute(load, {{point_, point}}); }

  /// Computes the doubtful tiles directly.
  void addFallback(const Expr& doubtful) {
    const Expr isNeeded = intrinsic(Intrinsic::AnyInTile, DType::Bool, {doubtful});
    within_ = tiles_.cellAxes("within", transforms_.outputs());
    const Expr load = te::simplify(te::substitute(conv_.load, conv_.positions, tiles_.at(within_)));
    const Expr data = te::padded(load.tensor(), load.args(), te::constant(dtype_, 0));
    const Exprs depth(conv_.summed.begin(), conv_.summed.end() - 1);
    // With the channels innermost, the bounds checks stay out of the inner loop.
    const Expr sum = te::sum(joined(depth, joined(conv_.taps, {conv_.channel})), data * conv_.contraction.weights);
    const Exprs axes =
        joined(joined(axesUsed(sum, conv_.others), tiles_.axes), joined(within_, {conv_.contraction.column}));
    direct_ = graph_.add("direct", dtype_, sizes(axes), {.innermost = static_cast<int>(axes.size()) - 1})(axes);
    addStage(before_, stage_, axes, {{direct_, sum, isNeeded}});
    isDirect_ = isNeeded && doubtful;
  }

  /// The last tile may reach past the windows. What lies there in a larger tensor, such as a NaN, must not get in.
  Expr isUsed(const Exprs& cell) const {
    Expr used = te::integer(DType::Bool, 1);
    for (size_t d = 0; d < conv_.load.args().size(); ++d) {
      const Expr& index = conv_.load.arg(d);
      const Extent reach = te::upperBound(index).value_or(0);
      if (Condition::atMost(conv_.load.tensor().extents()[d] - 1, reach).alwaysHolds()) continue;
      for (size_t i = 0; i < cell.size(); ++i) {
        if (index.dependsOn(conv_.positions[i]))
          used = used && cell[i] < conv_.positions[i].size() + (conv_.taps[i].extent() - 1) * conv_.dilation;
      }
    }
    return used;
  }

  /// The element of `source` at a cell of the image, or zero.
  Expr readCell(const Expr& source, const Exprs& cell) const {
    const Expr load =
        te::simplify(te::substitute(source, joined(conv_.positions, conv_.taps), joined(cell, Exprs(cell.size(), 0))));
    const Expr zero = te::integer(load.dtype(), conv_.zero);
    const Expr stored = te::select(isUsed(cell), te::padded(load.tensor(), load.args(), zero), zero);
    return isExact() ? te::cast(isInBytes() ? DType::I8 : DType::I16, stored) - conv_.zero : stored;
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
    for (int i = 0; i < point_.extent(); ++i)
      square.push_back(readCell(source, tiles_.at(tiles_.inPart(tiles_.offsetsOf(i, size)))));
    square = transforms_.transformInput(square);
    for (size_t i = 0; i < form_.shifts.size(); ++i) square[i] = te::cast(DType::U8, square[i]) + form_.shifts[i];
    const Exprs rows = joined(axesUsed(source, joined(conv_.others, plane)), joined(tiles_.axes, tiles_.parts));
    const Expr data = pointsTensor("winograd_input", square[0].dtype(), rows, conv_.channel);
    std::vector<Store> stores;
    for (int i = 0; i < point_.extent(); ++i) stores.push_back({atPoint(data, i), square[i]});
    addStage(before_, stage_, joined(rows, {conv_.channel}), std::move(stores));
    return te::substitute(data, plane, planeIndex);
  }

  Expr stored(const char* name, const Expr& value, const Exprs& inner) {
    const Exprs order = joined(joined(conv_.others, inner), {conv_.contraction.column});
    return graph_.materialise(name, axesUsed(value, order), value, stage_, before_);
  }

  /// Each weight is read once per point, so it is first put where a vector of columns can be loaded.
  Expr storeTaps() { return stored("taps", conv_.contraction.weights, joined(conv_.summed, conv_.taps)); }

  Expr transformWeights(const Expr& taps) {
    std::vector<double> factors;
    for (int point = 0; point < point_.extent(); ++point) {
      for (int tap = 0; tap < transforms_.cells(transforms_.window()); ++tap)
        factors.push_back(transforms_.weight(point, tap));
    }
    const Exprs window = conv_.isLine() ? tiles_.cellAxes("tap", transforms_.window()) : conv_.taps;
    const Exprs axes = joined({point_}, window);
    const te::Tensor table = graph_.addTable("winograd_factors", Tensor::fromReals(dtype_, extents(axes), factors));
    const Expr inPart = te::substitute(taps, conv_.taps, tiles_.inPart(window));
    return te::sum(
        window, table(axes) * (conv_.isLine() ? te::padded(inPart.tensor(), inPart.args(), te::like(taps, 0)) : taps));
  }

  /// What the shifts of the transformed input add to the products.
  Expr excessOfShifts(const Expr& taps) {
    const Tensor shifts = Tensor::fromIntegers(dtype_, {point_.extent()}, form_.shifts);
    const Expr weightSums = transformWeights(stored("tap_sums", te::sum(conv_.summed, taps), conv_.taps));
    return stored("winograd_excess", weightSums * graph_.addTable("winograd_shifts", shifts)({point_}), {point_});
  }

  void transformOutput(const Expr& products) {
    const int outputs = transforms_.outputs();
    Exprs square;
    for (int64_t point = 0; point < point_.extent(); ++point) square.push_back(atPoint(products, point));
    square = transforms_.transformOutput(square);
    const Stage original = std::exchange(
        stage_,
        {joined(joined(conv_.others, tiles_.axes), {conv_.contraction.column}), {}, stage_.origins, stage_.group});
    for (int i = 0; i < transforms_.cells(outputs); ++i) {
      const Exprs offsets = tiles_.offsetsOf(i, outputs);
      const Exprs at = tiles_.at(offsets);
      if (direct_.defined()) square[i] = te::select(isDirect_, te::substitute(direct_, within_, offsets), square[i]);
      Stage one = original;
      one.substitute(joined(conv_.positions, {conv_.contraction.sum.whole}), joined(at, {square[i]}));
      const Expr inside = te::simplify(tiles_.exist(at));
      const bool decided = inside.op() == te::Op::Const;
      if (decided && inside.integer() == 0) continue;
      for (Store store : one.stores) {
        if (!decided) store.guard = store.guard.defined() ? inside && store.guard : inside;
        stage_.stores.push_back(std::move(store));
      }
    }
  }

  Graph& graph_;
  Stage& stage_;
  std::vector<Stage>& before_;
  const Convolution& conv_;
  const WinogradForm& form_;
  DType dtype_;
  WinogradTiles tiles_;
  const CookToom& transforms_;
  Expr point_;
  /// The fallback's result at the position `within_` a tile, and where it counts.
  Expr direct_;
  Exprs within_;
  Expr isDirect_;
};

/// In rising order of their results. A line of more taps has fewer, and needs fewer parts.
std::vector<WinogradForm> floatForms(const Convolution& conv) {
  if (!conv.isLine()) return {{2, kFloats}, {4, kFloats}};
  const int64_t taps = conv.taps[0].extent();
  // Six results would save only a ninth of the products, and round several times as much.
  if (taps == CookToom::kWindow) return {{4, kFloats}};
  std::vector<WinogradForm> forms;
  for (const int window : {5, 4, 3}) {
    if (window <= taps && taps <= kLongestLine) forms.push_back({CookToom::kLinePoints + 1 - window, kFloats});
  }
  return forms;
}

std::vector<Variant> enumerate(const Site& site) {
  const Graph& graph = site.graph;
  const std::vector<Reduction> sums = reductionsOf(graph, site.stage);
  const std::optional<Contraction> contraction =
      sums.size() == 1 ? asContraction(graph, site.stage, sums[0]) : std::nullopt;
  if (!contraction) return {};
  const std::optional<IntegerContraction> integers = asIntegerContraction(graph, site.stage, sums[0]);
  if (!integers && (sums[0].whole.dtype() != DType::F32 || site.stage.stores.size() > kMostStores)) return {};
  const std::optional<PaddedLoad> read = integers ? integers->read : asPadded(contraction->data);
  const int64_t zero = integers ? integers->shift : 0;
  const std::optional<Convolution> conv =
      read ? asConvolution(graph, site.stage, *contraction, *read, zero) : std::nullopt;
  // The transforms' vectors run along the channels and the columns.
  if (!conv || std::min(conv->channel.extent(), contraction->column.extent()) < graph.target.lanes(DType::F32))
    return {};

  if (integers && conv->isLine()) return {};
  const std::vector<WinogradForm> forms =
      integers ? integerForms(graph, *conv, *integers, site.before) : floatForms(*conv);
  if (forms.empty()) return {};
  const double direct = estimate(site, *conv, {1, integers ? integers->dot(graph.target) : kFloats});
  std::vector<Variant> variants;
  for (const WinogradForm& form : forms) {
    const auto apply = [conv = *conv, form, isExact = integers.has_value()](Site& at) {
      const std::optional<WinogradGuard> guard = isExact ? std::nullopt : WinogradGuard::of(at.graph, conv, at.before);
      if (!isExact && !guard) return false;
      if (isExact) remarkOnDot(at.graph, at.stage, form.dot);
      Rewriter(at.graph, at.stage, at.before, conv, form).run(guard);
      return true;
    };
    const std::string tile = fmt::format("{}x{}", conv->isLine() ? 1 : form.outputs, form.outputs);
    const double leastGain = transformsOf(*conv, form).size() == CookToom::kLinePoints ? kLeastLineGain : 1;
    variants.push_back(
        {"Winograd " + tile, leastGain * estimate(site, *conv, form) / direct, apply,
         fmt::format("the {}convolution uses Winograd's algorithm on {} tiles", conv->isLine() ? "" : "3x3 ", tile)});
  }
  return variants;
}

}  // namespace

const Algorithm kWinograd{
    .phase = Algorithm::Phase::BeforeLayouts,
    .enumerate = enumerate,
    .ifSlower = "the convolution is direct: Winograd's transforms and larger weights would cost more",
    .ifRefused =
        "the convolution is direct: its weights are too uneven for Winograd's algorithm, or are whole numbers"};

}  // namespace irc::schedule
