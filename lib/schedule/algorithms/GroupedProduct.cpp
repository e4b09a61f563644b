#include "GroupedProduct.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "irc/loop/Schedule.h"
#include "schedule/cost/Memory.h"
#include "sort/Sorts.h"
#include "stage/Accesses.h"
#include "stage/Contractions.h"
#include "te/Order.h"
#include "te/Walk.h"

///   for (row, column) y[row, column] = sum(k) x[row, k] * w[pick[row], column, k]
///
/// becomes
///
///   order = argsort(pick), starts[choice] = sum(row) pick[row] < choice
///   parallel (block of columns, choice)
///     pack the block of w[choice], unless that was done ahead
///     for (tile of rows from starts[choice] up to starts[choice + 1])
///       y[order[row], column] = sum(k) x[order[row], k] * packed[column, k]
///
/// No row is copied. The last tile of a choice repeats its last row, and so stores the same values again.
namespace irc::schedule {
namespace {

using plan::Stage;
using te::Expr;
using te::Exprs;
using te::Op;
using te::points;

/// Shorter sums and fewer columns do not repay the sorting.
constexpr double kFewestTerms = 16;
constexpr int64_t kFewestColumns = 8;
/// With so many rows for each pick, as in an image, the product is a matrix product as it stands.
constexpr double kManyRowsPerPick = 32;
constexpr int kMostFactors = 16;

bool usesAny(const Expr& e, const Exprs& axes) { return !te::axesUsed(e, axes).empty(); }

void addFactors(const Expr& e, Exprs& factors, int& budget) {
  if (e.op() != Op::Mul || --budget < 0) return factors.push_back(e);
  for (const Expr& arg : e.args()) addFactors(arg, factors, budget);
}

void multiply(Expr& product, const Expr& factor) { product = product.defined() ? product * factor : factor; }

/// `sum(picks) scale * sum(terms) data * weights`, in which the weights follow the rows only through `pick`.
struct PickedProduct {
  Expr pick;
  /// Stands for `pick` in `weights`.
  Expr choice;
  Expr column;
  /// The reduced axes on which the pick depends, and the others.
  Exprs picks = {};
  Exprs terms = {};
  Expr data = {};
  Expr weights = {};
  Expr scale = {};
  Exprs rows = {};
  /// The weights' other axes.
  Exprs batches = {};

  double rowsPerChoice() const { return points(rows) / points(choice); }
};

std::optional<PickedProduct> completed(PickedProduct product, const plan::Reduction& sum, const Exprs& resultAxes) {
  for (const Expr& axis : sum.axes) (product.pick.dependsOn(axis) ? product.picks : product.terms).push_back(axis);
  Exprs factors;
  int budget = kMostFactors;
  addFactors(sum.body, factors, budget);
  for (const Expr& factor : factors) {
    if (!usesAny(factor, product.terms)) {
      multiply(product.scale, factor);
    } else {
      multiply(factor.dependsOn(product.column) ? product.weights : product.data, factor);
    }
  }
  if (!product.data.defined() || !product.weights.defined()) return std::nullopt;
  product.weights = te::substitute(product.weights, {{product.pick, product.choice}});
  for (const Expr& axis : te::joined(resultAxes, product.picks)) {
    if (product.weights.dependsOn(axis)) {
      if (product.pick.dependsOn(axis)) return std::nullopt;
      if (!axis.same(product.column)) product.batches.push_back(axis);
    } else if (product.pick.dependsOn(axis) || product.data.dependsOn(axis)) {
      product.rows.push_back(axis);
    }
  }
  // With fewer rows than choices, hardly any share their weights.
  const int64_t mostRows = te::sizes(product.rows).product().max();
  const bool pays = points(product.terms) >= kFewestTerms && mostRows >= product.choice.extent() &&
                    points(product.rows) < kManyRowsPerPick * points(product.pick.freeAxes()) &&
                    points(product.rows) <= INT32_MAX;
  return pays && product.weights.dependsOn(product.choice) ? std::optional(product) : std::nullopt;
}

std::optional<PickedProduct> asPickedProduct(const Stage& stage, const plan::Reduction& sum) {
  if (sum.whole.combiner() != Op::Add || !isFloat(sum.whole.dtype()) || sum.body.hasReduce()) return std::nullopt;
  const Exprs resultAxes = te::axesUsed(sum.whole, stage.axes);
  for (const Expr& load : te::collect(sum.body, Op::Load)) {
    for (size_t d = 0; d < load.args().size(); ++d) {
      const Expr& pick = load.arg(d);
      const Extent& choices = load.tensor().extents()[d];
      if (!pick.hasLoad() || choices.isOpen() || !pick.bounds().within(0, choices.value() - 1)) continue;
      const Exprs columns = te::axesUsed(load, resultAxes);
      for (auto column = columns.rbegin(); column != columns.rend(); ++column) {
        if (pick.dependsOn(*column) || column->isOpen() || column->extent() < kFewestColumns) continue;
        if (auto product = completed({pick, te::axis("choice", choices), *column}, sum, resultAxes)) return product;
      }
    }
  }
  return std::nullopt;
}

class KernelBuilder {
 public:
  KernelBuilder(plan::Graph& graph, FormedKernels& formed, const Stage& user, std::vector<Stage>& before,
                const PickedProduct& product)
      : graph_(graph), formed_(formed), user_(user), before_(before), product_(product) {
    chooseTiles();
  }

