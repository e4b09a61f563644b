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

  std::string text() const { return tiling.text() + changes; }
};

/// The best few for a flattened stage of `kernel`, best first, from its structure alone: strides, shared operands,
/// reductions and sizes.
std::vector<LoopChoice> searchLoops(const Graph& graph, const Kernel& kernel, const Stage& stage, int threads);

}  // namespace irc::schedule
