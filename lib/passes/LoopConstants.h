#pragma once

#include <functional>

#include "irc/ir/Graph.h"

namespace irc::passes {

/// Moves the constants that a loop hands to every step into its body, where they can be folded and packed as weights.
/// Each body that gets some goes through `optimise`.
FunctionRef moveConstantsIntoLoops(const FunctionRef& fn,
                                   const std::function<FunctionRef(const FunctionRef&)>& optimise);

}  // namespace irc::passes
