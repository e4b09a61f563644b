#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "irc/ir/Graph.h"

namespace irc::plan {

/// The nodes of a graph by their `Branches`.
struct Sides {
  /// Those that are on no side, in order.
  Values always;
  /// By the id of the `if`: the nodes of each side, in order, without those of the sides within it.
  std::unordered_map<uint32_t, std::array<Values, 2>> ofIf;
};

/// For the nodes from `first` on. An `if` within `maxDepth` others gets no nodes, so both of its sides run.
Sides findSides(const std::vector<Node>& nodes, uint32_t first, Value result, size_t maxDepth);

/// Whether computing `side` costs less than a jump around it, and cannot fail.
bool isTrivial(const Values& side, const std::vector<Node>& nodes, const RegistryRef& registry);

}  // namespace irc::plan
