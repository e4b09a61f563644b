#pragma once

#include "search/Tiles.h"
#include "stage/Contractions.h"

namespace irc::schedule {

/// In a tiled contraction one operand, the panel, runs along the vectors, and the other is shared by them.
struct Roles {
  /// Undefined if the stage is no contraction.
  te::Expr panel;
  /// The axes on which only the shared operand depends, and only the panel; outermost in the result first.
  te::Exprs rows;
  te::Exprs columns;
  /// Of each operand, over those axes and the sum.
  double rowBytes = 0;
  double panelBytes = 0;
};

Roles rolesIn(const Stage& stage, const std::vector<Reduction>& reductions, const Tiling& tiling);

/// The stage's axes, those that move `access` furthest first.
te::Exprs byStride(const Stage& stage, const te::Expr& access);

}  // namespace irc::schedule
