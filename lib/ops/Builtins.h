#pragma once

#include "irc/ir/Op.h"

namespace irc {

/// A registry of irc's own operators. Add yours to the copy that you get.
Registry builtinOps();

}  // namespace irc
