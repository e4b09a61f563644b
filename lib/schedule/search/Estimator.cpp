#include "Estimator.h"

#include <algorithm>

#include "Tiles.h"
#include "schedule/cost/Core.h"
#include "schedule/cost/Memory.h"
#include "schedule/cost/Threads.h"
#include "stage/Accesses.h"
#include "stage/Contractions.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;

/// What a pass over the weights takes beyond its products, in rows' worth of those.
constexpr double kLoadingWeights = 3;

double rowCount(const Shape& rows) { return static_cast<double>(elementCount(rows)); }

/// The best tile of one matrix product, from a stage that stands for it in a graph of its own.
Tiling tileProduct(const Machine& machine, const Workload& work) {
  const DotStep& step = dotStep(work.step);
  const bool takesWords = step.terms > step.axisSteps();
  const Expr row = te::axis("row", elementCount(work.rows));
  const Expr column = te::axis("column", work.columns);
  const Expr term = te::axis("term", takesWords ? ceilDiv(work.terms, step.terms) : work.terms);
  Graph graph;
  graph.target = machine;
  const auto tensor = [&](DType dtype, const Exprs& axes, Role role) {
    return graph.add("operand", dtype, sizes(axes), {.role = role})(axes);
  };
  const DType dtype = takesWords ? DType::I32 : step.operand;
  const Expr data = tensor(dtype, {row, term}, Role::Temporary);
  const Expr weights = tensor(dtype, {term, column}, work.weightBytes > 0 ? Role::Prepared : Role::Temporary);
  const Expr sum =
      step.axisSteps() > 1 ? sumInSteps(step, machine, data * weights, term, column, te::integer(DType::Bool, 0))
      : takesWords ? te::sum({term}, intrinsic(step.intrinsic, step.sum, {te::integer(step.sum, 0), data, weights}))
                   : te::sum({term}, data * weights);
  const Stage stage{{row, column}, {{tensor(step.sum, {row, column}, Role::Temporary), sum}}, {}};
  return searchTiles(graph, stage, {.mostRows = kMostRows})[0];
}

}  // namespace

double Estimator::productCycles(const Workload& work) {
  // The tile search counts a step as one instruction, since a second one slows all tiles alike.
  constexpr double kSecondInstruction = 1.26;
  const DotStep& step = dotStep(work.step);
  const auto [entry, isNew] =
      tiled_.try_emplace({elementCount(work.rows), work.terms, work.columns, work.step, work.weightBytes > 0});
  if (isNew) entry->second = tileProduct(graph_.target, work).cycles / rowCount(work.rows);
  const double cycles = work.products * entry->second * (step.isOneInstruction(graph_.target) ? 1 : kSecondInstruction);
  if (step.leastShare == 0) return cycles;
  Workload plain = work;
  plain.step = Intrinsic::MulAdd;
  return std::max(cycles, step.leastShare * productCycles(plain));
}

double Estimator::withWeights(const Workload& work, double cycles) const {
  const Machine& machine = graph_.target;
  const double traffic =
      work.weightBytes / machine.threads / weightBytesPerCycle(machine, static_cast<double>(graph_.constantBytes));
  return overlapped(cycles, traffic);
}

double Estimator::apart(const Workload& work) {
  const Machine& machine = graph_.target;
  const double rows = rowCount(work.rows) / machine.threads;
  const double around = rows * work.rowCycles + roundTripCycles(machine, rows * work.rowBytes);
  // A stage before the products and one after them.
  const int launches = work.rowBytes > 0 ? 3 : 1;
  return withWeights(work, (rows + kLoadingWeights / machine.threads) * productCycles(work)) + around +
         work.layoutCycles + launches * launchCycles(machine, machine.threads > 1);
}

double Estimator::blockCycles(const Workload& work, double perRow, double rows, double share) const {
  constexpr double kSpillPenalty = 1.03;
  const Machine& machine = graph_.target;
  const double bytes = rows * work.rowBytes;
  if (bytes > rowBlockBytes(machine)) return INFINITY;
  return rows * work.rowCycles +
         (rows + kLoadingWeights) * perRow * share * (bytes > l2Room(machine) ? kSpillPenalty : 1);
}

std::vector<Blocking> Estimator::inBlocks(const Workload& work, int64_t parts, double fewestRows) {
  if (rowCount(work.rows) < fewestRows) return {};
  const double perRow = productCycles(work);
  const auto cycles = [&](const Shape& block, double share) {
    return rowCount(block) < fewestRows ? INFINITY : blockCycles(work, perRow, rowCount(block), share);
  };
  std::vector<Blocking> blockings = searchBlocks(graph_.target, {work.rows, cycles, parts});
  const double products = rowCount(work.rows) * perRow / graph_.target.threads;
  for (Blocking& each : blockings) each.cycles += withWeights(work, products) - products + work.layoutCycles;
  return blockings;
}

double Estimator::inOneTask(const Workload& work) {
  return blockCycles(work, productCycles(work), rowCount(work.rows), 1);
}

double Estimator::best(const Workload& work) {
  const std::vector<Blocking> blockings = work.rowBytes > 0 ? inBlocks(work) : std::vector<Blocking>();
  return blockings.empty() ? apart(work) : std::min(apart(work), blockings[0].cycles);
}

double Estimator::layoutCycles(const Expr& access, const Expr& axis) const {
  // To load, transpose and store a value.
  constexpr double kOperations = 6;
  const te::Tensor& tensor = access.tensor();
  const TensorInfo& info = graph_[tensor];
  const bool isContiguous =
      info.pinned ? strideAlong(access, axis) == 1 : info.innermost < 0 || access.arg(info.innermost).dependsOn(axis);
  if (isContiguous) return 0;
  const Machine& machine = graph_.target;
  const double elements = static_cast<double>(typicalCount(tensor)) / machine.threads;
  return vectorCycles(machine, elements * kOperations) + roundTripCycles(machine, elements * byteSize(tensor.dtype()));
}

}  // namespace irc::schedule
