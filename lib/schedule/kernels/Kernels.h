#pragma once

#include <vector>

#include "schedule/Decider.h"

namespace irc::schedule {

/// Groups the graph's stages into kernels, in order. Stages of one kernel pass blocks of rows to each other through
/// scratch memory.
std::vector<Kernel> formKernels(Graph& graph, Decider& decider);

}  // namespace irc::schedule
