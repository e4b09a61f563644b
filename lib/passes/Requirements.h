#pragma once

#include <span>
#include <vector>

#include "irc/ir/Graph.h"

namespace irc::passes {

/// What every call of `fn` must meet: the requirements of its nodes and callees, but for those in a side of an `if`.
std::vector<Requirement> standingRequirements(const Function& fn);

/// Gives each function of `after` the standing requirements that its namesake in `before` has, and it has lost with
/// their nodes. They go on its result.
Module keepRequirements(std::span<const FunctionRef> before, Module after);

}  // namespace irc::passes
