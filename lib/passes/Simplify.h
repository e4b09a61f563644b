#pragma once

#include "irc/passes/Pass.h"

namespace irc {

/// Removes repeated, dead and trivial work, and folds constant scales and shifts into weights and biases.
/// Only folded scales may change a result, and only by rounding.
Module simplify(const Module& module, const PassContext& context);

}  // namespace irc
