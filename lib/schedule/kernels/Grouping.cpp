#include "Grouping.h"

#include <algorithm>

#include "schedule/cost/Core.h"
#include "schedule/cost/Memory.h"
#include "schedule/cost/Threads.h"
#include "stage/Accesses.h"
#include "stage/Contractions.h"
#include "stage/Work.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;

constexpr double kTaskCycles = 20;

double shareOf(const Member& member, const Shape& block) {
  return static_cast<double>(elementCount(block)) / points(member.shared);
}

/// How the stage walks the model's inputs and outputs, and what it reduces of temporaries that L2 cannot hold.
std::vector<Walk> findWalks(const Graph& graph, const Stage& stage, bool isContraction) {
  std::vector<Walk> walks;
  for (const Expr& access : te::collect(stage.expressions(), te::Op::Load)) {
    const Role role = graph[access.tensor()].role;
    const Exprs axes = axesUsed(access, stage.axes);
    const bool isGiven = role == Role::Input || role == Role::Output;
    const bool isReduced = role == Role::Temporary && !isContraction && axes.size() < access.freeAxes().size();
    if (!isGiven && !(isReduced && byteCount(access.tensor()) > graph.target.l2Bytes)) continue;
    const double elements = isGiven ? points(axes) : static_cast<double>(typicalCount(access.tensor()));
    const te::Linear offset = offsetOf(access);
    for (const Expr& axis : axes) {
      if (offset.stride(axis) == 1) walks.push_back({access.tensor(), axis, elements});
    }
  }
  return walks;
}

}  // namespace

int64_t Window::sourceSize(int64_t size) const {
  const auto needed = [&](int64_t block) {
    const int64_t start = std::min(block * size, extent - size);
    return std::min(stride * (start + size - 1) + reach.max + 1, sourceExtent) -
           std::max<int64_t>(stride * start + reach.min, 0);
  };
  const int64_t blocks = ceilDiv(extent, size);
  const int64_t most = blocks > 2 ? stride * (size - 1) + reach.max - reach.min + 1 : std::max(needed(0), needed(1));
  return std::clamp<int64_t>(most, 1, sourceExtent);
}

void Grouping::dropShared(size_t slot) {
  const auto at = static_cast<ptrdiff_t>(slot);
  for (Member& member : members) member.shared.erase(member.shared.begin() + at);
  for (Link& link : links) link.dimensions.erase(link.dimensions.begin() + at);
}

Shape Grouping::blockOf(const Member& member, Shape block) const {
  if (window && member.feedsWindow) block.back() = window->sourceSize(block.back());
  return block;
}

GroupingCosts::GroupingCosts(const Graph& graph, const std::vector<Stage>& stages) : graph_(graph) {
  for (const Stage& stage : stages) {
    Estimate& each = estimates_.emplace_back(estimate(stage));
    if (each.cycles > 0) each.walks = findWalks(graph, stage, !each.operands.empty());
  }
}

GroupingCosts::Estimate GroupingCosts::estimate(const Stage& stage) const {
  constexpr double kEpilogueSteps = 8;
  if (stage.external || stage.isFallback()) return {.axes = stage.axes};
  const std::vector<Reduction> sums = reductionsOf(graph_, stage);
  if (const auto contraction = sums.empty() ? std::nullopt : asContraction(graph_, stage, sums[0])) {
    const double cycles = fmaCycles(graph_.target, points(stage.axes) * (points(sums[0].axes) + kEpilogueSteps));
    return {cycles, sums[0].operands, {contraction->column}, stage.axes};
  }
  Estimate result{vectorCycles(graph_.target, work(stage)), {}, {}, stage.axes};
  const Exprs accesses = te::collect(stage.expressions(), te::Op::Load);
  // A transposing copy has two: that of its source, and that of its result.
  const auto size = [](const Expr& access) { return typicalCount(access.tensor()); };
  const int64_t largest = size(std::ranges::max(accesses, {}, size));
  for (const Expr& axis : stage.axes) {
    const auto walks = [&](const Expr& access) {
      return 2 * size(access) > largest && offsetOf(access).stride(axis) == 1;
    };
    if (std::ranges::any_of(accesses, walks)) result.contiguous.push_back(axis);
  }
  return result;
}

double GroupingCosts::cyclesAlone(size_t position) const {
  const double cycles = estimates_[position].cycles;
  const Machine& machine = graph_.target;
  // A fallback's launch is shared, in case there is work for it.
  if (cycles == 0) return launchCycles(machine, machine.threads > 1);
  return std::min(cycles + launchCycles(machine, false), cycles / machine.threads + launchCycles(machine, true));
}

double GroupingCosts::trafficCycles(const te::Tensor& tensor) const {
  return roundTripCycles(graph_.target, static_cast<double>(byteCount(tensor)) / graph_.target.threads);
}

