#pragma once

#include <span>
#include <vector>

#include "irc/ir/Rule.h"

namespace irc {

/// The module's rules of one kind, in order.
std::vector<RuleRef> rulesOf(const Module& module, Rule::Kind kind);

/// Applies `rules`, which are of one kind, to `fn`: each in turn, from the outputs toward the inputs, on the nodes that
/// no earlier match has taken. Replacements are searched again until no rule matches; if that never happens, this
/// throws `Error`. Matches and near misses go to `remarks`, which may be null.
FunctionRef applyRules(FunctionRef fn, std::span<const RuleRef> rules, Remarks* remarks);

}  // namespace irc
