#pragma once

#include "te/Recurrence.h"

namespace irc::grad {

/// The gradient of each element of a recurrence needs those of later ones. Counted from the end, that is a recurrence.
class BackwardRecurrence {
 public:
  /// Of the recurrence `self`, which `forward` computes.
  BackwardRecurrence(const te::Tensor& self, const te::Compute& forward);

  /// `index`, counted from the end along the axes that run in order.
  te::Exprs reversed(te::Exprs index) const;
  /// `formula` gives the element of `total` at `axes` from later ones. This gives the same for `total` reversed.
  te::Expr turnedRound(const te::Tensor& total, const te::Exprs& axes, const te::Expr& formula) const;

 private:
  te::Expr precedes(const te::Exprs& a, const te::Exprs& b) const;

  Extents extents_;
  std::vector<size_t> serial_;
};

}  // namespace irc::grad
