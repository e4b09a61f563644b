#include "NarrowWeights.h"

#include <algorithm>
#include <numeric>

#include "NarrowForm.h"
#include "plan/quantized/IntegerContraction.h"
#include "schedule/cost/Memory.h"
#include "schedule/kernels/Versions.h"
#include "schedule/search/Blocks.h"
#include "stage/Accesses.h"
#include "stage/Axes.h"
#include "stage/ExactHalves.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

/// Weights that came wide are narrowed only for a product that may have this few rows, and so wait for memory.
constexpr int64_t kMostWaitingRows = 16;

struct WideningOption {
  Widening widening;
  double cycles;

  std::string text() const { return wideningText(widening); }
};

bool comeFromMemory(const Graph& graph) { return static_cast<double>(graph.constantBytes) > l3Room(graph.target); }

/// For one vector of weights in that form, on one core.
double wideningCycles(const Graph& graph, Widening widening, const NarrowForm& form, double rows, bool areOpen) {
  // The rows of a tile that has registers to spare for decoding.
  constexpr double kTileRows = 4;
  // The store into scratch memory, which is beyond L1.
  constexpr double kStoreOperations = 4;
  // How much longer one stream from memory takes than several.
  constexpr double kOneStream = 1.2;
  const Machine& machine = graph.target;
  const auto modelBytes = static_cast<double>(graph.constantBytes);
  const double rate = modelBytes <= l2Room(machine) * machine.threads ? machine.l2BytesPerCycle
                                                                      : weightBytesPerCycle(machine, modelBytes);
  const double bytes = widening == Widening::Ahead ? byteSize(form.operand.dtype()) : form.bytes();
  const double traffic = bytes * machine.lanes(DType::F32) / rate;
  const double products = rows / machine.fmaPorts;
  if (widening == Widening::Ahead) return overlapped(products, traffic * (comeFromMemory(graph) ? kOneStream : 1));
  if (widening == Widening::PerTask)
    return (form.operations + kStoreOperations) / machine.vectorPorts + overlapped(products, traffic);
  const double decoding = std::ceil(rows / (areOpen ? kMostOpenWideningRows : kTileRows)) * form.operations;
  return overlapped(products + decoding / machine.vectorPorts, traffic);
}

/// The most open rows that are best multiplied with weights that widen in registers.
int64_t countFewRows(const Graph& graph, const NarrowForm& form) {
  int64_t rows = 1;
  const auto cycles = [&](Widening widening) {
    return wideningCycles(graph, widening, form, static_cast<double>(rows + 1), true);
  };
  while (rows < kMostWaitingRows && cycles(Widening::InRegisters) <= cycles(Widening::PerTask)) ++rows;
  return rows;
}

/// Four vectors keep the sums of one row busy, and whole tiles fit them. Other widths may store less twice.
int64_t choosePanelWidth(int64_t columns, int lanes, int fields) {
  constexpr double kHarmlessExcess = 1.0 / 16;
  int64_t best = columns;
  double least = INFINITY;
  for (const int vectors : {4, 6, 3, 2}) {
    const int64_t width = int64_t{vectors} * lanes;
    if (vectors % fields != 0 || width > columns) continue;
    const double excess = static_cast<double>(te::roundUp(columns, width)) / static_cast<double>(columns) - 1;
    if (excess <= kHarmlessExcess) return width;
    if (excess < least) std::tie(best, least) = std::pair(width, excess);
  }
  return best;
}

/// Whether tasks may take any panel of the columns, and do some of them twice.
bool mayCutColumns(const Stage& stage, const Expr& column) {
  const std::vector<te::Tensor> reads = stage.reads();
  return std::ranges::find_first_of(reads, stage.writes()) == reads.end() &&
         std::ranges::all_of(stage.stores, [&](const Store& store) {
           return !store.guard.defined() && stepsAllowVectorsAlong(store.value, column);
         });
}

/// Cuts the rows into blocks that stay in cache while the panels pass over them.
void divideRows(const Machine& machine, Kernel& kernel, const Contraction& product, const Exprs& rows, int64_t panels,
                bool areFew) {
  // Widening a panel takes about as long as multiplying so many rows by it.
  constexpr double kWideningRows = 4;
  constexpr double kLeastBlock = 48;
  Stage& stage = kernel.stages.back();
  const double most = std::max(rowBlockBytes(machine) / (points(product.sum.axes) * sizeof(float)), kLeastBlock);
  if (anyOpen(rows)) {
    Expr all = rows[0];
    for (const Expr& inner : std::span(rows).subspan(1)) all = joinAxes(stage, all, inner);
    if (!areFew) divideIntoBlocks(kernel, stage, all, static_cast<int64_t>(most));
    return;
  }
  const double perRow = points(product.weights.freeAxes()) / machine.lanes(DType::F32) / machine.fmaPorts;
  const auto cycles = [&](const Shape& block, double share) {
    const auto count = static_cast<double>(elementCount(block));
    return count > most ? INFINITY : (count + kWideningRows) * perRow * share;
  };
  const Shape block = searchBlocks(machine, {extents(rows), cycles, panels})[0].blockOf(extents(rows));
  for (size_t d = 0; d < block.size(); ++d) divideIntoBlocks(kernel, stage, rows[d], block[d]);
}

