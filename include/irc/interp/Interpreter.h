#pragma once

#include <functional>
#include <span>
#include <vector>

#include "irc/ir/Graph.h"
#include "irc/te/Expr.h"

/// The reference evaluator. It shares no code with the compiler's back end, so each can check the other.
/// A value is the list of its tensors, tuples flattened depth first. Results may share data with inputs and constants.
namespace irc {

/// One tensor per entry of `compute.inputs`, which has no open extent. The result is the same for any number of
/// `threads`.
Tensor evaluate(const te::Compute& compute, std::span<const Tensor> inputs, int threads = 1);

/// The value of one node of any kind but a parameter. `graph` holds the nodes that `node.operands` refer to, and
/// `operands` their values, one after another.
std::vector<Tensor> evaluate(const Node& node, const std::vector<Node>& graph, const RegistryRef& registry,
                             std::span<const Tensor> operands);
/// The same for an open node, under the values in `extents`. It adds those of the names that the node sets.
std::vector<Tensor> evaluate(const Node& node, const std::vector<Node>& graph, const RegistryRef& registry,
                             std::span<const Tensor> operands, ExtentValues& extents);

/// Gets the value of each node of a function that runs, after those of its operands.
using ValueObserver = std::function<void(Value, std::span<const Tensor>)>;

/// `inputs` are the values of the parameters, one after another; a wrong count or type throws `Error`, and so does
/// a constant whose data is missing. Their shapes give the named extents their values, which must lie in their ranges
/// and meet the requirements of the nodes that run. Only the side of an `if` that is taken runs.
std::vector<Tensor> interpret(const Function& fn, std::span<const Tensor> inputs, const ValueObserver& observe = {});

}  // namespace irc
