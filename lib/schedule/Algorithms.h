#pragma once

#include "Decider.h"
#include "algorithms/FormedKernels.h"
#include "search/Estimator.h"

namespace irc::schedule {

/// Gives each stage the fastest algorithm that suits it, of those that come before layouts.
void chooseAlgorithms(Graph& graph, Estimator& estimator, Decider& decider, FormedKernels& formed);
/// The same for those that work within a kernel. `panelWidth` is as in `Site`.
void chooseAlgorithms(Graph& graph, Kernel& kernel, Estimator& estimator, Decider& decider, int64_t panelWidth = 0);

}  // namespace irc::schedule
