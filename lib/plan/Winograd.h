#pragma once

#include "irc/plan/Analysis.h"

namespace irc::plan {

/// An integer contraction, as Winograd's algorithm would have to beat it.
struct IntegerWork {
  /// Multiply-adds per lane and instruction in the direct algorithm: 2 or 4.
  int group;
  /// Gives a bound on the size of its results.
  std::function<int64_t()> largestResult;
};

/// The side of the tiles for an exact Winograd form of a contraction of 9-bit integers, or 1 if there is none or it
/// would be slower.
int chooseExactTile(const Graph& graph, const Stage& stage, const Contraction& contraction, const PaddedLoad& data,
                    const IntegerWork& work);

}  // namespace irc::plan
