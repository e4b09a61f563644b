#include "Packing.h"

#include <algorithm>

#include "Blocks.h"
#include "Tiles.h"
#include "schedule/cost/Core.h"
#include "schedule/cost/Memory.h"
#include "schedule/cost/Threads.h"
#include "stage/Axes.h"
#include "stage/Contractions.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;

/// A task packs some panels of the operand for one batch, and takes a block of rows through them.
struct PackedBlocking {
  Blocking rows;
  int64_t panels;
  double cycles;

  std::string text() const { return fmt::format("{} panels, {}", panels, rows.text()); }
};

/// A stage with an operand to pack.
struct PackedProduct {
  /// The axes of the operand that the tile does not span, then those on which it does not depend.
  Exprs outer;
  size_t batchAxes;
  int64_t panels;
  /// Of one panel, and of one row of the other operand.
  double panelBytes;
  double rowBytes;
  /// Of the tiles, for one row and one panel.
  double tileCycles;

  double cycles(const Machine& machine, const Shape& block, double panelsPacked, double panelsEach) const {
    // To load, rearrange and store a value. Wider blocks read the operand in longer runs.
    constexpr double kPackingOperations = 12;
    constexpr double kShortRunOperations = 12;
    // In rows' worth of arithmetic, for loading a panel and for the last, partial tile.
    constexpr double kStartingRows = 2;
    if (std::any_of(block.begin(), block.begin() + static_cast<ptrdiff_t>(batchAxes), [](int64_t n) { return n > 1; }))
      return INFINITY;
    const auto rows = static_cast<double>(elementCount(block));
    const double packing =
        vectorCycles(machine, panelBytes / 4 * (kPackingOperations + kShortRunOperations / panelsEach));
    const double bytes = rows * rowBytes;
    const double streaming = bytes > rowBlockBytes(machine) ? bytes / farBytesPerCycle(machine, bytes) / panelsEach : 0;
    return panelsPacked * (packing + (rows + kStartingRows) * tileCycles + streaming);
  }
};

std::vector<PackedBlocking> searchPackedBlocks(const Machine& machine, const PackedProduct& product) {
  std::vector<PackedBlocking> best;
  for (int64_t parts = 1, last = 0; parts <= product.panels; ++parts) {
    const int64_t panels = ceilDiv(product.panels, parts);
    if (std::exchange(last, panels) == panels) continue;
    if (panels > 1 && static_cast<double>(panels) * product.panelBytes > l2Room(machine) / 2) continue;
    const auto cycles = [&](const Shape& block, double share) {
      return product.cycles(machine, block, share * static_cast<double>(parts * panels), static_cast<double>(panels));
    };
    const std::vector<Blocking> rows = searchBlocks(machine, {typicalShape(product.outer), cycles, parts});
    for (size_t i = 0; i < std::min<size_t>(rows.size(), 2); ++i) keepIfGood(best, {rows[i], panels, rows[i].cycles});
  }
  return best;
}

}  // namespace

void blockForPacking(Graph& graph, Kernel& kernel, Decider& decider) {
  Stage stage = kernel.stages[0];
  if (kernel.stages.size() > 1 || stage.external || stage.isRigid() || graph.isKnown(stage)) return;
  const auto sums = reductionsOf(graph, stage);
  if (sums.empty() || sums[0].operands.size() < 2) return;
  flattenStage(graph, stage);
  const Tiling tiling = searchTiles(graph, stage, {{}, graph.target.threads, kMostRows})[0];
  const auto operand = std::ranges::find_if_not(tiling.packed, [&](const Expr& e) { return graph.isKnown(e); });
  if (operand == tiling.packed.end()) return;

  Exprs batches;
  Exprs rows;
  for (const Expr& axis : stage.axes) {
    if (!operand->dependsOn(axis)) rows.push_back(axis);
    if (operand->dependsOn(axis) && tiling.count(axis) == 1) batches.push_back(axis);
  }
  const Expr across = tiling.columnAxis();
  const bool hasColumns = across.defined() && operand->dependsOn(across);
  const int64_t width = hasColumns ? tiling.count(across) : 1;
  const int64_t panels = hasColumns ? ceilDiv(typicalSteps(across), width) : 1;
  const double bytes = points(operand->freeAxes()) * byteSize(operand->dtype());
  const Exprs outer = joined(batches, rows);
  const PackedProduct product{outer,
                              batches.size(),
                              panels,
                              bytes / points(batches) / static_cast<double>(panels),
                              bytes / points(axesUsed(*operand, stage.axes)),
                              tiling.cycles / points(outer) / static_cast<double>(panels)};
  const PackedBlocking chosen = decider.pick("packing", graph, {&stage, 1}, searchPackedBlocks(graph.target, product));

  kernel.isBlocked = true;
  const Shape block = chosen.rows.blockOf(typicalShape(outer));
  for (size_t d = 0; d < block.size(); ++d) divideIntoBlocks(kernel, stage, outer[d], block[d]);
  if (hasColumns) divideIntoBlocks(kernel, stage, across, chosen.panels * width, width);
  kernel.stages[0] = std::move(stage);
}

}  // namespace irc::schedule
