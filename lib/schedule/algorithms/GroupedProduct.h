#pragma once

#include "FormedKernels.h"

namespace irc::schedule {

/// Runs each product whose rows pick their weights by data as one matrix product for each choice.
void planGroupedProducts(plan::Graph& graph, FormedKernels& formed);

}  // namespace irc::schedule