  /// `store` is over the rows, batches and column. In its value, `total` stands for the sum over the terms.
  Stage build(const plan::Store& store, const Expr& total) {
    const Expr& choice = product_.choice;
    const Extent rows = te::sizes(product_.rows).product();
    const auto [order, starts] = groupRows();
    const Expr begin = te::clamp(te::cast(DType::I64, starts({choice})), 0, rows);
    const Expr end = te::clamp(te::cast(DType::I64, starts({choice + 1})), 0, rows);
    const Expr tile = te::axis("tile", ceilDiv(rows, row_.extent()));
    const Expr slot = te::clamp(te::minimum(begin + tile * row_.extent() + row_, end - 1), 0, rows - 1);
    const Expr row = te::clamp(te::cast(DType::I64, order({slot})), 0, rows - 1);

    kernel_.axes = te::joined(product_.batches, {block_, choice});
    std::erase_if(kernel_.axes, [](const Expr& axis) { return axis.size() == 1; });
    const Expr sum = te::sum(product_.terms, plainData() * packedWeights(begin < end));
    const size_t first = kernel_.stages.size();
    addStage(kernel_.stages, user_, {panel_, row_, lane_},
             {{store.target, te::substitute(store.value, {{total, sum}})}});
    kernel_.stages.back().substitute(te::joined(product_.rows, {product_.column}),
                                     te::joined(te::unflatten(row, te::sizes(product_.rows)), {column_}));
    kernel_.stages.back().own = tileSchedule();
    const Expr tiles = te::floorDiv(end - begin + (row_.extent() - 1), row_.extent());
    kernel_.innerLoop = {tile, first, first + 1, te::simplify(tile < tiles)};
    Stage made = formed_.setAside(graph_, std::move(kernel_));
    made.algorithm = "grouped product";
    return made;
  }

 private:
  /// Weights that came narrow never grow.
  bool isPackedAhead() const { return product_.weights.op() == Op::Load && graph_.isKnown(product_.weights); }

  /// A panel is as wide as a register tile, and a task's block of panels stays in L2 while the rows pass over it.
  void chooseTiles() {
    constexpr double kTasksPerThread = 8;
    // Up to here, packing run-time weights costs more than folding dot products along their rows.
    constexpr double kFewRows = 12;
    const Machine& machine = graph_.target;
    const DType dtype = product_.weights.dtype();
    const int64_t columns = product_.column.extent();
    const auto liesAlongTerms = [&](const Expr& load) {
      return !load.dependsOn(product_.terms.back()) || plan::offsetOf(load).stride(product_.terms.back()) == 1;
    };
    isPacked_ = isPackedAhead() || product_.rowsPerChoice() > kFewRows ||
                !std::ranges::all_of(te::collect(product_.weights, Op::Load), liesAlongTerms);
    // Either tile has 12 accumulators for each 16 registers.
    const int64_t width = std::min<int64_t>((machine.vectorRegisters / 8) * (isPacked_ ? machine.lanes(dtype) : 2),
                                            std::bit_floor<uint64_t>(columns));
    const int64_t panels = te::ceilDiv(columns, width);
    const double panelBytes = static_cast<double>(width * byteSize(dtype)) * points(product_.terms);
    const double groups = points(product_.batches) * points(product_.choice);
    const double most = std::min(l2Room(machine) / 2 / panelBytes,
                                 static_cast<double>(panels) * groups / (kTasksPerThread * machine.threads));
    // The last block repeats panels if they do not come out even.
    auto each = std::clamp<int64_t>(static_cast<int64_t>(most), 1, panels);
    while (te::roundUp(panels, each) - panels > panels / 32) --each;
    block_ = te::axis("block", te::ceilDiv(panels, each));
    panel_ = te::axis("panel", each);
    lane_ = te::axis("column", width);
    row_ = te::axis("row", isPacked_ ? 6 : 3);
    column_ = te::simplify(te::minimum((block_ * each + panel_) * width, columns - width) + lane_);
  }

