#pragma once

#include "irc/passes/Pass.h"

namespace irc {

/// Wraps each match of the module's `pattern` rules in a local function with `Composite="name"`. No value that is used
/// outside a match is hidden in one.
Module mergeComposites(const Module& module, const PassContext& context);

}  // namespace irc
