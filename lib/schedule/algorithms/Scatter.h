#pragma once

#include "FormedKernels.h"

namespace irc::schedule {

/// Runs each reduction whose terms data picks as one pass over the terms that count: scatters, assignments, and
/// reductions of a length that data gives. Constant indices that form a slice become that slice.
void planScatters(plan::Graph& graph, FormedKernels& formed);

}  // namespace irc::schedule
