#pragma once

#include <algorithm>

#include "Support.h"

namespace irc::ops {

/// Positions are int32, with room for padding.
inline constexpr int64_t kMaxSorted = int64_t{1} << 30;

/// The most elements for which a sort along an axis of `extent` is laid out.
inline int64_t mostSorted(const Extent& extent) { return std::min(extent.max(), kMaxSorted); }

}  // namespace irc::ops
