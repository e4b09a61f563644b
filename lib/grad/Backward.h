#pragma once

#include <vector>

#include "ComputeGradient.h"

namespace irc::grad {

/// The tensors of a value, depth first.
Values leavesOf(Builder& builder, Value value);
Value zerosOf(Builder& builder, const Type& type);

/// Adds `fn` on `arguments`, and its backward pass. `incoming` has an entry for each tensor of the result; `wanted` and
/// the result have one for each tensor of the arguments. An `origin` is the operator of whose expansion `fn` is a part.
Gradients addBackwardPass(Builder& builder, DerivedOps& ops, const Function& fn, const Values& arguments,
                          const Gradients& incoming, const std::vector<bool>& wanted, const std::string& origin = {});

}  // namespace irc::grad
