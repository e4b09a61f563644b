#pragma once

#include <vector>

#include "irc/ir/Graph.h"

namespace irc::test {

/// Functions that between them call every built-in operator. A new one that plain operands do not fit needs a line in
/// `kCalls`.
const std::vector<FunctionRef>& allCalls();

}  // namespace irc::test
