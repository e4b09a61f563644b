#pragma once

#include "irc/ir/Builder.h"

namespace irc {

/// Adds a node like `node` through the builder's checks, which work out its type afresh.
Value addChecked(Builder& builder, const Node& node);

}  // namespace irc
