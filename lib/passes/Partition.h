#pragma once

#include "irc/passes/Pass.h"

namespace irc {

/// Moves neighbouring composites of one back end into global functions with `Codegen="backend"`. Two neighbours stay
/// apart only if joining them would make a cycle.
Module partition(const Module& module, const PassContext& context);

}  // namespace irc