/// Gives the kernel one last axis, for all the panels of the weights.
void divideColumns(Kernel& kernel, const Expr& column, const Exprs& others, int64_t width) {
  Stage& stage = kernel.stages.back();
  Extents shape = sizes(others);
  shape.push_back(ceilDiv(column.extent(), width));
  const Exprs indices = te::unflatten(kernel.axes.emplace_back(te::axis("panel", shape.product())), shape);
  for (size_t d = 0; d < others.size(); ++d) replaceAxes(stage, {others[d]}, {}, {indices[d]});
  // Counted in these units, the start of the last panel shows its alignment though it moves back.
  const int64_t unit = std::gcd(column.extent(), width);
  restrictAxis(stage, column, AxisBlocks::ofSize(column.extent() / unit, width / unit).start(indices.back()) * unit,
               width);
  kernel.isBlocked = true;
}

}  // namespace

NarrowWeights::NarrowWeights(Graph& graph, Decider& decider) : graph_(graph) {
  for (const Stage& stage : graph.stages) {
    if (std::optional<Plan> plan = planFor(stage, decider)) plans_.emplace(stage.stores[0].target, std::move(*plan));
  }
}

std::optional<NarrowWeights::Plan> NarrowWeights::planFor(const Stage& stage, Decider& decider) {
  if (stage.external || stage.isRigid() || !stage.algorithm.empty() || graph_.isKnown(stage)) return std::nullopt;
  const Machine& machine = graph_.target;
  const std::vector<Reduction> sums = reductionsOf(graph_, stage);
  const std::optional<Contraction> product = sums.empty() ? std::nullopt : asContraction(graph_, stage, sums[0]);
  if (!product || !graph_.isKnown(product->weights) || graph_.isKnown(product->data) || anyOpen(sums[0].axes))
    return std::nullopt;
  const auto& [sum, data, weights, column] = *product;
  const int lanes = machine.lanes(DType::F32);
  if (sum.step == nullptr || byteSize(sum.whole.dtype()) != 4 || column.extent() < lanes ||
      points(weights.freeAxes()) * byteSize(weights.dtype()) < kLeastWideBytes || !mayCutColumns(stage, column)) {
    return std::nullopt;
  }
  Exprs rows = stage.axes;
  std::erase_if(rows, [&](const Expr& axis) { return product->weights.dependsOn(axis); });
  const Extent rowCount = sizes(rows).product();
  const bool mayWait = rowCount.min() <= kMostWaitingRows;
  // A filter's weights are few beside its products, and its rows are better left to the loops that know about images.
  const auto isFilter = [](const Expr& load) { return load.tensor().rank() > kMostMatrixRank; };
  const bool slides = points(axesUsed(data, joined(stage.axes, sum.axes))) > largestSource(data);
  const bool convolves =
      slides || (sum.blockAxes.empty() && std::ranges::any_of(te::collect(weights, Op::Load), isFilter) &&
                 std::ranges::any_of(te::collect(data, Op::Load), isFilter));
  if (convolves && rowCount.max() > kMostWaitingRows) return std::nullopt;
  // The scales and zero points of blocks are narrow even if their words are not.
  const bool hasBlocks = !sum.blockAxes.empty();
  const bool cameNarrow = hasBlocks || findNarrowForm(machine, weights, column, sum.axes).has_value();
  std::optional<NarrowForm> form =
      cameNarrow || mayWait ? findNarrowForm(machine, exposed(weights), column, sum.axes) : std::nullopt;
  const bool isNarrow = form.has_value();
  // Weights that cannot shrink still come faster in streams. For many rows that takes a copy, which only the words of
  // dot products repay.
  const bool streams = mayWait && comeFromMemory(graph_) && (rowCount.max() <= kMostWaitingRows || sum.step->terms > 1);
  if (!isNarrow && (streams || hasBlocks)) form = wholeForm(weights, sum.axes);
  if (!form) return std::nullopt;

  Plan plan{*product, rows, choosePanelWidth(column.extent(), lanes, form->parts[0].fields), std::nullopt,
            countFewRows(graph_, *form)};
  const bool fitsScratch =
      points(sum.axes) * static_cast<double>(plan.panelWidth) * sizeof(float) <= kMostScratchBytes / 2;
  if (rowCount.min() > plan.fewRows || rowCount.max() <= plan.fewRows || !fitsScratch) {
    std::vector<WideningOption> options;
    for (const Widening widening : {Widening::Ahead, Widening::InRegisters, Widening::PerTask}) {
      // Narrow weights may be all that fits the memory, so they never grow.
      if (widening == Widening::Ahead ? cameNarrow : widening == Widening::PerTask && !fitsScratch) continue;
      options.push_back({widening, wideningCycles(graph_, widening, *form, points(rows), anyOpen(rows))});
    }
    std::ranges::sort(options, {}, &WideningOption::cycles);
    plan.widening = decider.pick("weights", graph_, {&stage, 1}, std::move(options)).widening;
    if (plan.widening == Widening::Ahead) return std::nullopt;
  }
  if (!isNarrow) return plan;
  graph_.remark(
      stage, "plan",
      fmt::format("the weights take {:.3g} bits each in memory, and are {}", 8 * form->bytes() / sum.step->terms,
                  plan.widening ? wideningText(*plan.widening) : "widened as the number of rows suggests"));
  return plan;
}

