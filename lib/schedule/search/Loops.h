#pragma once

#include <string>
#include <vector>

#include "Tiles.h"

namespace irc::schedule {

/// How one stage's loops run.
struct LoopChoice {
  /// With the axes that the choice divides or fuses.
  Stage stage;
  Tiling tiling;
  int threads = 1;
  /// If defined, each thread gets its own stretch of these rows.
  te::Expr splitAxis = {};
  /// What was done to the axes, for `text`.
  std::string changes = {};

  Widening widening = Widening::Ahead;
  /// Once narrow weights are stored: the first element of a task's panel in their largest part. That part's axes are
  /// the stream, the panel, the steps of the sum in that stream, and the elements of one step.
  te::Expr narrowPanel = {};

  std::string text() const { return tiling.text() + changes; }
};

/// The best few for a flattened stage of `kernel`, best first, from its structure alone: strides, shared operands,
/// reductions and sizes.
std::vector<LoopChoice> searchLoops(const Graph& graph, const Kernel& kernel, const Stage& stage, int threads,
                                    Widening widening = Widening::Ahead);

}  // namespace irc::schedule
