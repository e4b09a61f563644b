#pragma once

#include <cmath>
#include <vector>

#include "irc/ir/Graph.h"

namespace irc {

struct RealRange {
  double low = -HUGE_VAL;
  double high = HUGE_VAL;

  /// Demands that contradict each other leave one value at most.
  bool hasRoom() const { return low < high; }
};

/// For each parameter of `fn`, in order, the values that keep the argument of every root, logarithm and fractional
/// power from being negative. This is a guess from the operators' tensor expressions, for choosing inputs. It is no
/// proof.
///   sqrt(%v + 0.25f) * log(1f - %p)   gives   %v from -0.25 up, and %p up to 1
std::vector<RealRange> parameterDomains(const Function& fn);

}  // namespace irc
