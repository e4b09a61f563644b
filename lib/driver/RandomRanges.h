#pragma once

#include <map>

#include "Domains.h"

namespace irc {

/// For each float parameter of `fn`, the range to draw random values from, so that the results are finite and mean
/// something.
std::map<Value, RealRange> randomRanges(const Function& fn);

}  // namespace irc
