#pragma once

#include <cstdint>

namespace irc::te {

/// The most terms that are added to one float accumulator. At worst each addition rounds the same way, which puts a
/// float32 sum of this length off by about 1e-5 of its terms' magnitudes.
inline constexpr int64_t kSumBlock = 512;
/// With more blocks than this, the rounding of their total would show in float32.
inline constexpr int64_t kMostNarrowBlocks = 32;

}  // namespace irc::te
