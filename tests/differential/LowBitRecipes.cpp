// Contractions of operands that have been rounded to a few bits, by built-in quantizers and by spelled-out ones.

#include "Layers.h"

namespace irc::differential {
namespace {

/// One value, or one for each index of some axis of `x`.
Value parameterOf(GraphMaker& g, Value x, double low, double high) {
  Extents shape(g.type(x).rank(), 1);
  const int64_t axis = g.below(shape.size());
  shape[axis] = g.type(x).extent(static_cast<int>(axis));
  return g.weights(DType::F32, g.chance(65) ? Extents() : shape, low, high);
}

Value qonnxQuantized(GraphMaker& g, Value x) {
  const Value step = parameterOf(g, x, 0.05, 0.4);
  if (g.chance(15)) return g.call("qonnx.bipolar_quant", {x, step});
  const Value zero = real(g, g.oneOf({0.0, 0.0, 0.0, 3.0, 0.5}));
  const Attrs attrs{
      {"bit_width", g.oneOf({1, 2, 3, 4, 4, 8, 9})},
      {"signed", g.chance(50)},
      {"narrow", g.chance(30)},
      {"rounding_mode", g.oneOf({"ROUND", "ROUND", "CEIL", "FLOOR", "UP", "DOWN", "HALF_UP", "HALF_DOWN"})}};
  if (g.chance(80)) return g.call("qonnx.quant", {x, step, zero}, attrs);
  return g.call("qonnx.trunc", {x, step, zero, g.call("multiply", {step, real(g, 4)})}, attrs);
}

Value roundedAndClamped(GraphMaker& g, Value x) {
  const Attrs bounds{{"a_min", g.oneOf({-128.0, -8.0, -1.5, 0.0, 2.0})}, {"a_max", g.oneOf({3.0, 7.0, 127.0, 255.0})}};
  const bool clampsFirst = g.chance(50);
  Value steps = g.call("multiply", {x, real(g, g.real(2, 20))});
  if (clampsFirst) steps = g.call("clip", {steps}, bounds);
  Value rounded = g.call(g.oneOf({"round", "round", "floor", "ceil", "trunc", "sign"}), {steps});
  if (g.chance(25)) rounded = g.call("add", {steps, g.call("subtract", {rounded, steps})});
  if (!clampsFirst) rounded = g.call("clip", {rounded}, bounds);
  if (g.chance(20)) rounded = g.call("subtract", {rounded, real(g, g.oneOf({0.5, 3.0}))});
  return g.call(g.oneOf({"multiply", "divide"}), {rounded, parameterOf(g, x, 0.5, 2)});
}

Value thresholded(GraphMaker& g, Value x) {
  const int axis = static_cast<int>(g.below(g.type(x).rank()));
  const Value thresholds = g.weights(DType::F32, {g.type(x).extent(axis), g.oneOf({1, 3, 15, 20})}, -1, 1);
  return g.call("ltq", {x, thresholds, real(g, g.oneOf({1.0, 2.0, 0.3}))},
                {{"axis", axis}, {"inclusive", g.chance(50)}, {"bias", g.oneOf({0.0, -1.0})}});
}

Value dynamicallyQuantized(GraphMaker& g, Value x) {
  const Value low = g.call("minimum", {g.call("min", {x}), real(g, -0.25)});
  const Value high = g.call("maximum", {g.call("max", {x}), real(g, 0)});
  const Value step = g.call("divide", {g.call("subtract", {high, low}), real(g, 255)});
  const Attrs toBytes{{"out_dtype", DType::U8}};
  const Value byte = g.call("qnn.quantize", {g.call("negative", {low}), step, whole(g, 0)}, toBytes);
  const Value zero = g.call("cast", {byte}, {{"dtype", DType::I32}});
  return g.call("qnn.dequantize", {g.call("qnn.quantize", {x, step, zero}, toBytes), step, zero});
}

Value quantized(GraphMaker& g, Value x) {
  return g.oneOf({qonnxQuantized, qonnxQuantized, roundedAndClamped, thresholded, dynamicallyQuantized})(g, x);
}

Value lowBitWeights(GraphMaker& g, const Shape& shape, int64_t channelAxis, int64_t depth) {
  if (g.chance(25)) return dequantizedWeights(g, shape, channelAxis, depth);
  return g.chance(30) ? gridWeights(g, DType::F32, shape, depth) : quantized(g, g.weights(DType::F32, shape, -1, 1));
}

Value lowBitContraction(GraphMaker& g) {
  Value x = quantized(g, g.tensorOfRank(g.oneOf({2, 3, 4, 4}), DType::F32));
  if (g.chance(20)) x = g.call("nn.relu", {x});
  if (g.type(x).rank() < 4) {
    const int64_t depth = g.type(x).dim(-1);
    return g.call("nn.dense", {x, lowBitWeights(g, {channels(g, g.size(g.type(x))), depth}, 0, depth)});
  }
  if (g.chance(25))
    x = g.call("nn.max_pool2d", {x}, {{"pool_size", Shape{2, 3}}, {"padding", Shape{g.between(0, 1), 1}}});
  const Convolution conv = convolutionOf(g, x);
  return g.call("nn.conv2d", {x, lowBitWeights(g, conv.weights, conv.channelAxis == 1 ? 0 : 3, conv.depth)},
                conv.attrs);
}

/// With enough channels for Winograd's algorithm.
Value fewBitConvolution(GraphMaker& g) {
  const int64_t inputs = g.between(16, 70);
  const int64_t top = g.oneOf({1, 3, 7, 15, 63});
  const int64_t bottom = -g.between(0, top) * g.below(2);
  const Value x =
      g.input(g.uniform(DType::I8, {g.between(1, 2), inputs, g.between(3, 13), g.between(3, 13)}, -99, 99), {0, 2, 3});
  const Value levels = g.call("clip", {x}, {{"a_min", bottom}, {"a_max", bottom + top}});
  const double half = g.oneOf({1, 2, 4, 8, 14});
  const Tensor weights = g.uniform(DType::I8, {g.between(16, 50), inputs, 3, 3}, -half, half);
  if (half < 9 && g.chance(50)) {
    for (int8_t& weight : weights.elements<int8_t>()) weight = static_cast<int8_t>(2 * weight + 1);
  }
  return g.call("nn.conv2d", {levels, g.builder().constant(weights)},
                {{"padding", Shape{g.between(0, 1), g.between(0, 2)}}, {"out_dtype", DType::I32}});
}

Value roundedBlocks(GraphMaker& g) {
  const int64_t bits = g.oneOf({2, 4, 4, 8});
  const int64_t size = g.oneOf({16, 32, 64});
  const int64_t blocks = g.between(1, 5);
  const int64_t units = g.between(60, 300);
  const Value x = g.input(g.uniform(DType::F32, {g.between(1, 9), blocks * size - g.oneOf({0, 0, 0, 5})}, -2, 2), {0});
  const Value data = g.call("qnn.round_blocks", {x}, {{"block_size", size * g.oneOf({1, 1, 1, 2})}});
  const Value zero = g.chance(50) ? whole(g, 1 << (bits - 1)) : g.weights(DType::U8, {units, blocks}, 0, 1 << bits);
  const Value codes = g.weights(DType::U8, {units, blocks, size * bits / 8}, 0, 255);
  return g.call("qnn.dense_blocks", {data, codes, g.weights(DType::F32, {units, blocks}, -0.01, 0.01), zero},
                {{"bits", bits}});
}

}  // namespace

std::vector<Recipe> lowBitRecipes() {
  return {
      {"low-bit contraction", 3, lowBitContraction},
      {"few-bit convolution", 1, fewBitConvolution, 3},
      {"rounded blocks", 1, roundedBlocks, 3},
  };
}

}  // namespace irc::differential