  std::shared_ptr<const plan::OwnSchedule> tileSchedule() const {
    const int lanes = graph_.target.lanes(product_.weights.dtype());
    const auto apply = [panel = panel_, row = row_, column = lane_, terms = product_.terms, lanes,
                        isPacked = isPacked_](loop::StageSchedule& schedule) {
      constexpr int64_t kUnrolledTerms = 4;
      std::vector<loop::Loop> order{schedule.loopOf(panel)};
      const loop::Loop rows = schedule.split(schedule.loopOf(row), row.extent()).second;
      const loop::Loop columns = schedule.split(schedule.loopOf(column), column.extent()).second;
      const loop::Loop steps = schedule.split(schedule.loopOf(terms.back()), isPacked ? kUnrolledTerms : lanes).second;
      for (const Expr& axis : te::joined({row, column}, terms)) order.push_back(schedule.loopOf(axis));
      order.insert(order.end(), {steps, rows});
      schedule.unroll(rows);
      if (isPacked) {
        const auto [whole, lane] = schedule.split(columns, std::min<int64_t>(lanes, column.extent()));
        schedule.unroll(steps).unroll(whole).vectorize(lane);
        order.insert(order.end(), {whole, lane});
      } else {
        schedule.unroll(columns).vectorize(steps);
        order.insert(order.end() - 1, columns);
      }
      schedule.reorder(order);
    };
    return std::make_shared<const plan::OwnSchedule>(plan::OwnSchedule{apply, {}, {}, {}, product_.terms});
  }

  Expr store(const char* name, const Exprs& axes, const Expr& value, std::vector<Stage>& into) const {
    const Exprs own = te::axes("i", te::sizes(axes));
    return graph_.materialise(name, own, te::substitute(value, axes, own), user_, into).tensor()(axes);
  }

  /// The rows in the order of their picks, and where those of each choice start.
  std::pair<te::Tensor, te::Tensor> groupRows() {
    const Expr row = te::axis("row", te::sizes(product_.rows).product());
    const Expr pick = te::substitute(product_.pick, product_.rows, te::unflatten(row, te::sizes(product_.rows)));
    std::vector<Stage> made;
    const Expr key = store("picks", {row}, te::cast(DType::I32, pick), made);
    const Expr place = te::axis("place", row.size());
    const Expr order = store("rows", {place}, te::Order{key, row, true}.positionAt(place), made);
    planSorts(graph_, formed_, made);
    std::ranges::move(made, std::back_inserter(before_));
    const Expr limit = te::axis("choice", product_.choice.size() + 1);
    const Expr count = te::sum({row}, te::cast(DType::I32, key < te::cast(DType::I32, limit)));
    return {order.tensor(), store("starts", {limit}, count, before_).tensor()};
  }

  Expr plainData() {
    const Expr& data = product_.data;
    if (data.op() == Op::Load && plan::isInside(data) && plan::offsetOf(data).stride(product_.terms.back()) == 1)
      return data;
    const Exprs axes = te::joined(te::joined(product_.batches, product_.rows), product_.terms);
    return store("data", te::axesUsed(data, axes), data, before_);
  }

