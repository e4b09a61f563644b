#pragma once

#include "irc/passes/Pass.h"

namespace irc::passes {

/// After a convolution or matrix product with constant weights, moves constant per-channel scales into the weights and
/// merges the constant shifts into one bias.
FunctionRef foldScales(const FunctionRef& fn, const PassContext& context);

}  // namespace irc::passes
