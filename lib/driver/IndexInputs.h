#pragma once

#include <cstdint>
#include <map>

#include "irc/ir/Graph.h"

namespace irc {

/// For the parameters of `fn` that checked indices come from: a bound below which made-up values pass. It is at most
/// the extent where a parameter holds the indices, and 2 where they are computed from it, as positions are from a mask.
std::map<Value, int64_t> indexInputBounds(const Function& fn);

}  // namespace irc
