#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "Oracle.h"

namespace irc::inspect {

/// How one run disturbs the values that the numeric rules do not fix.
struct Noise {
  /// 1 pushes every value up and -1 down. With 0, `seed` picks a way for each.
  int direction = 0;
  uint64_t seed = 0;
  /// A value stops at zero rather than change its sign. The ends of an error's range show the worst case of a smooth
  /// function, but not that of a quotient or a logarithm, which lies within the range, at zero.
  bool stopsAtZero = false;
  /// No rounding. Instead a sum becomes NaN if it overflows in some order. Whatever that changes may have any value.
  bool taints = false;
};

/// The result of `fn`, which is in primitive form, with noise. `exact` holds the value of each node without.
Tensors runWithNoise(const Function& fn, std::span<const Tensor> inputs, const std::vector<Tensors>& exact,
                     const Noise& noise, const Latitude& latitude, CachingInterpreter& interpreter);

}  // namespace irc::inspect
