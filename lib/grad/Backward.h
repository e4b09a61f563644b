#pragma once

#include <vector>

#include "ComputeGradient.h"

namespace irc::grad {

/// The tensors of a value, depth first.
Values leavesOf(Builder& builder, Value value);
Value zerosOf(Builder& builder, const Type& type);

/// Adds `fn` on `arguments`, and its backward pass. `incoming` has a gradient for each float tensor of the result.
/// `wanted` and the result have an entry for each tensor of the arguments.
Gradients addBackwardPass(Builder& builder, DerivedOps& ops, const Function& fn, const Values& arguments,
                          const Values& incoming, const std::vector<bool>& wanted);

}  // namespace irc::grad
