#include <algorithm>
#include <cmath>
#include <string>

#include "GraphMaker.h"

namespace irc::differential {
namespace {

/// Multiply-adds in one contraction; keeps the interpreter quick.
constexpr int64_t kMaxWork = 3'000'000;

Value real(GraphMaker& g, double value) { return g.builder().scalar(DType::F32, value); }
Value whole(GraphMaker& g, int64_t value) { return g.builder().scalar(DType::I32, static_cast<double>(value)); }
DType byteDType(GraphMaker& g) { return g.oneOf({DType::I8, DType::U8}); }
Value scale(GraphMaker& g) { return real(g, g.chance(30) ? g.oneOf({0.03125, 0.125}) : g.real(0.01, 0.1)); }

Value zeroPoint(GraphMaker& g, DType dtype) {
  return whole(g, (dtype == DType::U8 ? 128 : 0) + (g.chance(40) ? 0 : g.between(-20, 20)));
}

/// The number of output channels of a contraction with `work` multiply-adds for each.
int64_t channels(GraphMaker& g, int64_t work) {
  return std::clamp<int64_t>(g.extent(), 1, std::max<int64_t>(1, kMaxWork / std::max<int64_t>(1, work)));
}

/// Keeps a sum of `depth` products near 1.
double weightBound(int64_t depth) { return 2 / std::sqrt(static_cast<double>(std::max<int64_t>(1, depth))); }

/// Weights on an even grid, as those of quantized networks are.
Value gridWeights(GraphMaker& g, DType dtype, const Shape& shape, int64_t depth) {
  const double bound = weightBound(depth);
  const bool odd = g.chance(50);
  std::vector<double> values(elementCount(shape));
  for (double& value : values) value = static_cast<double>(2 * g.between(-8, 7) + (odd ? 1 : 0)) * bound / 16;
  return g.weights(Tensor::fromReals(dtype, shape, values));
}

Value weightsFor(GraphMaker& g, DType dtype, const Shape& shape, int64_t depth) {
  if (!isFloat(dtype)) return g.weights(g.data({dtype, shape}));
  if (g.chance(65)) return g.weights(dtype, shape, -weightBound(depth), weightBound(depth));
  return gridWeights(g, dtype, shape, depth);
}

Value quantizeTo(GraphMaker& g, Value x, DType dtype) {
  return g.call("qnn.quantize", {x, scale(g), zeroPoint(g, dtype)}, {{"out_dtype", dtype}});
}

Value dequantize(GraphMaker& g, Value q) {
  return g.call("qnn.dequantize", {q, scale(g), zeroPoint(g, g.type(q).dtype())});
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

/// What usually follows a contraction whose channels lie along `axis`.
Value epilogue(GraphMaker& g, Value x, int64_t axis) {
  const Type type = g.type(x);
  if (!isFloat(type.dtype())) return x;
  const auto perChannel = [&] { return g.weights(type.dtype(), {type.dim(axis)}, -1, 1); };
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

/// A float operand of a contraction, at times one that is a scale times a small integer.
Value activations(GraphMaker& g, int rank) {
  const Value x = g.tensorOfRank(rank, g.floatDType());
  if (g.type(x).dtype() != DType::F32 || g.chance(70)) return x;
  return g.chance(60) ? ltqOf(g, x) : dequantize(g, quantizeTo(g, x, byteDType(g)));
}

Value bytes(GraphMaker& g, int rank) {
  const DType dtype = byteDType(g);
  return g.chance(30) ? quantizeTo(g, g.tensorOfRank(rank, DType::F32), dtype) : g.tensorOfRank(rank, dtype);
}

/// The attributes and the weights' shape of a convolution of `x`.
struct Convolution {
  Attrs attrs;
  Shape weights;
  int64_t depth;
  int64_t channelAxis;
};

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
  const int64_t most = channels(g, type.size() / groups * elementCount(kernel));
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

Value convolution(GraphMaker& g) {
  const int spatial = g.oneOf({1, 2, 2, 2, 2, 2, 2, 2, 2, 3});
  Value x = activations(g, spatial + 2);
  if (spatial == 2 && g.chance(15)) {
    const Attr::List widths = {Shape{0, 0}, Shape{0, 0}, Shape{1, g.between(0, 2)}, Shape{g.between(0, 2), 1}};
    x = g.call("nn.pad", {x, real(g, g.oneOf({0, 0, 1}))}, {{"pad_width", widths}});
  }
  const Convolution conv = convolutionOf(g, x);
  const Value weights = weightsFor(g, g.type(x).dtype(), conv.weights, conv.depth);
  return epilogue(g, g.call(fmt::format("nn.conv{}d", spatial), {x, weights}, conv.attrs), conv.channelAxis);
}

/// Layers that are wide enough for Winograd's algorithm and integer dot products, and that share borders and kernels.
Value imageBlock(GraphMaker& g) {
  const auto width = [&] { return g.oneOf<int64_t>({16, 24, 32, 33, 40}); };
  Value x = g.param(g.data({DType::F32, {g.oneOf({1, 1, 2}), width(), g.between(4, 13), g.between(4, 13)}}));
  const bool quantized = g.chance(35);
  const auto layer = [&](Value input, int64_t size, int64_t out, int64_t groups) {
    const int64_t in = g.type(input).dim(1) / groups;
    const Value weights = quantized ? gridWeights(g, DType::F32, {out, in, size, size}, in * size * size)
                                    : weightsFor(g, DType::F32, {out, in, size, size}, in * size * size);
    const Attrs attrs = {{"padding", Shape{size / 2, size / 2}}, {"groups", groups}};
    return epilogue(g, g.call("nn.conv2d", {quantized ? ltqOf(g, input) : input, weights}, attrs), 1);
  };
  for (int64_t left = g.between(1, 3); left > 0; --left) {
    const int64_t in = g.type(x).dim(1);
    switch (g.below(6)) {
      case 0: x = layer(x, 1, width(), 1); break;
      case 1: x = layer(x, 3, in, g.chance(70) || in % 2 != 0 ? in : 2); break;
      case 2: x = g.call("add", {x, layer(x, 3, in, 1)}); break;
      case 3:
        x = g.call("concatenate", {g.builder().tuple({layer(x, 3, 16, 1), layer(x, 1, g.between(3, 20), 1)})},
                   {{"axis", 1}});
        break;
      default: x = layer(x, 3, width(), 1);
    }
  }
  return x;
}

/// Few results of many terms, which threads share.
Value longReduction(GraphMaker& g) {
  const Shape shape = {g.between(1, 2), g.between(33'000, 40'000)};
  if (g.chance(30)) {
    const Value x = g.param(g.data({byteDType(g), shape}));
    return g.call("nn.dense", {x, g.weights(g.data({DType::I8, {2, shape[1]}}))}, {{"out_dtype", DType::I32}});
  }
  const Value x = g.param(g.data({g.oneOf({DType::F32, DType::I32}), shape}));
  return g.call(g.oneOf({"sum", "max", "mean", "argmin"}), {x}, {{"axis", Shape{1}}});
}

Value transposedConvolution(GraphMaker& g) {
  const Value x = g.tensorOfRank(4, g.floatDType());
  const Type type = g.type(x);
  const int64_t size = g.between(2, 4);
  const int64_t step = g.between(1, 2);
  const int64_t out = channels(g, type.size() * size * size * step * step);
  const Value weights = weightsFor(g, type.dtype(), {type.dim(1), out, size, size}, type.dim(1) * size);
  const Attrs attrs = {{"channels", out},
                       {"kernel_size", Shape{size, size}},
                       {"strides", Shape{step, step}},
                       {"padding", Shape{g.between(0, 1), g.between(0, 1)}},
                       {"output_padding", Shape{g.below(step), g.below(step)}}};
  return epilogue(g, g.call("nn.conv2d_transpose", {x, weights}, attrs), 1);
}

Value matrixProduct(GraphMaker& g) {
  const int rank = g.oneOf({2, 2, 3});
  const Value x = g.chance(85) ? activations(g, rank) : g.tensorOfRank(rank, g.oneOf({DType::I8, DType::I32}));
  const Type type = g.type(x);
  const int64_t columns = channels(g, type.size());
  const bool flipsX = g.chance(15);
  const bool flipsWeights = g.chance(50);
  Attrs attrs;
  if (type.dtype() == DType::I8) attrs.set("out_dtype", DType::I32);
  if (g.chance(45)) {
    const int64_t depth = type.dim(-1);
    const Value weights = flipsX ? g.call("transpose", {weightsFor(g, type.dtype(), {depth, columns}, depth)})
                                 : weightsFor(g, type.dtype(), {columns, depth}, depth);
    return epilogue(g, g.call("nn.dense", {x, weights}, attrs.set("units", columns)), rank - 1);
  }
  const int64_t depth = type.dim(flipsX ? -2 : -1);
  Shape shape = flipsWeights ? Shape{columns, depth} : Shape{depth, columns};
  if (rank == 3) shape.insert(shape.begin(), g.chance(75) ? type.dim(0) : 1);
  if (rank == 2) attrs.set("units", columns);
  attrs.set("transpose_a", flipsX).set("transpose_b", flipsWeights);
  const Value weights = weightsFor(g, type.dtype(), shape, depth);
  return epilogue(g, g.call(rank == 3 ? "nn.batch_matmul" : "nn.matmul", {x, weights}, attrs), rank - 1);
}

Value heads(GraphMaker& g) {
  const Value x = g.tensorOfRank(3, DType::F32);
  const Type type = g.type(x);
  const int64_t count = g.between(1, 3);
  const int64_t width = count * channels(g, type.size() * count);
  const Value weights = weightsFor(g, DType::F32, {type.dim(2), width}, type.dim(2));
  return g.call("nn.multihead_q", {x, weights, g.weights(DType::F32, {width}, -1, 1)}, {{"heads", count}});
}

Value attention(GraphMaker& g) {
  const Value query = g.tensorOfRank(3, DType::F32);
  const Type type = g.type(query);
  const Type memory(DType::F32, {type.dim(0), channels(g, 2 * type.size()), type.dim(2)});
  Value scores = g.call("nn.batch_matmul", {query, g.operand(memory)}, {{"transpose_b", true}});
  scores = g.call("multiply", {scores, real(g, 1 / std::sqrt(static_cast<double>(type.dim(2))))});
  if (g.chance(50)) scores = g.call("add", {scores, g.broadcastOperand(scores, DType::F32)});
  return g.call("nn.batch_matmul", {g.call("nn.softmax", {scores}), g.operand(memory)});
}

Value pool(GraphMaker& g) {
  const Value x = g.tensorOfRank(4, g.chance(80) ? g.floatDType() : byteDType(g));
  const std::string kind = g.oneOf({"max", "avg"});
  Attrs attrs = {{"layout", g.chance(80) ? "NCHW" : "NHWC"}};
  if (g.chance(25)) return g.call("nn.global_" + kind + "_pool2d", {x}, attrs);
  if (g.chance(15)) {
    return g.call("nn.adaptive_" + kind + "_pool2d", {x}, attrs.set("output_size", Shape{g.smallExtent(), 2}));
  }
  const auto pair = [&](int64_t low, int64_t high) { return Shape{g.between(low, high), g.between(low, high)}; };
  attrs.set("pool_size", pair(2, 3)).set("strides", pair(1, 2)).set("padding", pair(0, 1));
  attrs.set("ceil_mode", g.chance(30));
  if (kind == "avg") attrs.set("count_include_pad", g.chance(50));
  return g.call("nn." + kind + "_pool2d", {x}, attrs);
}

Value image(GraphMaker& g) {
  const Value x = g.tensorOfRank(4, DType::F32);
  switch (g.below(5)) {
    case 0: return g.call("nn.upsampling", {x}, {{"scale_h", 2.0}, {"scale_w", 2.0}});
    case 1: return g.call(g.oneOf({"nn.depth_to_space", "nn.space_to_depth"}), {x}, {{"block_size", 2}});
    case 2: return g.call("nn.lrn", {x}, {{"size", 3}});
    default:
      return g.call("image.resize2d", {x},
                    {{"size", Shape{g.between(1, 12), g.between(1, 12)}},
                     {"method", g.oneOf({"nearest_neighbor", "linear", "cubic"})},
                     {"coordinate_transformation_mode", g.oneOf({"half_pixel", "asymmetric", "align_corners"})}});
  }
}

Value norm(GraphMaker& g) {
  const Value x = g.floatTensor(2);
  const Type type = g.type(x);
  const int64_t axis = g.chance(65) ? -1 : g.axisOf(x);
  const auto vector = [&](int64_t along) { return g.weights(type.dtype(), {type.dim(along)}, -2, 2); };
  const Attrs rows = {{"axis", Shape{axis}}, {"keepdims", true}};
  switch (g.below(8)) {
    case 0: return g.call("nn.softmax", {x}, {{"axis", axis}});
    case 1: return g.call("nn.log_softmax", {x}, {{"axis", axis}});
    case 2: return g.call("nn.layer_norm", {x, vector(axis), vector(axis)}, {{"axis", axis}});
    case 3: return g.call("nn.instance_norm", {x, vector(1), vector(1)});
    case 4: return g.call("nn.group_norm", {x, vector(1), vector(1)}, {{"num_groups", 2 - type.dim(1) % 2}});
    case 5: return batchNorm(g, x, 1);
    case 6: {
      const Value powers = g.call("exp", {g.call("subtract", {x, g.call("max", {x}, rows)})});
      return g.call("divide", {powers, g.call("sum", {powers}, rows)});
    }
    default: {
      const Value centred = g.call("subtract", {x, g.call("mean", {x}, rows)});
      const Value variance = g.call("mean", {g.call("power", {centred, g.builder().scalar(type.dtype(), 2)})}, rows);
      return g.call("divide",
                    {centred, g.call("sqrt", {g.call("add", {variance, g.builder().scalar(type.dtype(), 1e-3)})})});
    }
  }
}

Value ltq(GraphMaker& g) { return ltqOf(g, g.tensorOfRank(g.between(1, 4), DType::F32)); }

Value quantizedElementwise(GraphMaker& g) {
  const Value q = bytes(g, g.between(1, 4));
  const DType dtype = g.type(q).dtype();
  const auto zero = [&] { return zeroPoint(g, dtype); };
  switch (g.below(5)) {
    case 0: return dequantize(g, q);
    case 1: return quantizeTo(g, g.call(g.oneOf({"nn.relu", "tanh", "abs"}), {dequantize(g, q)}), byteDType(g));
    case 2:
      return g.call(g.oneOf({"qnn.add", "qnn.subtract", "qnn.mul"}),
                    {q, g.broadcastOperand(q, dtype), scale(g), zero(), scale(g), zero(), scale(g), zero()});
    case 3:
      return g.call(g.oneOf({"qnn.rsqrt", "qnn.rsqrt", "qnn.sqrt", "qnn.sigmoid", "qnn.hardswish"}),
                    {q, scale(g), zero(), scale(g), zero()});
    default:
      return g.call("qnn.requantize", {q, scale(g), zero(), scale(g), zero()},
                    {{"out_dtype", dtype}, {"rounding", g.oneOf({"UPWARD", "TONEAREST"})}});
  }
}

Value quantizedContraction(GraphMaker& g) {
  const bool convolves = g.chance(60);
  const Value x = bytes(g, convolves ? 4 : 2);
  const Type type = g.type(x);
  const int64_t units = channels(g, type.size());
  Convolution conv =
      convolves ? convolutionOf(g, x) : Convolution{{{"units", units}}, {units, type.dim(1)}, type.dim(1), 1};
  const DType weightType = g.chance(80) ? DType::I8 : DType::U8;
  const Value weights = weightsFor(g, weightType, conv.weights, conv.depth);
  const DType out = byteDType(g);
  if (g.chance(25)) {
    const Value product =
        g.call(convolves ? "nn.conv2d" : "nn.dense", {dequantize(g, x), dequantize(g, weights)}, conv.attrs);
    return g.call("qnn.quantize", {product, real(g, g.real(0.1, 1) * std::sqrt(conv.depth)), zeroPoint(g, out)},
                  {{"out_dtype", out}});
  }
  const Value weightZero = g.chance(60) ? whole(g, 0) : zeroPoint(g, weightType);
  Value sum = g.call(convolves ? "qnn.conv2d" : "qnn.dense",
                     {x, weights, zeroPoint(g, type.dtype()), weightZero, scale(g), scale(g)},
                     conv.attrs.set("out_dtype", DType::I32));
  if (g.chance(20)) return sum;
  const int64_t count = g.type(sum).dim(conv.channelAxis);
  sum = g.call("nn.bias_add", {sum, g.weights(DType::I32, {count}, -5000, 5000)}, {{"axis", conv.channelAxis}});
  const double step = 1e-3 / std::sqrt(conv.depth);
  const Value scales =
      g.builder().constant(g.uniform(DType::F32, g.chance(50) ? Shape{count} : Shape{}, step / 4, step));
  return g.call("qnn.requantize", {sum, scales, whole(g, 0), scale(g), zeroPoint(g, out)},
                {{"axis", conv.channelAxis}, {"out_dtype", out}});
}

}  // namespace

std::vector<Recipe> networkRecipes() {
  return {
      {"convolution", 10, convolution},
      {"image block", 3, imageBlock},
      {"long reduction", 1, longReduction},
      {"transposed convolution", 1, transposedConvolution},
      {"matrix product", 9, matrixProduct},
      {"heads", 1, heads},
      {"attention", 2, attention},
      {"pool", 4, pool},
      {"image", 2, image},
      {"norm", 6, norm},
      {"ltq", 2, ltq},
      {"quantized elementwise", 3, quantizedElementwise},
      {"quantized contraction", 4, quantizedContraction},
  };
}

}  // namespace irc::differential
