#pragma once

#include <cstdint>
#include <vector>

#include "irc/ir/Graph.h"

namespace irc::passes {

/// For each node, a number for the innermost side of an `if` that alone needs it; 0 for a node that always runs.
std::vector<uint32_t> branchesOf(const Function& fn);

}  // namespace irc::passes
