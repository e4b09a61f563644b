#pragma once

#include "ScheduledKernel.h"
#include "plan/Plan.h"

namespace irc::schedule {

/// Emits the kernels' loops, and gives each tensor a buffer. Kernels of equal code are kept once.
/// `kernels` has a list for each of the plan's regions.
loop::Program buildProgram(const Plan& plan, const std::vector<std::list<ScheduledKernel>>& kernels);

}  // namespace irc::schedule
