#pragma once

#include "Support.h"

/// What the matrix products and the convolutions share, and what their quantized forms need of them.
namespace irc::ops {

/// `out_dtype`, or the dtype of the first two operands, which may differ only if it is given.
DType contractionDType(const Call& call);
/// `a * b`, with both converted to `dtype` first, in the working dtype of that.
Expr contractionTerm(DType dtype, const Expr& a, const Expr& b);
/// The sum of that over `axes`.
Expr contract(DType dtype, const Exprs& axes, const Expr& a, const Expr& b);

/// The logical shape (O, I, ...) of a convolution's weight, and that of a vector over its output channels.
struct WeightShapes {
  std::string order;
  Shape weight;
  Shape perChannel;
};
WeightShapes convolutionWeightShapes(const Call& call, int spatialAxes, bool transposed);

}  // namespace irc::ops
