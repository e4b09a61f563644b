#pragma once

#include <span>
#include <utility>
#include <vector>

#include "irc/loop/Program.h"
#include "plan/Plan.h"

namespace irc::schedule {

/// Gives a state for each pair of an input's and an output's number, and updates in place those that it can. It needs
/// the stages as they were built. With steps appended,
///
///   for (t < past + new) out[t] = where(t < past, in[t], x[t - past])   becomes   for (t < new) cache[past + t] = x[t]
///
/// and with some elements replaced, where nothing else needs their old values,
///
///   for (t) out[t] = where(hit[t], x[t], in[t])   becomes   for (t) if (hit[t]) cache[t] = x[t]
///
/// Those that read `in` or the new value then read the cache.
std::vector<loop::State> keepStatesInPlace(plan::Plan& plan, std::span<const std::pair<int, int>> states);

}  // namespace irc::schedule
