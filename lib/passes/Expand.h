#pragma once

#include "irc/passes/Pass.h"

namespace irc {

/// Replaces every operator that has an expansion by that expansion, all the way down. Functions and calls stay.
Module expandOps(const Module& module, const PassContext& context);

}  // namespace irc
