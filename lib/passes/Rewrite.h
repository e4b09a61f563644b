#pragma once

#include "irc/passes/Pass.h"

namespace irc {

/// Applies the module's `rewrite` rules until none matches. Throws `Error` if they never stop.
Module applyRewrites(const Module& module, const PassContext& context);

}  // namespace irc
