#include <algorithm>
#include <tuple>
#include <utility>

#include "Tiling.h"
#include "irc/plan/Axes.h"
#include "irc/schedule/Automatic.h"

namespace irc::schedule {
namespace {

using plan::ceilDiv;
using plan::points;
using te::Expr;

/// With fewer rows to a task, packing its operand again would show.
constexpr double kFewestRows = 192;
/// Wider blocks read the operand in longer runs.
constexpr int64_t kMostPanels = 4;

/// Of the sizes from `step` to `most` times that, the one that leaves a thread the least work; the largest of equals.
int64_t evenSize(int64_t extent, int64_t step, int64_t most, double otherTasks, int threads) {
  int64_t best = extent;
  double least = INFINITY;
  for (int64_t count = 1; count <= std::max<int64_t>(most, 1); ++count) {
    const int64_t size = std::min(step * count, extent);
    const double work =
        std::ceil(otherTasks * static_cast<double>(ceilDiv(extent, size)) / threads) * static_cast<double>(size);
    if (work <= least) std::tie(best, least) = std::pair(size, work);
  }
  return best;
}

}  // namespace

void blockForPacking(plan::Graph& graph, plan::Kernel& kernel) {
  plan::Stage& stage = kernel.stages[0];
  if (kernel.stages.size() > 1 || stage.isRigid() || graph.isKnown(stage)) return;
  const auto sums = plan::reductionsOf(graph, stage);
  const auto isKnown = [&](const Expr& operand) { return graph.isKnown(operand); };
  if (sums.empty() || sums[0].operands.size() < 2) return;
  plan::flattenStage(graph, stage);
  const Tiling tiling = chooseTiling(graph, stage, {{}, graph.target.threads, kMostRows});
  const auto operand = std::find_if_not(tiling.packed.begin(), tiling.packed.end(), isKnown);
  if (operand == tiling.packed.end()) return;

  const auto block = [&](const Expr& axis, int64_t size) { plan::divideIntoBlocks(kernel, stage, axis, size); };
  // Even one task needs an axis, which tells the schedule that this kernel packs for itself.
  kernel.axes = {te::axis("block", 1)};
  const int threads = tiling.cycles >= kParallelCycles ? graph.target.threads : 1;
  const auto cache = static_cast<double>(graph.target.l2Bytes);
  const double depth =
      points(operand->freeAxes()) / points(plan::axesUsed(*operand, stage.axes)) * byteSize(operand->dtype());
  te::Exprs rows;
  for (const Expr& axis : te::Exprs(stage.axes)) {
    if (!operand->dependsOn(axis)) {
      rows.push_back(axis);
    } else if (tiling.count(axis) == 1) {
      block(axis, 1);
    }
  }
  const Expr across = tiling.columnAxis();
  // A small operand is packed whole by each task, if the rows and batches alone can keep the threads busy.
  const bool isSmall = depth * points(plan::axesUsed(*operand, stage.axes)) <= cache / 4;
  const bool hasOtherTasks = points(kernel.axes) * std::max(points(rows) / kFewestRows, 1.0) >= 2 * threads;
  const bool hasColumns = across.defined() && operand->dependsOn(across) && !(isSmall && hasOtherTasks);
  const int64_t width = hasColumns ? tiling.count(across) : 1;
  const double panels = points(kernel.axes) * static_cast<double>(hasColumns ? ceilDiv(across.extent(), width) : 1);

  // Rows are cut so that a block of them stays near the core, and so that few panels still make enough tasks.
  double blocks =
      std::max(points(rows) * depth / (2 * cache), panels >= 2 * threads || threads == 1 ? 1 : 2.0 * threads / panels);
  blocks = std::min(blocks, std::max(points(rows) / kFewestRows, threads / panels));
  for (auto axis = rows.begin(); axis != rows.end() && blocks > 1; ++axis) {
    const auto size =
        std::max<int64_t>(1, static_cast<int64_t>(std::ceil(static_cast<double>(axis->extent()) / std::ceil(blocks))));
    blocks /= static_cast<double>(ceilDiv(axis->extent(), size));
    block(*axis, size);
  }
  if (!hasColumns) return;
  const auto most = std::min(kMostPanels, static_cast<int64_t>(cache / 2 / depth) / width);
  block(across, evenSize(across.extent(), width, most, points(kernel.axes), threads));
}

}  // namespace irc::schedule
