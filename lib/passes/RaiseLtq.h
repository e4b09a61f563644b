#pragma once

#include "irc/passes/Pass.h"

namespace irc::passes {

/// Replaces each chain of `where(x > threshold, level, ...)` over rising thresholds and even levels by one `ltq`, along
/// with a training-time ramp that is added and subtracted again.
FunctionRef raiseLtq(const FunctionRef& fn, const PassContext& context);

}  // namespace irc::passes
