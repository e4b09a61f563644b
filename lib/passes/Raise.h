#pragma once

#include "irc/passes/Pass.h"

namespace irc {

/// Replaces spelled-out forms by named operators: `ltq`, `nn.multihead_q`, `nn.layer_norm`, `nn.gelu`, `nn.softmax` and
/// those of the module's raising rules.
Module raiseOps(const Module& module, const PassContext& context);

}  // namespace irc
