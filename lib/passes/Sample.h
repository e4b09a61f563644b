#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "irc/ir/Graph.h"

/// How an open node reads its operands is judged at one sample value for each name. That value is above the size of a
/// table and has many factors, and it does not follow the typical value, so that a first call with a batch of 1 does
/// not decide the groups for all others.
namespace irc::passes {

int64_t sampleOf(const Extent& extent);

/// The operands of the operator `node`, as parameters or constants, and last the node itself, all with fixed extents.
/// Those that it requires to be equal are. Nothing if a tensor would be too large.
std::optional<std::vector<Node>> sampleOf(const Node& node, const std::vector<Node>& graph);

}  // namespace irc::passes
