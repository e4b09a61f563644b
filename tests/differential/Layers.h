#pragma once

#include <cstdint>

#include "GraphMaker.h"

/// The parts from which recipes build the layers of networks.
namespace irc::differential {

/// A float32 and an int32 scalar.
Value real(GraphMaker& g, double value);
Value whole(GraphMaker& g, int64_t value);

DType byteDType(GraphMaker& g);
Value scale(GraphMaker& g);
Value zeroPoint(GraphMaker& g, DType dtype);
Value quantizeTo(GraphMaker& g, Value x, DType dtype);
Value dequantize(GraphMaker& g, Value q);
Value ltqOf(GraphMaker& g, Value x);

/// The number of output channels of a contraction with `work` multiply-adds for each.
int64_t channels(GraphMaker& g, int64_t work);

/// Keeps a sum of `depth` products near 1. The float weights below are within it.
double weightBound(int64_t depth);
Value weightsFor(GraphMaker& g, DType dtype, const Extents& shape, int64_t depth);
/// On an even grid, as those of quantized networks are.
Value gridWeights(GraphMaker& g, DType dtype, const Shape& shape, int64_t depth);
/// From bytes, with one scale or one for each index of `channelAxis`.
Value dequantizedWeights(GraphMaker& g, const Shape& shape, int64_t channelAxis, int64_t depth);

Value batchNorm(GraphMaker& g, Value x, int64_t axis);
/// What usually follows a contraction whose channels lie along `axis`.
Value epilogue(GraphMaker& g, Value x, int64_t axis);

/// The attributes and the weights' shape of a convolution.
struct Convolution {
  Attrs attrs;
  Shape weights;
  int64_t depth;
  int64_t channelAxis;
};

Convolution convolutionOf(GraphMaker& g, Value x);

}  // namespace irc::differential
