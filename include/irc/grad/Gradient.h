#pragma once

#include <span>
#include <string>
#include <vector>

#include "irc/ir/Op.h"

/// Reverse-mode differentiation. docs/gradients.md has the rules.
namespace irc {

struct GradientOptions {
  /// The function to differentiate. By default `main`, else the only function that nothing calls.
  std::string entry;
  /// Gets a note for each named input whose gradient is always zero. May be null.
  std::vector<Note>* notes = nullptr;
};

/// A module whose entry takes the inputs of that of `module`, then a gradient for each float output. It gives the
/// gradient of each input that `wrt` names: a tuple, unless there is just one. Passes drop surrogates, so `module`
/// should be as it was read. An operator on the way that has no gradient throws `Error`.
Module gradient(const Module& module, std::span<const std::string> wrt, const GradientOptions& options = {});

/// The backward pass of `op`, which `registry` holds, as an operator `NAME.grad`. It takes the operands of `op`, then a
/// tuple with a gradient for each float result. Beside the attributes of `op` it has `grad_wrt`: positions among the
/// operands' tensors, depth first. It gives a tuple of their gradients.
OpDef gradientOp(const OpRef& op, const RegistryRef& registry);

}  // namespace irc
