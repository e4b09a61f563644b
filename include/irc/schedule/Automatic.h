#pragma once

#include "irc/loop/Schedule.h"

namespace irc::schedule {

/// Schedules a flattened stage from its structure alone: strides, shared operands, reductions and sizes. With
/// `threads` above 1 it gets parallel loops, if it has enough work.
void scheduleAutomatically(const plan::Graph& graph, loop::StageSchedule& schedule, int threads);

}  // namespace irc::schedule
