#pragma once

#include "irc/loop/Schedule.h"

namespace irc::schedule {

/// Schedules a flattened stage from its structure alone: strides, shared operands, reductions and sizes. With
/// `threads` above 1 it gets parallel loops, if it has enough work.
void scheduleAutomatically(const plan::Graph& graph, loop::StageSchedule& schedule, int threads);

/// If a kernel of one stage has a run-time operand that is worth packing, cuts it into tasks that each pack their own
/// part of that operand.
void blockForPacking(plan::Graph& graph, plan::Kernel& kernel);

}  // namespace irc::schedule
