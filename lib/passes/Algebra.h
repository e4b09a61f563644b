#pragma once

#include <optional>

#include "Structure.h"
#include "irc/ir/Builder.h"

namespace irc::passes {

/// A simpler way to get the value of `node`, whose operands are values of `b`; nothing if there is none. The value is
/// the same for every input, NaN, infinities and -0 included.
std::optional<Value> applyAlgebra(Builder& b, const Node& node, StructureCache& structures);

}  // namespace irc::passes
