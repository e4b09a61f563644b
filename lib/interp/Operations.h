#pragma once

#include "irc/ir/Graph.h"

namespace irc {

/// About how many scalar operations it takes to interpret `fn`, which is in `primitiveForm`.
double interpretedOperations(const Function& fn);

}  // namespace irc
