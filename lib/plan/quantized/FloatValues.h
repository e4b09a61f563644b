#pragma once

#include <cmath>
#include <functional>

#include "irc/te/Expr.h"

namespace irc::plan {

/// What is known of every value of a float32 expression.
struct FloatValues {
  static constexpr int kAnyFraction = 64;

  /// Of those that are not NaN.
  double low = -INFINITY;
  double high = INFINITY;
  /// They are whole multiples of two to the minus this.
  int fractionBits = kAnyFraction;
  bool mayBeNan = true;
};

/// Follows roundings, clamps and arithmetic. `boundsOf` gives the range of an integer expression.
FloatValues valuesOf(const te::Expr& e, const std::function<te::Interval(const te::Expr&)>& boundsOf);

}  // namespace irc::plan
