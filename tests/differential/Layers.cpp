#include "Layers.h"

#include <algorithm>
#include <cmath>

namespace irc::differential {
namespace {

/// Multiply-adds in one contraction; keeps the interpreter quick.
constexpr int64_t kMaxWork = 3'000'000;

}  // namespace

Value real(GraphMaker& g, double value) { return g.builder().scalar(DType::F32, value); }
Value whole(GraphMaker& g, int64_t value) { return g.builder().scalar(DType::I32, static_cast<double>(value)); }
DType byteDType(GraphMaker& g) { return g.oneOf({DType::I8, DType::U8}); }
Value scale(GraphMaker& g) { return real(g, g.chance(30) ? g.oneOf({0.03125, 0.125}) : g.real(0.01, 0.1)); }

Value zeroPoint(GraphMaker& g, DType dtype) {
  return whole(g, (dtype == DType::U8 ? 128 : 0) + (g.chance(40) ? 0 : g.between(-20, 20)));
}

int64_t channels(GraphMaker& g, int64_t work) {
  return std::clamp<int64_t>(g.extent(), 1, std::max<int64_t>(1, kMaxWork / std::max<int64_t>(1, work)));
}

double weightBound(int64_t depth) { return 2 / std::sqrt(static_cast<double>(std::max<int64_t>(1, depth))); }

Value gridWeights(GraphMaker& g, DType dtype, const Shape& shape, int64_t depth) {
  const double bound = weightBound(depth);
  const bool odd = g.chance(50);
  std::vector<double> values(elementCount(shape));
  for (double& value : values) value = static_cast<double>(2 * g.between(-8, 7) + (odd ? 1 : 0)) * bound / 16;
  return g.weights(Tensor::fromReals(dtype, shape, values));
}

Value weightsFor(GraphMaker& g, DType dtype, const Extents& shape, int64_t depth) {
  if (!isFloat(dtype)) return g.weights(g.data({dtype, shape}), shape);
  if (shape.isOpen() || g.chance(65)) return g.weights(dtype, shape, -weightBound(depth), weightBound(depth));
  return gridWeights(g, dtype, shape.values(), depth);
}

Value quantizeTo(GraphMaker& g, Value x, DType dtype) {
  return g.call("qnn.quantize", {x, scale(g), zeroPoint(g, dtype)}, {{"out_dtype", dtype}});
}

Value dequantize(GraphMaker& g, Value q) {
  return g.call("qnn.dequantize", {q, scale(g), zeroPoint(g, g.type(q).dtype())});
}

Value dequantizedWeights(GraphMaker& g, const Shape& shape, int64_t channelAxis, int64_t depth) {
  const DType dtype = g.chance(80) ? DType::I8 : DType::U8;
  const double step = weightBound(depth) / 128;
  const Tensor scales = g.uniform(DType::F32, g.chance(50) ? Shape{shape[channelAxis]} : Shape{}, step / 2, step);
  return g.call("qnn.dequantize",
                {weightsFor(g, dtype, shape, depth), g.builder().constant(scales), zeroPoint(g, dtype)},
                {{"axis", channelAxis}});
}

Value ltqOf(GraphMaker& g, Value x) {
  const int64_t bits = g.chance(85) ? g.between(1, 4) : g.between(5, 8);
  const int64_t count = (int64_t{1} << bits) - 1;
  const double step = 2.0 / static_cast<double>(count);
  if (g.chance(50)) {
    const auto one = [&](double low, double high) { return g.weights(DType::F32, {1}, low, high); };
    return g.call("ltq",
                  {x, g.weights(DType::F32, {count}, -step / 8, 2 * step), one(-0.5, 0), one(0.5, 2), one(0.5, 2)},
                  {{"num_bits", bits}});
  }
  std::vector<double> thresholds(count);
  double level = -0.5;
  for (double& threshold : thresholds) threshold = level += g.chance(30) ? 0.25 : g.real(0.2 * step, 2 * step);
  return g.call("ltq", {x, g.weights(Tensor::fromReals(DType::F32, {count}, thresholds)), real(g, step)});
}

Value batchNorm(GraphMaker& g, Value x, int64_t axis) {
  const Type type = g.type(x);
  const auto vector = [&](double low, double high) {
    return g.builder().constant(g.uniform(type.dtype(), {type.dim(axis)}, low, high));
  };
  const Value mean = g.weights(type.dtype(), {type.dim(axis)}, -1, 1);
  const Attrs attrs = {{"axis", axis}, {"scale", g.chance(90)}, {"center", g.chance(90)}};
  return g.builder().field(g.call("nn.batch_norm", {x, vector(-2, 2), vector(-1, 1), mean, vector(0.2, 2)}, attrs), 0);
}

Value epilogue(GraphMaker& g, Value x, int64_t axis) {
  const Type type = g.type(x);
  if (!isFloat(type.dtype())) return x;
  const auto perChannel = [&] { return g.weights(type.dtype(), {type.extent(axis)}, -1, 1); };
  if (g.chance(50)) x = g.call("nn.bias_add", {x, perChannel()}, {{"axis", axis}});
  if (g.chance(30)) x = batchNorm(g, x, axis);
  if (g.chance(10)) x = g.call("multiply", {x, g.builder().scalar(type.dtype(), g.real(-2, 2))});
  if (g.chance(25)) x = g.call("add", {x, g.operand(type)});
  if (g.chance(15)) g.offer(x);
  switch (g.below(8)) {
    case 0:
    case 1: return g.call("nn.relu", {x});
    case 2: return g.call("multiply", {x, g.call("sigmoid", {x})});
    case 3: return g.call("nn.prelu", {x, perChannel()}, {{"axis", axis}});
    case 4: return g.call("nn.leaky_relu", {x}, {{"alpha", 0.1}});
    case 5: return type.dtype() == DType::F32 ? ltqOf(g, x) : x;
    default: return x;
  }
}

Convolution convolutionOf(GraphMaker& g, Value x) {
  const Type type = g.type(x);
  const int spatial = type.rank() - 2;
  const bool channelsLast = spatial == 2 && g.chance(25);
  const int64_t in = type.dim(channelsLast ? -1 : 1);
  const int64_t groups = g.chance(20) ? in : (in % 2 == 0 && g.chance(15) ? 2 : 1);
  const bool common = g.chance(55);
  const int64_t size = g.oneOf({1, 3, 3});
  const int64_t step = g.oneOf({1, 1, 1, 2});
  Shape kernel, strides, dilation, padding(2 * spatial);
  for (int axis = 0; axis < spatial; ++axis) {
    kernel.push_back(common ? size : g.oneOf({1, 2, 3, 5}));
    strides.push_back(common ? step : g.between(1, 3));
    dilation.push_back(common ? 1 : g.oneOf({1, 1, 2}));
  }
  for (int64_t& side : padding) side = common ? size / 2 : g.between(0, 2);
  const int64_t most = channels(g, g.size(type) / groups * elementCount(kernel));
  const int64_t out =
      groups == in && in > 1 ? in * g.oneOf({1, 1, 1, 2}) : std::max<int64_t>(1, most / groups) * groups;
  Convolution conv{{{"strides", strides},
                    {"padding", padding},
                    {"dilation", dilation},
                    {"groups", groups},
                    {"channels", out},
                    {"kernel_size", kernel}},
                   kernel,
                   in / groups * elementCount(kernel),
                   channelsLast ? 3 : 1};
  if (channelsLast) {
    conv.attrs.set("data_layout", "NHWC").set("kernel_layout", "HWIO");
    conv.weights.insert(conv.weights.end(), {in / groups, out});
  } else {
    conv.weights.insert(conv.weights.begin(), {out, in / groups});
  }
  return conv;
}

}  // namespace irc::differential
