#pragma once

#include <cmath>

#include "irc/target/Machine.h"

/// What sharing a kernel among threads costs and gains.
namespace irc::schedule {

/// Whether a kernel that takes `cycles` on one core ends sooner on several.
inline bool threadsPay(const Machine& machine, double cycles) { return cycles >= 2 * machine.forkJoinCycles; }

/// What a launch costs beyond its work.
inline double launchCycles(const Machine& machine, bool isShared) {
  return machine.forkJoinCycles * (isShared ? 1.25 : 0.25);
}

/// How many equal tasks the busiest thread does.
inline double turns(double tasks, int threads) { return std::ceil(tasks / threads); }

}  // namespace irc::schedule
