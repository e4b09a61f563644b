#include <algorithm>
#include <cmath>
#include <string>

#include "Layers.h"

namespace irc::differential {
namespace {

/// A float operand of a contraction, at times one that is a scale times a small integer.
Value activations(GraphMaker& g, int rank) {
  const Value x = g.tensorOfRank(rank, g.floatDType());
  if (g.type(x).dtype() != DType::F32 || g.chance(70)) return x;
  return g.chance(60) ? ltqOf(g, x) : dequantize(g, quantizeTo(g, x, byteDType(g)));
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

/// Few results of many terms, which threads share.
Value longReduction(GraphMaker& g) {
  const Shape shape = {g.between(1, 2), g.between(33'000, 40'000)};
  if (g.chance(30)) {
    const Value x = g.param(g.data({byteDType(g), shape}));
    return g.call("nn.dense", {x, g.weights(g.data({DType::I8, {2, shape[1]}}))}, {{"out_dtype", DType::I32}});
  }
  const Value x = g.input(g.data({g.oneOf({DType::F32, DType::I32}), shape}), {0, 1});
  return g.call(g.oneOf({"sum", "max", "mean", "argmin"}), {x}, {{"axis", Shape{1}}});
}

Value transposedConvolution(GraphMaker& g) {
  const Value x = g.tensorOfRank(4, g.floatDType());
  const Type type = g.type(x);
  const int64_t size = g.between(2, 4);
  const int64_t step = g.between(1, 2);
  const int64_t out = channels(g, g.size(type) * size * size * step * step);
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
  const int64_t columns = channels(g, g.size(type));
  const bool flipsX = g.chance(15);
  const bool flipsWeights = g.chance(50);
  Attrs attrs;
  if (type.dtype() == DType::I8) attrs.set("out_dtype", DType::I32);
  if (g.chance(45)) {
    const Extent depth = type.extent(-1);
    const Value weights = flipsX
                              ? g.call("transpose", {weightsFor(g, type.dtype(), {depth, columns}, g.largest(depth))})
                              : weightsFor(g, type.dtype(), {columns, depth}, g.largest(depth));
    return epilogue(g, g.call("nn.dense", {x, weights}, attrs.set("units", columns)), rank - 1);
  }
  const Extent depth = type.extent(flipsX ? -2 : -1);
  const Extent width = rank == 3 ? g.mayOpen(columns, 25) : columns;
  Extents shape = flipsWeights ? Extents{width, depth} : Extents{depth, width};
  if (rank == 3) shape.insert(shape.begin(), g.chance(75) ? type.extent(0) : 1);
  if (rank == 2) attrs.set("units", columns);
  attrs.set("transpose_a", flipsX).set("transpose_b", flipsWeights);
  const Value weights = weightsFor(g, type.dtype(), shape, g.largest(depth));
  return epilogue(g, g.call(rank == 3 ? "nn.batch_matmul" : "nn.matmul", {x, weights}, attrs), rank - 1);
}

Value einsum(GraphMaker& g) {
  const Value x = g.tensorOfRank(3, DType::F32);
  const Type type = g.type(x);
  const int64_t columns = channels(g, g.size(type));
  const bool batched = g.chance(50);
  const Extents shape =
      batched ? Extents{type.extent(1), columns, type.extent(0)} : Extents{type.extent(2), type.extent(0), columns};
  const Value weights = weightsFor(g, DType::F32, shape, g.largest(shape.product()) / columns);
  return g.call("einsum", {g.builder().tuple({x, weights})}, {{"equation", batched ? "bkm,knb->mbn" : "amb,ban->nm"}});
}

Value heads(GraphMaker& g) {
  const Value x = g.tensorOfRank(3, DType::F32);
  const Type type = g.type(x);
  const int64_t count = g.between(1, 3);
  const int64_t width = count * channels(g, g.size(type) * count);
  const Value weights = weightsFor(g, DType::F32, {type.dim(2), width}, type.dim(2));
  return g.call("nn.multihead_q", {x, weights, g.weights(DType::F32, {width}, -1, 1)}, {{"heads", count}});
}

Value attention(GraphMaker& g) {
  const Value query = g.tensorOfRank(3, DType::F32);
  const Type type = g.type(query);
  const Type memory(DType::F32, {type.extent(0), g.mayOpen(channels(g, 2 * g.size(type))), type.extent(2)});
  Value scores = g.call("nn.batch_matmul", {query, g.operand(memory)}, {{"transpose_b", true}});
  scores = g.call("multiply", {scores, real(g, 1 / std::sqrt(static_cast<double>(g.largest(type.extent(2)))))});
  if (g.chance(50)) scores = g.call("add", {scores, g.broadcastOperand(scores, DType::F32)});
  return g.call("nn.batch_matmul", {g.call("nn.softmax", {scores}), g.operand(memory)});
}

Value pool(GraphMaker& g) {
  const int spatial = g.oneOf({1, 2, 2, 2, 2, 2, 2, 3});
  const Value x = g.tensorOfRank(spatial + 2, g.chance(80) ? g.floatDType() : byteDType(g));
  const std::string kind = g.oneOf({"max", "avg"});
  if (spatial != 2) {
    return g.call(fmt::format("nn.{}_pool{}d", kind, spatial), {x},
                  {{"pool_size", Shape(spatial, g.between(2, 3))},
                   {"strides", Shape(spatial, g.between(1, 2))},
                   {"padding", Shape(spatial, g.between(0, 1))}});
  }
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
  const auto vector = [&](int64_t along) { return g.weights(type.dtype(), {type.extent(along)}, -2, 2); };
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

}  // namespace

std::vector<Recipe> networkRecipes() {
  return {
      {"convolution", 10, convolution},
      {"long reduction", 1, longReduction},
      {"transposed convolution", 1, transposedConvolution},
      {"matrix product", 9, matrixProduct},
      {"einsum", 1, einsum},
      {"heads", 1, heads},
      {"attention", 2, attention},
      {"pool", 4, pool},
      {"image", 2, image},
      {"norm", 6, norm},
  };
}

}  // namespace irc::differential
