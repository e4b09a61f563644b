#pragma once

#include <utility>
#include <vector>

#include "ChainRule.h"

namespace irc::grad {

struct Transposed {
  te::Expr value;
  /// Constant tensors that `value` reads.
  std::vector<std::pair<te::Tensor, Tensor>> tables;
};

/// The adjoint of one element of the tensor that is read: the sum of `read.adjoint` over those points of `axes` at
/// which the read's index is `element`. Each index that can be solved for an axis takes that axis out of the sum.
///   x[2 * o + k], over o < 8, k < 3   gives   sum(t < 2) where(..., adjoint at o = j / 2 - t, k = j % 2 + 2 * t, 0)
///   x[ids[e]], over e < 8             gives   sum(e < 8) where(ids[e] == j, adjoint, 0)
Transposed transposeRead(const ReadAdjoint& read, const te::Exprs& axes, const te::Exprs& element);

}  // namespace irc::grad
