#pragma once

#include "FormedKernels.h"

namespace irc::schedule {

/// Makes a kernel of each stage that reads its own results, together with the readers that can follow it step by step.
void planRecurrences(plan::Graph& graph, FormedKernels& formed);

}  // namespace irc::schedule
