#pragma once

#include <vector>

#include "schedule/Decider.h"

namespace irc::schedule {

/// Groups the graph's stages into kernels, in order. Stages of one kernel pass blocks of rows to each other through
/// scratch memory. Those for which `staysAlone` holds get a kernel of their own.
std::vector<Kernel> formKernels(Graph& graph, Decider& decider, const std::function<bool(const Stage&)>& staysAlone);

}  // namespace irc::schedule
