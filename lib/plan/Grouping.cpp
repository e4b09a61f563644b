#include "Grouping.h"

#include <algorithm>

#include "Steps.h"
#include "irc/te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;

constexpr double kTaskCycles = 20;
/// What a kernel costs that the caller runs alone.
constexpr double kCallCycles = kLaunchCycles / 4;

/// Bytes a cycle, for data that fits each cache.
struct Bandwidths {
  double first;
  double second;
  double third;

  double cycles(double bytes, const Target& target) const {
    const auto fits = [&](int64_t cache) { return bytes <= static_cast<double>(cache) / 2; };
    return bytes / (fits(target.l1Bytes) ? first : fits(target.l2Bytes) ? second : third);
  }
};
/// Of a tensor between two kernels, part of which may cross between the cores.
constexpr Bandwidths kBetweenKernels{64, 12, 4};
/// Of what the next stage of a task reads while it is fresh.
constexpr Bandwidths kWithinTask{128, 64, 5};

double shareOf(const Member& member, const Shape& block) {
  return static_cast<double>(elementCount(block)) / points(member.shared);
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
  for (const Stage& stage : stages) estimates_.push_back(estimate(stage));
}

GroupingCosts::Estimate GroupingCosts::estimate(const Stage& stage) const {
  constexpr double kMultiplyAddsPerCycle = 2;
  constexpr double kOperationsPerCycle = 3;
  constexpr double kEpilogueSteps = 8;
  const auto lanes = static_cast<double>(graph_.target.lanes(DType::F32));
  if (stage.isFallback()) return {.axes = stage.axes};
  const std::vector<Reduction> sums = reductionsOf(graph_, stage);
  if (const auto contraction = sums.empty() ? std::nullopt : asContraction(graph_, stage, sums[0])) {
    const double cycles = points(stage.axes) * (points(sums[0].axes) + kEpilogueSteps) / lanes / kMultiplyAddsPerCycle;
    return {cycles, sums[0].operands, {contraction->column}, stage.axes};
  }
  Estimate result{work(stage) / lanes / kOperationsPerCycle, {}, {}, stage.axes};
  const Exprs accesses = te::collect(stage.expressions(), te::Op::Load);
  const auto largest = std::max_element(accesses.begin(), accesses.end(), [](const Expr& a, const Expr& b) {
    return elementCount(a.tensor().shape()) < elementCount(b.tensor().shape());
  });
  for (const Expr& axis : stage.axes) {
    if (offsetOf(*largest).stride(axis) == 1) result.contiguous.push_back(axis);
  }
  return result;
}

double GroupingCosts::cyclesAlone(size_t position) const {
  const double cycles = estimates_[position].cycles;
  return std::min(cycles, cycles / graph_.target.threads + kLaunchCycles) + kCallCycles;
}

double GroupingCosts::trafficCycles(const te::Tensor& tensor) const {
  return kBetweenKernels.cycles(static_cast<double>(byteCount(tensor)) / graph_.target.threads, graph_.target);
}

double GroupingCosts::spillCycles(const te::Tensor& tensor) const {
  const int64_t spilled = std::max<int64_t>(byteCount(tensor) / graph_.target.threads - graph_.target.l2Bytes, 0);
  return static_cast<double>(spilled) / kBetweenKernels.third;
}

Blocking GroupingCosts::chooseBlocking(const Grouping& kernel) const {
  // Few tasks leave no slack for a thread that starts late.
  constexpr double kLateTurns = 0.05;
  const auto nextSize = [](int64_t size) { return size > 256 ? std::max<int64_t>(size / 128 * 64, 256) : size - 1; };
  const int threads = graph_.target.threads;
  const Shape shape = extents(kernel.members[0].shared);
  // With no shared axis the kernel is one task.
  Blocking best{0, 1, shape.empty() ? blockCycles(kernel, {}) + kCallCycles : INFINITY};
  Shape block = shape;
  int64_t outer = 1;
  for (size_t axis = 0; axis < shape.size(); outer *= shape[axis++]) {
    for (int64_t size = shape[axis]; size >= 1; size = nextSize(size)) {
      block[axis] = size;
      const int64_t tasks = outer * ceilDiv(shape[axis], size);
      const double turns = static_cast<double>(ceilDiv(tasks, threads)) + (tasks > 1 && threads > 1 ? kLateTurns : 0);
      const double cycles = turns * blockCycles(kernel, block) + kCallCycles + (tasks > 1 ? kLaunchCycles : 0);
      if (cycles < best.cycles) best = {axis, size, cycles};
    }
  }
  return best;
}

