#pragma once

#include "stage/Stages.h"

namespace irc::plan {

/// Whether a sum in `stage` skips terms in a pattern that repeats along one of the stage's axes.
bool skipsTermsByPhase(const Graph& graph, const Stage& stage);

}  // namespace irc::plan
