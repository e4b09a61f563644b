#include <cmath>

#include "Layers.h"

namespace irc::differential {
namespace {

Value bytes(GraphMaker& g, int rank) {
  const DType dtype = byteDType(g);
  return g.chance(30) ? quantizeTo(g, g.tensorOfRank(rank, DType::F32), dtype) : g.tensorOfRank(rank, dtype);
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
  const int64_t units = channels(g, g.size(type));
  Convolution conv =
      convolves ? convolutionOf(g, x) : Convolution{{{"units", units}}, {units, type.dim(1)}, type.dim(1), 1};
  const DType weightType = g.chance(80) ? DType::I8 : DType::U8;
  const Value weights = weightsFor(g, weightType, conv.weights, conv.depth);
  const DType out = byteDType(g);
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

/// The edges of a traced quantizer's intervals, the thresholds within them, and their widths.
struct Intervals {
  Values edges;
  Values thresholds;
  Values widths;
};

/// As N2UQ computes them from its learned widths.
Intervals learnedIntervals(GraphMaker& g, int64_t count) {
  const double step = 2.0 / static_cast<double>(count);
  const Value learned = g.weights(DType::F32, {count}, -step / 8, 2 * step);
  const Value least = g.weights(DType::F32, {1}, 1e-3, 2e-3);
  const Value clamped = g.call("where", {g.call("greater", {learned, least}), learned, least});
  const auto half = [&](Value width) { return g.call("divide", {width, real(g, 2)}); };
  Intervals all{.edges = {g.weights(DType::F32, {1}, -0.5, 0)}};
  for (int64_t i = 0; i < count; ++i) {
    const Value width = g.call("take", {clamped, whole(g, i)}, {{"axis", 0}});
    const Value gap = i == 0 ? half(width) : g.call("add", {half(all.widths.back()), half(width)});
    all.thresholds.push_back(g.call("add", {i == 0 ? all.edges[0] : all.thresholds.back(), gap}));
    all.edges.push_back(g.call("add", {all.edges.back(), width}));
    all.widths.push_back(width);
  }
  return all;
}

/// Of constant widths. Quarters meet the data exactly, and a negative width makes the chain no quantizer.
Intervals fixedIntervals(GraphMaker& g, int64_t count) {
  Intervals all{.edges = {g.weights(DType::F32, {}, -0.5, -0.5)}};
  for (int64_t i = 0; i < count; ++i) {
    all.widths.push_back(real(g, g.chance(40) ? 0.25 : g.real(-0.02, 0.6)));
    all.edges.push_back(g.call("add", {all.edges.back(), all.widths.back()}));
    all.thresholds.push_back(all.edges.back());
  }
  return all;
}

/// A quantizer as a tracer leaves it: stairs of `where`s, and at times the ramp that training adds and subtracts.
Value tracedLtq(GraphMaker& g) {
  Value x = g.tensorOfRank(g.between(1, 4), DType::F32);
  if (g.chance(60)) x = g.call("multiply", {x, g.weights(DType::F32, {1}, 0.5, 2)});
  const int64_t count = g.oneOf({1, 2, 3, 3, 3, 5, 7, 7, 15});
  const double step = g.chance(70) ? 2.0 / static_cast<double>(count) : g.real(0.1, 1);
  const Intervals intervals = g.chance(60) ? learnedIntervals(g, count) : fixedIntervals(g, count);
  const auto above = [&](Value threshold, Value then, Value otherwise) {
    return g.call("where", {g.call("greater", {x, threshold}), then, otherwise});
  };
  const auto level = [&](int64_t i) { return real(g, step * static_cast<double>(i)); };

  Value stairs = g.chance(50) ? level(0) : g.call("zeros_like", {x});
  for (int64_t i = 0; i < count; ++i) {
    stairs = above(intervals.thresholds[i], level(g.chance(2) ? i + 2 : i + 1), stairs);
  }
  if (count <= 7 && g.chance(50)) {
    Value ramp = level(0);
    for (int64_t i = 0; i < count; ++i) {
      const Value slope = g.call("divide", {level(1), intervals.widths[i]});
      const Value rise = g.call("multiply", {slope, g.call("subtract", {x, intervals.edges[i]})});
      ramp = above(intervals.edges[i], g.call("add", {rise, level(i)}), ramp);
    }
    ramp = above(intervals.edges.back(), level(count), ramp);
    stairs = g.call("subtract", {g.call("add", {stairs, ramp}), ramp});
  }
  if (g.chance(10)) g.offer(stairs);
  return g.chance(60) ? g.call("multiply", {stairs, g.weights(DType::F32, {1}, 0.5, 2)}) : stairs;
}

/// An operator that a fake-quantized region may have besides its arithmetic.
Value moveOrClamp(GraphMaker& g, Value x) {
  const int rank = g.type(x).rank();
  switch (g.below(rank == 4 ? 8 : 5)) {
    case 0: return g.call("nn.relu", {x});
    case 1: return g.call("clip", {x}, {{"a_min", g.real(-2, 0)}, {"a_max", g.oneOf({1.0, 6.0})}});
    case 2: return g.call(g.oneOf({"minimum", "maximum"}), {x, real(g, g.real(-1, 1))});
    case 3: return g.call("transpose", {x});
    case 4: return g.call("nn.pad", {x, real(g, g.oneOf({0.0, 0.7}))}, {{"pad_width", Attr::List(rank, Shape{1, 0})}});
    case 5: return g.call("nn.max_pool2d", {x}, {{"pool_size", Shape{2, 2}}, {"padding", Shape{1, 1}}});
    case 6:
      return g.call("layout_transform", {x}, {{"src_layout", "NCHW"}, {"dst_layout", g.oneOf({"NHWC", "NCHW4c"})}});
    default: return g.call("nn.upsampling", {x}, {{"scale_h", 2.0}, {"scale_w", 2.0}});
  }
}

Value fakeContraction(GraphMaker& g, Value x) {
  const Type type = g.type(x);
  const int64_t depth = type.dim(-1);
  const int64_t units = channels(g, g.size(type));
  int64_t axis = type.rank() - 1;
  if (type.rank() == 4) {
    const Convolution conv = convolutionOf(g, x);
    axis = conv.channelAxis;
    x = g.call("nn.conv2d", {x, dequantizedWeights(g, conv.weights, axis == 1 ? 0 : 3, conv.depth)}, conv.attrs);
  } else if (type.rank() == 3 && g.chance(60)) {
    x = g.call("nn.batch_matmul", {x, dequantize(g, g.operand({byteDType(g), {type.extent(0), units, depth}}))},
               {{"transpose_b", true}});
  } else if (type.rank() == 2 && g.chance(40)) {
    x = g.call("nn.matmul", {x, dequantizedWeights(g, {depth, units}, 1, depth)}, {{"units", units}});
  } else {
    x = g.call("nn.dense", {x, dequantizedWeights(g, {units, depth}, 0, depth)}, {{"units", units}});
  }
  if (g.chance(40)) return x;
  return g.call("nn.bias_add", {x, g.weights(DType::F32, {g.type(x).dim(axis)}, -1, 1)}, {{"axis", axis}});
}

/// Float operators between `qnn.dequantize` and `qnn.quantize`.
Value fakeQuantized(GraphMaker& g) {
  const Value q = bytes(g, g.oneOf({2, 3, 4, 4}));
  const Type type = g.type(q);
  Value x = dequantize(g, q);
  if (g.chance(15)) g.offer(x);
  switch (g.below(8)) {
    case 0: x = moveOrClamp(g, x); break;
    case 1: x = g.call(g.oneOf({"abs", "erf", "exp", "log", "rsqrt", "sigmoid", "sqrt", "tanh"}), {x}); break;
    case 2:
      x = g.call(g.oneOf({"add", "subtract", "multiply"}), {x, dequantize(g, g.broadcastOperand(q, type.dtype()))});
      break;
    case 3:
      x = g.call("concatenate", {g.builder().tuple({x, dequantize(g, g.operand(type))})}, {{"axis", g.axisOf(x)}});
      break;
    case 4:
      x = type.rank() == 4 ? g.call("nn.avg_pool2d", {x},
                                    {{"pool_size", Shape{g.between(2, 3), 3}},
                                     {"padding", Shape{1, 1}},
                                     {"count_include_pad", g.chance(50)}})
                           : g.call("mean", {x}, {{"axis", Shape{g.axisOf(x)}}});
      break;
    default: x = fakeContraction(g, x);
  }
  while (g.chance(30)) x = moveOrClamp(g, x);
  const DType out = g.chance(80) ? type.dtype() : byteDType(g);
  return g.call("qnn.quantize", {x, scale(g), zeroPoint(g, out)},
                {{"out_dtype", out}, {"rounding", g.oneOf({"TONEAREST", "TOEVEN"})}});
}

}  // namespace

std::vector<Recipe> quantizedRecipes() {
  return {
      {"ltq", 2, ltq},
      {"traced ltq", 2, tracedLtq},
      {"quantized elementwise", 3, quantizedElementwise},
      {"quantized contraction", 3, quantizedContraction},
      {"fake-quantized", 4, fakeQuantized},
  };
}

}  // namespace irc::differential
