#pragma once

#include <vector>

#include "irc/ir/Graph.h"

/// Named extents that depend on data. One node sets each, and every node that mentions the name needs that node as it
/// needs its operands.
namespace irc {

/// Those that `node` sets: by `OpDef::setsExtent`, as a loop, or in a function that it calls.
ExtentValues extentsSetBy(const Node& node);
ExtentValues extentsSetIn(const Function& fn);

/// For each node that `result` needs, the other nodes that set the names that it or its callee mentions.
/// The whole list is empty if no node sets a name.
std::vector<Values> extentSetters(const std::vector<Node>& nodes, Value result);

/// The nodes that `result` needs, without the parameters, each after its operands and its `setters`, and otherwise in
/// their order. Throws `Error` if a name is needed to compute itself.
Values neededInOrder(const std::vector<Node>& nodes, Value result, const std::vector<Values>& setters);

}  // namespace irc
