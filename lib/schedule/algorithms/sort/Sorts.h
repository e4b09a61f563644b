#pragma once

#include "schedule/algorithms/FormedKernels.h"

namespace irc::schedule {

/// Gives each sort along more than a few elements to kernels that select and sort in loops. See te/Order.h.
/// Each of `stages` stores one whole tensor.
void planSorts(plan::Graph& graph, FormedKernels& formed, std::vector<plan::Stage>& stages);

}  // namespace irc::schedule
