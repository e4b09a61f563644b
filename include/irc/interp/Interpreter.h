#pragma once

#include <span>
#include <vector>

#include "irc/ir/Graph.h"
#include "irc/te/Expr.h"

/// The reference evaluator. It shares no code with the compiler's back end, so each can check the other.
namespace irc {

/// One tensor per entry of `compute.inputs`.
Tensor evaluate(const te::Compute& compute, std::span<const Tensor> inputs);

/// Inputs and outputs are the tensors of the parameters and of the result, tuples flattened depth first.
std::vector<Tensor> interpret(const Function& fn, std::span<const Tensor> inputs);

}  // namespace irc
