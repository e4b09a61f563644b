#pragma once

#include "irc/ir/Op.h"
#include "irc/loop/Program.h"
#include "irc/plan/Plan.h"

namespace irc::schedule {

using LowerOptions = plan::Options;

/// Plans `fn`, schedules each kernel and lowers it to loops. Inputs and outputs are the tensors of the parameters and
/// of the result, tuples flattened depth first.
loop::Program lower(const Function& fn, const LowerOptions& options);

}  // namespace irc::schedule