  Expr packedWeights(const Expr& hasRows) {
    if (!isPacked_) return product_.weights;
    const Expr weights = te::substitute(product_.weights, {{product_.column, column_}});
    const Exprs inBlock = te::joined(te::joined({panel_}, product_.terms), {lane_});
    if (isPackedAhead())
      return store("packed", te::joined(te::joined(product_.batches, {block_, product_.choice}), inBlock), weights,
                   before_);
    Expr packed = graph_.add("packed", weights.dtype(), te::sizes(inBlock), {.role = plan::Role::Scratch})(inBlock);
    const Expr isNeeded = plan::intrinsic(Intrinsic::AnyInTile, DType::Bool, {hasRows});
    addStage(kernel_.stages, user_, inBlock, {{packed, weights, isNeeded}});
    return packed;
  }

  plan::Graph& graph_;
  FormedKernels& formed_;
  const Stage& user_;
  std::vector<Stage>& before_;
  const PickedProduct& product_;
  bool isPacked_ = true;
  /// The column is in one of the panels of a block.
  Expr block_;
  Expr panel_;
  Expr lane_;
  Expr column_;
  /// Within a tile.
  Expr row_;
  plan::Kernel kernel_;
};

/// `whole` reading through the gathers among `earlier`, as where each row's matrix is first taken from a stack.
Expr throughGathers(const Expr& whole, std::span<const Stage> earlier) {
  // A gather that is much further back is seldom one of weights, and the search would take quadratic time.
  constexpr size_t kReach = 64;
  earlier = earlier.last(std::min(earlier.size(), kReach));
  return te::simplify(te::transform(whole, [&](const Expr& e) {
    if (e.op() != Op::Load || !plan::isInside(e)) return e;
    const auto writer = std::ranges::find_if(earlier, [&](const Stage& stage) {
      return !stage.isRigid() && stage.stores.size() == 1 && stage.stores[0].tensor() == e.tensor();
    });
    if (writer == earlier.end() || te::sizes(writer->axes) != e.tensor().extents()) return e;
    const auto& [target, value, guard] = writer->stores[0];
    const bool gathers = value.op() == Op::Load && std::ranges::any_of(value.args(), &Expr::hasLoad) &&
                         !value.hasReduce() && !guard.defined() && target.same(te::simplify(e.tensor()(writer->axes)));
    return gathers ? te::substitute(value, writer->axes, e.args()) : e;
  }));
}

/// Whether it found one.
bool groupOne(plan::Graph& graph, FormedKernels& formed, Stage& stage, std::vector<Stage>& before) {
  for (const plan::Reduction& sum : reductionsOf(graph, stage)) {
    if (sum.body.op() != Op::Mul || graph.isKnown(sum.whole)) continue;
    std::optional<PickedProduct> product = asPickedProduct(stage, sum);
    const Expr direct = product ? sum.whole : throughGathers(sum.whole, before);
    if (direct.op() == Op::Reduce && !direct.same(sum.whole))
      product = asPickedProduct(stage, reductionOf(graph, stage, direct));
    if (!product) continue;
    graph.remark(stage, "plan", "its rows are grouped by the weights that they pick, and run as matrix products");
    KernelBuilder builder(graph, formed, stage, before, *product);
    const Exprs axes = te::joined(te::joined(product->rows, product->batches), {product->column});
    const Expr total = graph.add("products", sum.whole.dtype(), te::sizes(axes))(axes);
    const Expr scaled = product->scale.defined() ? product->scale * total : total;
    stage.substitute({sum.whole}, {product->picks.empty() ? scaled : te::sum(product->picks, scaled)});
    const plan::Store& store = stage.stores[0];
    const auto isCovered = [&](const Expr& axis) { return axis.size() == 1 || te::contains(axes, axis); };
    if (store.value.hasReduce() || store.guard.defined() || !std::ranges::all_of(stage.axes, isCovered)) {
      Stage made = builder.build({total, total}, total);
      before.push_back(std::move(made));
    } else {
      stage = builder.build(store, te::simplify(total));
    }
    return true;
  }
  return false;
}

}  // namespace

void planGroupedProducts(plan::Graph& graph, FormedKernels& formed) {
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& before) {
    if (stage.isRigid() || stage.stores.size() != 1) return;
    while (!stage.external && stage.stores[0].value.hasReduce() && groupOne(graph, formed, stage, before)) {
    }
  });
}

}  // namespace irc::schedule
