#pragma once

#include <functional>
#include <vector>

#include "irc/te/Expr.h"

/// Reverse mode within one scalar expression.
namespace irc::grad {

/// The gradient of a result with respect to a part of its formula.
struct Adjoint {
  /// It is zero unless all of these hold. Each may guard the reads of those after it, and of `value`.
  te::Exprs guards;
  /// In float32 where the part is a 16-bit float.
  te::Expr value;
};

struct ReadAdjoint {
  te::Expr load;
  Adjoint adjoint;
};

using TensorTest = std::function<bool(const te::Tensor&)>;

bool reads(const te::Expr& e, const TensorTest& isWanted);
/// 16-bit floats in float32, and all else as it is.
te::Expr widened(const te::Expr& e);
/// `value` where all `guards` hold, and elsewhere zero.
te::Expr guarded(const te::Exprs& guards, te::Expr value);

/// Given the adjoint of `root`, which has no reduction, those of its reads of the float tensors that vary. Throws
/// `Error`, with no location, at an operation that has no derivative.
std::vector<ReadAdjoint> adjointsOfReads(const te::Expr& root, Adjoint seed, const TensorTest& varies);

}  // namespace irc::grad
