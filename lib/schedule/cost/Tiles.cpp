#include "Tiles.h"

#include <algorithm>
#include <array>

#include "Memory.h"
#include "Threads.h"

namespace irc::schedule {
namespace {

using te::Expr;

constexpr double kTileOverhead = 6;
/// Each size of tile is more code to compile, which matters most where it seldom runs.
constexpr double kVersionPenalty = 0.002;
constexpr double kFallbackVersionPenalty = 1;

/// What one step of a tile's reduction issues.
struct Step {
  double operations;
  double loads;
  double vectors;
  double broadcasts;
};

double stepCycles(const Machine& machine, const TileSum& sum, int ways, const Step& step) {
  // A short chain overlaps with that of the next tile, and a long one that only just keeps the units busy stalls.
  constexpr double kLongChain = 32;
  const double latency = machine.fmaLatency * (sum.steps >= kLongChain ? 1.1 : 0.5) * std::min(sum.operations, 1.0);
  double cycles = std::max({latency, step.operations / machine.fmaPorts, step.loads / machine.loadPorts});
  if (sum.steps / ways * step.vectors * machine.vectorBytes > l1Room(machine)) {
    // L2 reaches only this share of its bandwidth, and starts to slow the arithmetic at the lower one.
    constexpr double kReachedShare = 0.83;
    constexpr double kFreeShare = 0.36;
    const double fromL2 = step.vectors * machine.vectorBytes / machine.l2BytesPerCycle;
    cycles += std::max(fromL2 - kFreeShare * cycles, 0.0) / 2;
    cycles = std::max(cycles, fromL2 / kReachedShare);
  }
  // Even a load that has a free unit takes a little from the arithmetic.
  constexpr double kVectorDrag = 0.13;
  constexpr double kBroadcastDrag = 0.055;
  return cycles + kVectorDrag * step.vectors + kBroadcastDrag * step.broadcasts;
}

/// For the reductions of one tile of `a` by `b` accumulators; infinite if they do not fit the registers.
double tileCycles(const Machine& machine, const std::vector<TileSum>& sums, const Unrolled& a, const Unrolled& b,
                  int ways) {
  double cycles = kTileOverhead;
  for (const TileSum& sum : sums) {
    const int accumulators = a.count * b.count * ways;
    double loads = 0;
    double vectorLoads = 0;
    double broadcasts = 0;
    double operations = sum.operations * accumulators;
    int heldForA = 0;
    int heldForB = 0;
    for (const TileOperand& operand : sum.operands) {
      const bool alongA = a.axis.defined() && operand.expr.dependsOn(a.axis);
      const bool alongB = b.axis.defined() && operand.expr.dependsOn(b.axis);
      const int copies = (alongA ? a.count : 1) * (alongB ? b.count : 1) * ways;
      double distinct = copies;
      if (const auto slide = alongB ? operand.slides.find(b.axis) : operand.slides.end();
          slide != operand.slides.end()) {
        const auto [step, window, unrolled] = slide->second;
        if (unrolled * accumulators <= kMostUnrolledTerms) {
          distinct *= (step * (b.count - 1) + window) / (window * b.count);
          // Each element that is loaded meets the weights of every position of the window.
          heldForA += (static_cast<int>(window) - 1) * a.count;
        }
      }
      const double strips = b.count / (b.axis.defined() && !alongB ? points(b.axis) : 1);
      if (operand.isStrip) cycles += sum.steps * strips * Machine::kCacheLineBytes / machine.l3BytesPerCycle;
      loads += operand.loads * distinct;
      operations += operand.operations * distinct;
      (operand.isVector ? vectorLoads : broadcasts) += distinct;
      heldForA += !alongB && b.count > 1 ? (alongA ? a.count : 1) : 0;
      heldForB += !alongA && a.count > 1 ? 1 : 0;
    }
    int held = heldForA + std::max(heldForB - 1, 0);
    if (sum.step != nullptr && sum.step->operandRegisters != nullptr) held = sum.step->operandRegisters(a.count);
    const int registers = accumulators * (accumulators > 1 ? sum.inLoop : 1) + held + sum.spareRegisters;
    if (registers > machine.vectorRegisters) return INFINITY;
    cycles += sum.steps / ways * stepCycles(machine, sum, ways, {operations, loads, vectorLoads, broadcasts});
  }
  return cycles;
}

/// The tiles of `count` steps that cover `extent`, as (how many, of what size).
std::array<std::pair<double, int>, 2> cover(int64_t extent, int count, bool balanced) {
  const int64_t tiles = ceilDiv(extent, count);
  const int size = static_cast<int>(balanced ? ceilDiv(extent, tiles) : count);
  const int64_t whole = balanced ? extent - tiles * (size - 1) : extent / size;
  return {{{static_cast<double>(whole), size},
           {static_cast<double>(tiles - whole), balanced ? size - 1 : static_cast<int>(extent % size)}}};
}

}  // namespace

double tiledCycles(const Machine& machine, const Stage& stage, const Setting& setting, const std::vector<TileSum>& sums,
                   const Unrolled& a, int lanes, const Unrolled& b, double perResult, int ways) {
  const int64_t extentA = a.axis.defined() ? typicalSteps(a.axis) : 1;
  const int64_t extentB = b.axis.defined() ? typicalSteps(b.axis) : 1;
  const double repeats = points(stage.axes) / static_cast<double>(extentA * extentB);
  double cycles = 0;
  double tiles = 0;
  int versions = 0;
  for (const auto& [timesA, sizeA] : cover(ceilDiv(extentA, lanes), a.count, lanes == 1)) {
    for (const auto& [timesB, sizeB] : cover(extentB, b.count, true)) {
      const double times = timesA * timesB * repeats;
      if (times == 0) continue;
      cycles += times * (tileCycles(machine, sums, {a.axis, sizeA}, {b.axis, sizeB}, ways) + perResult * sizeA * sizeB);
      tiles += times;
      ++versions;
    }
  }
  double imbalance = turns(tiles, setting.threads) * setting.threads / tiles;
  if (const Expr& split = setting.splitAxis; split.defined()) {
    // The first thread gets the larger tiles.
    const int64_t count = ceilDiv(typicalSteps(split), b.axis.defined() && b.axis.same(split) ? b.count : 1);
    const int64_t first = ceilDiv(count, setting.threads) * ceilDiv(typicalSteps(split), count);
    imbalance = static_cast<double>(first * setting.threads) / points(split);
  }
  if (!threadsPay(machine, cycles)) imbalance = 1;
  return cycles * imbalance * (1 + (stage.isFallback() ? kFallbackVersionPenalty : kVersionPenalty) * versions);
}

}  // namespace irc::schedule
