#pragma once

#include "irc/passes/Pass.h"

namespace irc {

/// Groups operators into local functions with `Primitive=1`, judged by the structure of their tensor expressions.
/// Only a group's results are stored in memory. Existing groups are kept as they are.
Module fuseOps(const Module& module, const PassContext& context);

}  // namespace irc
