#pragma once

#include "irc/te/Expr.h"

namespace irc::te {

/// All values of an integer dtype. uint64 values do not fit an interval, so they get the unbounded one.
Interval rangeOf(DType dtype);

/// The result of `op` on values from `a` and `b`, without wrapping; unbounded if int64 cannot hold it.
Interval combine(Op op, Interval a, Interval b);

inline bool isBounded(Interval range) { return range.min > INT64_MIN && range.max < INT64_MAX; }

/// For a positive `divisor`.
inline int64_t divideDown(int64_t value, int64_t divisor) { return value / divisor - (value % divisor < 0 ? 1 : 0); }

}  // namespace irc::te
