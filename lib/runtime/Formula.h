#pragma once

#include <stdint.h>

namespace irc::runtime {

/// A number that is not negative, or `~i` for the value that formula number i has in this call.
using Quantity = int64_t;

constexpr bool isNumber(Quantity quantity) { return quantity >= 0; }

/// One step of the arithmetic on a call's extents. Its operands are numbers, or formulas before it.
struct Formula {
  enum Op : int64_t {
    Given,     ///< The next open extent of the inputs. These come first.
    Constant,  ///< `a` itself, of any sign. A `SetExtent` may replace it.
    Add,
    Subtract,
    Multiply,
    Divide,  ///< Rounds down, and gives 0 unless `b` is positive.
    Minimum,
    Maximum,
    RoundUp,     ///< `a` to a multiple of `b`, which is a power of two.
    PowerOfTwo,  ///< The least one that is at least `a` and `b`.
    OrElse,      ///< `a`, or `b` if that is negative.
  };

  Op op;
  Quantity a;
  Quantity b;
  /// Whether it depends on an extent that the launches set.
  int64_t isLate;
};

/// For the operations from `Add` on. A result that does not fit sets `overflows`, and is the largest number.
inline int64_t calculate(Formula::Op op, int64_t a, int64_t b, bool& overflows) {
  int64_t result = 0;
  bool fails = false;
  switch (op) {
    case Formula::Add: fails = __builtin_add_overflow(a, b, &result); break;
    case Formula::Subtract: fails = __builtin_sub_overflow(a, b, &result); break;
    case Formula::Multiply: fails = __builtin_mul_overflow(a, b, &result); break;
    case Formula::Divide: return b > 0 ? a / b - (a % b < 0 ? 1 : 0) : 0;
    case Formula::Minimum: return a < b ? a : b;
    case Formula::Maximum: return a < b ? b : a;
    case Formula::RoundUp:
      fails = __builtin_add_overflow(a, b - 1, &result);
      result &= -b;
      break;
    case Formula::PowerOfTwo:
      for (result = 1; !fails && (result < a || result < b);) fails = __builtin_mul_overflow(result, 2, &result);
      break;
    default: return a < 0 ? b : a;
  }
  overflows |= fails;
  return fails ? INT64_MAX : result;
}

}  // namespace irc::runtime