double GroupingCosts::blockCycles(const Grouping& kernel, const Shape& block) const {
  double scratch = kernel.rereadBytes * shareOf(kernel.members[0], block);
  for (const Link& link : kernel.links) {
    const Member& writer = kernel.members[link.writer];
    if (estimates_[writer.position].cycles == 0) continue;  // What a fallback writes seldom reaches the cache.
    scratch += static_cast<double>(byteCount(link.tensor)) * shareOf(writer, kernel.blockOf(writer, block));
  }
  double cycles = kWithinTask.cycles(scratch, graph_.target);
  double reloaded = 0;
  for (const Member& member : kernel.members) cycles += memberCycles(member, kernel.blockOf(member, block), reloaded);
  // Weights stream from the third cache behind the arithmetic, but not from memory.
  constexpr double kFromCache = 48;
  constexpr double kFromMemory = 4;
  constexpr double kThirdCacheRatio = 16;
  const auto l2 = static_cast<double>(graph_.target.l2Bytes);
  return cycles + (reloaded > kUsableCacheShare * l2
                       ? reloaded / (reloaded > kThirdCacheRatio * l2 ? kFromMemory : kFromCache)
                       : 0);
}

double GroupingCosts::memberCycles(const Member& member, const Shape& block, double& reloaded) const {
  constexpr int64_t kFullWidth = 32;
  constexpr double kFullRows = 8;
  // In rows' worth of arithmetic. A run-time operand may have to be packed again for each block.
  constexpr double kLoadingWeights = 0.6;
  constexpr double kPacking = 3;
  const Estimate& estimate = estimates_[member.position];
  double slowdown = 1;
  for (size_t slot = 0; slot < block.size(); ++slot) {
    const Expr& axis = member.shared[slot];
    if (block[slot] == axis.extent() || !contains(estimate.contiguous, axis)) continue;
    slowdown *= static_cast<double>(ceilDiv(block[slot], kFullWidth) * kFullWidth) / static_cast<double>(block[slot]);
  }
  for (const Expr& operand : estimate.operands) {
    // An operand is loaded again for each block, and shared by the rows of the block that it does not depend on.
    double rows = 1;
    double allRows = 1;
    double bytes = points(operand.freeAxes()) * byteSize(operand.dtype());
    if (operand.op() == te::Op::Load) bytes = std::min(bytes, static_cast<double>(byteCount(operand.tensor())));
    for (size_t slot = 0; slot < block.size(); ++slot) {
      const auto extent = static_cast<double>(member.shared[slot].extent());
      const bool moves = operand.dependsOn(member.shared[slot]);
      (moves ? bytes : rows) *= static_cast<double>(block[slot]) / (moves ? extent : 1);
      allRows *= moves ? 1 : extent;
    }
    if (rows == allRows) continue;
    reloaded += bytes;
    for (const Expr& axis : estimate.axes) {
      if (!contains(member.shared, axis) && !operand.dependsOn(axis)) rows *= static_cast<double>(axis.extent());
    }
    const double overhead = graph_.isKnown(operand) ? kLoadingWeights : kPacking;
    slowdown = std::max(slowdown, rows < kFullRows ? kFullRows / rows : 1 + overhead / rows);
  }
  return estimate.cycles * shareOf(member, block) * slowdown + kTaskCycles;
}

}  // namespace irc::plan
