#pragma once

#include "irc/ir/Graph.h"

namespace irc {

/// Throws an `Error` that names every constant without data, in `fn` and in the functions that it calls.
void requireConstants(const Function& fn);

}  // namespace irc