Expr NarrowWeights::exposedLoad(const Expr& load) {
  constexpr int64_t kLeastElements = 1024;
  constexpr int64_t kMostLevels = 16;
  const te::Tensor& tensor = graph_.storage(load.tensor());
  if (graph_[tensor].role != Role::Constant || typicalCount(tensor) < kLeastElements) return load;
  if (isInteger(load.dtype())) {
    const auto [entry, isNew] = ranges_.try_emplace(tensor.id());
    if (isNew) entry->second = tightBounds(graph_, tensor(Exprs(tensor.rank(), 0)));
    const te::Interval range = entry->second;
    const bool isNarrower =
        range.within(INT16_MIN, INT16_MAX) && (range.max - range.min < kMostLevels || byteSize(load.dtype()) > 1);
    return isNarrower ? te::clamp(load, range.min, range.max) : load;
  }
  const auto [half, isNew] = halfTypes_.try_emplace(tensor.id());
  if (isNew) half->second = exactHalfType(graph_[tensor].data);
  return half->second ? te::cast(load.dtype(), te::cast(*half->second, load)) : load;
}

Expr NarrowWeights::exposed(const Expr& operand) {
  constexpr int64_t kMostEntries = 256;
  return te::transform(operand, [&](const Expr& e) {
    if (e.op() == Op::Load) return exposedLoad(e);
    // A scale that is a literal would keep layers of one shape from sharing their kernel.
    if (e.op() == Op::Mul && e.dtype() == DType::F32 && e.arg(1).op() == Op::Const)
      return e.arg(0) * graph_.addConstant("scale", Tensor::scalar(DType::F32, e.arg(1).real()))({});
    // A table of narrow values is widened itself, since a look-up in registers is fastest on whole lanes.
    if (e.op() != Op::Cast || byteSize(e.dtype()) != 4 || e.arg(0).op() != Op::Load) return e;
    const Expr& entry = e.arg(0);
    const te::Tensor& table = entry.tensor();
    if (graph_[table].role != Role::Constant || typicalCount(table) > kMostEntries ||
        std::ranges::none_of(entry.args(), &Expr::hasLoad)) {
      return e;
    }
    const Exprs axes = te::axes("i", table.extents());
    return graph_.addTable(table.name(), graph_.valueOf(axes, te::cast(e.dtype(), table(axes)), {}))(entry.args());
  });
}

ChosenKernel NarrowWeights::build(Kernel kernel, const Plan& plan, Widening widening,
                                  const ChooseAlgorithm& chooseAlgorithm) {
  const Expr& column = plan.product.column;
  Exprs others = axesUsed(plan.product.weights, kernel.stages[0].axes);
  std::erase_if(others, [&](const Expr& axis) { return axis.same(column); });
  if (widening == Widening::PerTask) chooseAlgorithm(kernel, plan.panelWidth);
  Stage& stage = kernel.stages.back();
  if (stage.algorithm.empty()) {
    const int64_t panels = static_cast<int64_t>(points(others)) * ceilDiv(column.extent(), plan.panelWidth);
    divideRows(graph_.target, kernel, plan.product, plan.rows, panels,
               !plan.widening && widening == Widening::InRegisters);
  }
  Exprs constants;
  for (const Reduction& sum : reductionsOf(graph_, stage))
    constants = joined(joined(constants, sum.operands), sum.blockOperands);
  std::erase_if(constants, [&](const Expr& operand) { return !graph_.isKnown(operand); });
  Exprs narrow;
  for (const Expr& operand : constants) narrow.push_back(exposed(operand));
  stage.substitute(constants, narrow);
  divideColumns(kernel, column, others, plan.panelWidth);
  KernelChoice choice = KernelChoice::of(kernel, widening);
  return {std::move(kernel), std::move(choice)};
}

std::vector<ChosenKernel> NarrowWeights::kernelsFor(const Kernel& kernel, const ChooseAlgorithm& chooseAlgorithm) {
  const Plan& plan = plans_.at(kernel.stages[0].stores[0].target);
  if (plan.widening) return {build(kernel, plan, *plan.widening, chooseAlgorithm)};
  std::vector<ChosenKernel> both{build(kernel, plan, Widening::InRegisters, chooseAlgorithm),
                                 build(kernel, plan, Widening::PerTask, chooseAlgorithm)};
  const Extent areMany = minimum(floorDiv(sizes(plan.rows).product(), plan.fewRows + 1), 1);
  runOnlyIf(both[0].kernel, "if_few_rows", 1 - areMany);
  runOnlyIf(both[1].kernel, "if_many_rows", areMany);
  return both;
}

}  // namespace irc::schedule