double GroupingCosts::spillCycles(const te::Tensor& tensor) const {
  const int64_t spilled = std::max<int64_t>(byteCount(tensor) / graph_.target.threads - graph_.target.l2Bytes, 0);
  return 2 * static_cast<double>(spilled) / graph_.target.l3BytesPerCycle;
}

std::vector<Blocking> GroupingCosts::blockings(const Grouping& kernel) const {
  const auto cycles = [&](const Shape& block, double) { return blockCycles(kernel, block); };
  return searchBlocks(graph_.target, {typicalShape(kernel.members[0].shared), cycles});
}

double GroupingCosts::blockCycles(const Grouping& kernel, const Shape& block) const {
  const Machine& machine = graph_.target;
  double touched = kernel.rereadBytes * shareOf(kernel.members[0], block);
  double scratch = 0;
  for (const Link& link : kernel.links) {
    const Member& writer = kernel.members[link.writer];
    const double bytes = static_cast<double>(byteCount(link.tensor)) * shareOf(writer, kernel.blockOf(writer, block));
    if (link.isPrivate) scratch += bytes;
    // What a fallback writes seldom reaches the cache.
    if (estimates_[writer.position].cycles > 0) touched += bytes;
  }
  double cycles = scratchCycles(machine, touched);
  Reloads reloads;
  for (const Member& member : kernel.members)
    cycles += memberCycles(kernel, member, kernel.blockOf(member, block), reloads);
  if (scratch + reloads.packedBytes > kMostScratchBytes) return INFINITY;
  if (reloads.bytes <= l2Room(machine)) return cycles;
  // Weights stream from L3 mostly behind the arithmetic, but not from memory.
  constexpr double kExposedShare = 1.0 / 6;
  return cycles + reloads.bytes / farBytesPerCycle(machine, reloads.bytes) *
                      (reloads.bytes <= l3Room(machine) ? kExposedShare : 1);
}

double GroupingCosts::memberCycles(const Grouping& kernel, const Member& member, const Shape& block,
                                   Reloads& reloads) const {
  constexpr int64_t kFullWidth = 32;
  constexpr double kFullRows = 8;
  // In rows' worth of arithmetic. A run-time operand may have to be packed again for each block.
  constexpr double kLoadingWeights = 0.6;
  constexpr double kPacking = 3;
  const Estimate& estimate = estimates_[member.position];
  double slowdown = 1;
  double cutRuns = 0;
  for (size_t slot = 0; slot < block.size(); ++slot) {
    const Expr& axis = member.shared[slot];
    if (block[slot] == typicalSteps(axis)) continue;
    for (const Walk& walk : estimate.walks) {
      const auto isIt = [&](const Link& link) { return link.isPrivate && link.tensor.id() == walk.tensor.id(); };
      if (walk.along.same(axis) && std::ranges::none_of(kernel.links, isIt))
        cutRuns += walk.elements / static_cast<double>(block[slot]);
    }
    if (!contains(estimate.contiguous, axis)) continue;
    slowdown *= static_cast<double>(te::roundUp(block[slot], kFullWidth)) / static_cast<double>(block[slot]);
  }
  for (const Expr& operand : estimate.operands) {
    // An operand is loaded again for each block, and shared by the rows of the block that it does not depend on.
    double rows = 1;
    double allRows = 1;
    double bytes = points(operand.freeAxes()) * byteSize(operand.dtype());
    if (operand.op() == te::Op::Load) bytes = std::min(bytes, static_cast<double>(byteCount(operand.tensor())));
    for (size_t slot = 0; slot < block.size(); ++slot) {
      const auto extent = points(member.shared[slot]);
      if (operand.dependsOn(member.shared[slot])) {
        bytes *= static_cast<double>(block[slot]) / extent;
      } else {
        rows *= static_cast<double>(block[slot]);
        allRows *= extent;
      }
    }
    if (allRows > 1 && !graph_.isKnown(operand)) reloads.packedBytes += bytes;
    if (rows == allRows) continue;
    reloads.bytes += bytes;
    for (const Expr& axis : estimate.axes) {
      if (!contains(member.shared, axis) && !operand.dependsOn(axis)) rows *= points(axis);
    }
    const double overhead = graph_.isKnown(operand) ? kLoadingWeights : kPacking;
    slowdown = std::max(slowdown, rows < kFullRows ? kFullRows / rows : 1 + overhead / rows);
  }
  // Each run that a block cuts out of a row starts with a cache line that was not prefetched.
  const double misses = cutRuns * Machine::kCacheLineBytes / graph_.target.l3BytesPerCycle;
  return (estimate.cycles * slowdown + misses) * shareOf(member, block) + kTaskCycles;
}

}  // namespace irc::schedule
