#pragma once

#include "schedule/Decider.h"

namespace irc::schedule {

/// If a kernel of one stage has a run-time operand that is worth packing, cuts it into tasks that each pack their own
/// part of that operand.
void blockForPacking(Graph& graph, Kernel& kernel, Decider& decider);

}  // namespace irc::schedule
