#pragma once

#include <algorithm>
#include <vector>

#include "irc/ir/Graph.h"

namespace irc {

/// Whether the type of `node`, an attribute of it or the type of an operand has an open extent. It does not look into a
/// callee.
inline bool isOpen(const Node& node, const std::vector<Node>& graph) {
  return node.type.isOpen() ||
         std::ranges::any_of(node.attrs, [](const auto& entry) { return entry.second.isOpen(); }) ||
         std::ranges::any_of(node.operands, [&](Value operand) { return graph[operand.id].type.isOpen(); });
}

}  // namespace irc
