#pragma once

#include "irc/passes/Pass.h"

namespace irc {

/// Replaces what depends on no input by its value, except where the value is better left as a formula.
Module foldConstants(const Module& module, const PassContext& context);

}  // namespace irc
