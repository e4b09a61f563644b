#include "Blocks.h"

#include <algorithm>
#include <set>

#include "schedule/Decider.h"
#include "schedule/cost/Threads.h"

namespace irc::schedule {
namespace {

/// For each number of blocks, the smallest size that gives it, and that size in whole pairs of wide vectors.
std::set<int64_t, std::greater<>> sizesFor(int64_t extent) {
  constexpr int64_t kWholeVectors = 32;
  constexpr int64_t kEverySize = 64;
  std::set<int64_t, std::greater<>> sizes;
  for (int64_t size = extent; size >= 1;) {
    sizes.insert({size, std::min(te::roundUp(size, kWholeVectors), extent)});
    // Among very many blocks, a few more or fewer make no difference.
    const int64_t smaller = size - 1 - (extent / size > kEverySize ? size / kEverySize : 0);
    size = smaller < 1 ? 0 : ceilDiv(extent, ceilDiv(extent, smaller));
  }
  return sizes;
}

double launchOf(const Machine& machine, const BlockSpace& space, const Shape& block, double blocks) {
  // Of a task: few large ones leave no slack for a thread that starts late.
  constexpr double kLateShare = 0.05;
  // A block that stays with one thread is found in its cache by the next kernel.
  constexpr double kSharedBlockPenalty = 1.015;
  const auto parts = static_cast<double>(space.parts);
  const bool isShared = blocks * parts > 1;
  double least = INFINITY;
  for (int sharers = 1; sharers <= std::min<int64_t>(machine.threads, space.parts); ++sharers) {
    const double tasksEach = std::ceil(parts / sharers);
    const double late = isShared && machine.threads > 1 ? kLateShare / tasksEach : 0;
    least = std::min(least, (turns(blocks * sharers, machine.threads) + late) * space.cycles(block, tasksEach / parts) *
                                (sharers > 1 ? kSharedBlockPenalty : 1));
  }
  return least + launchCycles(machine, isShared);
}

}  // namespace

Shape Blocking::blockOf(Shape shape) const {
  for (size_t d = 0; d <= axis && d < shape.size(); ++d) shape[d] = d < axis ? 1 : size;
  return shape;
}

std::string Blocking::text() const { return fmt::format("{} steps of axis {}", size, axis); }

std::vector<Blocking> searchBlocks(const Machine& machine, const BlockSpace& space) {
  std::vector<Blocking> all;
  const auto consider = [&](Blocking blocking, double blocks) {
    blocking.cycles = launchOf(machine, space, blocking.blockOf(space.shape), blocks);
    if (std::isfinite(blocking.cycles)) all.push_back(blocking);
  };
  if (space.shape.empty()) consider({}, 1);
  double outer = 1;
  for (size_t axis = 0; axis < space.shape.size(); outer *= static_cast<double>(space.shape[axis++])) {
    const int64_t extent = space.shape[axis];
    for (const int64_t size : sizesFor(extent)) {
      if (size < extent || axis == 0) consider({axis, size}, outer * static_cast<double>(ceilDiv(extent, size)));
    }
  }
  std::ranges::stable_sort(all, {}, &Blocking::cycles);
  // Blocks of nearly one size run alike, so they are no alternatives to each other.
  constexpr double kDistinctRatio = 1.7;
  std::vector<Blocking> best;
  for (const Blocking& each : all) {
    const auto isAlike = [&](const Blocking& kept) {
      const double ratio = static_cast<double>(elementCount(each.blockOf(space.shape))) /
                           static_cast<double>(elementCount(kept.blockOf(space.shape)));
      return std::max(ratio, 1 / ratio) < kDistinctRatio;
    };
    if (best.size() < kMostOptions && std::ranges::none_of(best, isAlike)) best.push_back(each);
  }
  return best;
}

}  // namespace irc::schedule
