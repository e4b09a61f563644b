#pragma once

#include "irc/ir/Graph.h"

namespace irc::passes {

/// Where every call of `entry` must have a name equal to another extent, puts that extent in place of the name, so that
/// one axis has one formula throughout. The signature stays. `module` holds only `entry` and what it calls.
///   %mask: Tensor[(total), bool], with total == past + tokens,   is read as   reshape(%mask, newshape=[past + tokens])
Module unifyExtents(Module module, const FunctionRef& entry);

}  // namespace irc::passes
