#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "irc/ir/Graph.h"

namespace irc::text {

/// The text of the module's rules, of the user's operators that `functions` call, and of the operators that those call.
/// Together in one file, they mean what they meant in the files that they came from.
std::vector<std::string> carriedDefinitions(const Module& module, const std::vector<const Function*>& functions);

/// The text of one `op`, `pattern` or `rewrite`, with `builtin.` before each call of a name that `qualify` picks.
std::string withBuiltinPrefixes(const std::string& definition, const std::function<bool(std::string_view)>& qualify);

}  // namespace irc::text
