#pragma once

#include <vector>

#include "schedule/Decider.h"

/// Kernels that do the same work for different numbers of rows. All are launched, and all but one have no tasks.
namespace irc::schedule {

/// Gives `kernel` its tasks only in calls where `holds`, which is 0 or 1, is 1.
void runOnlyIf(Kernel& kernel, const char* name, const Extent& holds);

/// Attention over a cache, and a version of it for the one row of a decoder's step. Any other kernel stays alone.
std::vector<Kernel> withVersionForOneRow(const Graph& graph, Kernel kernel);

}  // namespace irc::schedule
