#pragma once

#include "irc/loop/Schedule.h"
#include "search/Loops.h"

namespace irc::schedule {

/// Takes the steps that make the chosen tile, orders the loops around it for the caches, and marks the outer ones
/// parallel. `schedule` is that of the choice's stage.
void applyLoops(const Graph& graph, const LoopChoice& choice, loop::StageSchedule& schedule);

}  // namespace irc::schedule
