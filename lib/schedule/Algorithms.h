#pragma once

#include "Decider.h"
#include "algorithms/FormedKernels.h"

namespace irc::schedule {

/// Gives each stage the fastest algorithm that suits it, of those that come before layouts.
FormedKernels chooseAlgorithms(Graph& graph, Decider& decider);
/// The same for those that work within a kernel.
void chooseAlgorithms(Graph& graph, Kernel& kernel, Decider& decider);

}  // namespace irc::schedule
