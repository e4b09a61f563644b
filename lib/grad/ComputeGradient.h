#pragma once

#include <optional>
#include <string>
#include <vector>

#include "DerivedOps.h"

namespace irc::grad {

/// An entry for each of some tensors; none stands for zeros.
using Gradients = std::vector<std::optional<Value>>;

/// A node whose operator has `compute`, in the function that is being built.
struct ComputeNode {
  Value value;
  /// The operator that the user wrote, of whose expansion this may be a part.
  std::string origin;
  /// The operands' tensors, depth first, and whether each depends on an input whose gradient is wanted.
  Values inputs;
  std::vector<bool> varies;
  /// Whether later nodes read the value, so that the backward pass probably has it anyway.
  bool isRead = false;
};

/// Adds the nodes that take `incoming`, the gradient of `node`, to those of its inputs.
Gradients computeGradient(Builder& builder, DerivedOps& ops, const ComputeNode& node, Value incoming);

/// Adds `part` to `total`.
void accumulate(Builder& builder, std::optional<Value>& total, Value part);

}  // namespace irc::grad
