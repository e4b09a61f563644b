#pragma once

#include <optional>
#include <span>
#include <vector>

#include "irc/ir/Op.h"

/// The contract of `Builder::loop(body, operands, attrs)`. All operands are tensors, in this order:
///
///   count       an int64 scalar, only if `steps` is None: the most steps to run. Below 1, none runs.
///   carried     `carried` values, whose types never change
///   scanned     `scanned` tensors with `steps` rows each. Step i gets row i, or counts from the last row if the
///               tensor's position among the scanned ones is listed in `backwards`.
///   invariant   the rest, which each step gets as they are
///
///   body(%step: int64, carried..., a row of each scanned..., invariant...) -> (next carried..., rows to stack...)
///   the loop's own value is (last carried..., stacks...), and a stack has step i's row at i on a new axis 0
///
/// With `conditional`, the first carried value is a bool scalar, and a step runs only while that is true.
/// A loop with a condition or a count operand sets the named `extent` to the number of steps that ran, and needs one
/// if it stacks rows. A name that the body sets holds for one step, so the body's result cannot have it.
namespace irc {

/// The name "loop" and the attributes with their defaults. A node holds them all, in this order.
const OpDef& loopSignature();

/// A loop node's parts by name. It refers to the node's operands.
struct LoopParts {
  explicit LoopParts(const Node& loop);

  /// Exactly one of these two gives the most steps.
  std::optional<Extent> steps;
  std::optional<Value> count;
  std::span<const Value> carried;
  std::span<const Value> scanned;
  std::span<const Value> invariant;
  /// For each of `scanned`.
  std::vector<bool> isBackwards;
  bool isConditional;
  std::optional<Extent> extent;

  /// Whether only the data tell how many steps run.
  bool dependsOnData() const { return isConditional || count; }
};

/// Checks `loop`, whose callee, operands and attributes are given, and completes its attributes, type and requirements.
void inferLoop(Node& loop, const std::vector<Node>& graph);

}  // namespace irc
