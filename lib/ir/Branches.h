#pragma once

#include <cstdint>
#include <vector>

#include "irc/ir/Graph.h"

namespace irc {

/// Which nodes run only for one side of an `if`: those whose every way to the result goes through that side.
struct Branches {
  struct Side {
    Value choice;
    /// 0 for the side that a true condition takes.
    size_t which;
    /// The branch that `choice` is in, which has a lower number.
    uint32_t around;
  };

  Branches(const std::vector<Node>& nodes, Value result);

  /// For each node, the number of the innermost branch that alone needs it. It is 0 for a node that always runs, and
  /// for parameters and constants.
  std::vector<uint32_t> ofNode;
  /// By those numbers.
  std::vector<Side> sides = {Side()};
};

inline std::vector<uint32_t> branchesOf(const Function& fn) { return Branches(fn.nodes(), fn.result()).ofNode; }

}  // namespace irc
