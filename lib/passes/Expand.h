#pragma once

#include "irc/passes/Pass.h"

namespace irc {

/// Replaces every operator that has an expansion by that expansion, all the way down. Functions and calls stay.
Module expandOps(const Module& module, const PassContext& context);

namespace passes {

/// Puts the body of each `inline` operator in its place, and those of the ones in it.
FunctionRef expandInlineOps(FunctionRef fn);

/// Expands just the operators whose expansion sets a named extent, so that the node that does is in sight.
FunctionRef expandSetters(const FunctionRef& fn);

}  // namespace passes
}  // namespace irc
