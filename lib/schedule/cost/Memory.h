#pragma once

#include <algorithm>
#include <numeric>

#include "irc/target/Machine.h"

/// What fits each cache, and what it costs to move the rest.
namespace irc::schedule {

/// What one thread's blocks may take. A kernel that would need more is not formed.
inline constexpr double kMostScratchBytes = 8 << 20;

/// The bytes that one operand can keep in a cache without pushing out the others. The L3 also serves other cores.
inline double l1Room(const Machine& machine) { return 0.5 * static_cast<double>(machine.l1Bytes); }
inline double l2Room(const Machine& machine) { return 0.6 * static_cast<double>(machine.l2Bytes); }
inline double l3Room(const Machine& machine) { return 0.3 * static_cast<double>(machine.l3Bytes); }

/// How many cache lines that lie `pitch` bytes apart fit L1. Those that are whole pages apart share one set.
inline int64_t rowsInL1(const Machine& machine, int64_t pitch) {
  constexpr int64_t kPageBytes = 4096;
  return machine.l1Bytes / std::max<int64_t>(std::gcd(pitch, kPageBytes), Machine::kCacheLineBytes);
}

/// A block of rows up to this size stays in L2 or streams well from L3, while panels of weights pass over it.
inline double rowBlockBytes(const Machine& machine) { return 2.0 * static_cast<double>(machine.l2Bytes); }

/// How fast one core gets data of that size from beyond its own caches.
inline double farBytesPerCycle(const Machine& machine, double bytes) {
  return bytes <= l3Room(machine) ? machine.l3BytesPerCycle : machine.memoryBytesPerCycle;
}

/// The same for the weights of a model of that size. They are prefetched and never lie in another core's cache.
inline double weightBytesPerCycle(const Machine& machine, double bytes) {
  return bytes <= l3Room(machine) ? 2 * machine.l3BytesPerCycle : machine.memoryBytesPerCycle;
}

/// Of arithmetic and the traffic of its operands, which hide most of each other.
inline double overlapped(double arithmetic, double traffic) {
  constexpr double kUnhiddenShare = 0.3;
  return std::max(arithmetic, traffic) + kUnhiddenShare * std::min(arithmetic, traffic);
}

/// Of writing a tensor in one kernel and reading it in the next, when part of it may cross between the cores.
inline double roundTripCycles(const Machine& machine, double bytes) {
  if (bytes <= l1Room(machine)) return bytes / (machine.loadPorts * machine.vectorBytes);
  return 2 * bytes / (bytes <= l2Room(machine) ? 0.75 * machine.l2BytesPerCycle : machine.l3BytesPerCycle);
}

/// The same between two stages of a task, where the arithmetic hides most of what L1 and L2 take.
inline double scratchCycles(const Machine& machine, double bytes) {
  if (bytes <= l1Room(machine)) return bytes / (2 * machine.loadPorts * machine.vectorBytes);
  return bytes / (bytes <= l2Room(machine) ? 2 * machine.l2BytesPerCycle : 0.6 * machine.l3BytesPerCycle);
}

}  // namespace irc::schedule
