// The blocks of well-known networks, which the planner takes as wholes, at sizes that no tile divides.

#include <cmath>
#include <optional>

#include "Layers.h"

namespace irc::differential {
namespace {

/// Builds the float32 layers of one block, all in one number format.
class Block {
 public:
  explicit Block(GraphMaker& g) : g_(g), format_(g.chance(70) ? Format::Float : g.oneOf({Format::Ltq, Format::Qdq})) {}

  /// A new input, whose channels may grow to `widest` before the interpreter gets slow.
  Value image(int64_t channels, int64_t widest) {
    const auto side = [&] { return g_.oneOf<int64_t>({3, 5, 7, 7, 8, 9, 11, 13, 14, 17, 19, 23, 29, 37}); };
    Shape shape;
    do {
      shape = {g_.oneOf({1, 1, 1, 2, 3}), widest, side(), side()};
    } while (elementCount(shape) > (g_.isLarge() ? 24'000 : 8'000));
    shape[1] = channels;
    return g_.input(g_.data({DType::F32, shape}), g_.chance(50) && shape[0] > 1 ? Shape{0} : Shape{0, 2, 3});
  }

  int64_t width(Value x) const { return g_.type(x).dim(1); }

  /// Keeps the size of the image, but for `stride`.
  Value convolve(Value x, int64_t out, int64_t size, int64_t stride = 1, int64_t groups = 1) {
    const int64_t in = width(x) / groups;
    const int64_t before = size / 2 - (stride > 1 && size > 1 && g_.chance(30) ? 1 : 0);
    return g_.call("nn.conv2d", {operand(x), weights({out, in, size, size})},
                   {{"padding", Shape{before, before, size / 2, size / 2}},
                    {"strides", Shape{stride, stride}},
                    {"groups", groups}});
  }

  Value dense(Value x, int64_t out) {
    x = g_.call("nn.dense", {operand(x), weights({out, g_.type(x).dim(-1)})}, {{"units", out}});
    return g_.chance(80) ? g_.call("add", {x, g_.weights(DType::F32, {out}, -1, 1)}) : x;
  }

  Value shift(Value x) {
    if (g_.chance(30)) return batchNorm(g_, x, 1);
    return g_.chance(85) ? g_.call("nn.bias_add", {x, g_.weights(DType::F32, {width(x)}, -1, 1)}) : x;
  }

  Value gate(Value x) {
    if (g_.chance(50)) return g_.call("sigmoid", {x});
    return g_.call("divide", {relu6(g_.call("add", {x, real(g_, 3)})), real(g_, 6)});
  }

  Value activate(Value x) {
    if (g_.chance(25)) return shared(g_.call("multiply", {x, gate(x)}));
    return shared(g_.chance(65) ? g_.call("nn.relu", {x}) : relu6(x));
  }

  Value layer(Value x, int64_t out, int64_t size, int64_t stride = 1, int64_t groups = 1) {
    return activate(shift(convolve(x, out, size, stride, groups)));
  }

  Value join(const Values& parts) { return shared(g_.call("concatenate", {g_.builder().tuple(parts)}, {{"axis", 1}})); }

  Value pool(Value x, const char* op) {
    const int64_t size = g_.between(2, 3);
    const int64_t stride = g_.chance(85) ? 2 : size - 1;
    const int64_t padding = g_.chance(40) ? 1 : 0;
    return g_.call(op, {x},
                   {{"pool_size", Shape{size, size}},
                    {"strides", Shape{stride, stride}},
                    {"padding", Shape{padding, padding}},
                    {"ceil_mode", g_.chance(30)}});
  }

  Value squeezeAndExcite(Value x) {
    const int64_t narrow = g_.oneOf({1, 3, 4, 7, 8, 17});
    if (g_.chance(70)) {
      const Value means = g_.chance(50) ? g_.call("nn.global_avg_pool2d", {x})
                                        : g_.call("mean", {x}, {{"axis", Shape{2, 3}}, {"keepdims", true}});
      return g_.call("multiply", {gate(shift(convolve(layer(means, narrow, 1), width(x), 1))), x});
    }
    const Value gates = gate(dense(activate(dense(g_.call("mean", {x}, {{"axis", Shape{2, 3}}}), narrow)), width(x)));
    return g_.call("multiply", {x, g_.call("reshape", {gates}, {{"newshape", Shape{-1, width(x), 1, 1}}})});
  }

 private:
  enum class Format : uint8_t { Float, Ltq, Qdq };

  Value relu6(Value x) { return g_.call("clip", {x}, {{"a_min", 0.0}, {"a_max", 6.0}}); }

  /// Now and then something outside the block reads a value within it.
  Value shared(Value x) {
    if (g_.chance(8)) g_.offer(x);
    return x;
  }

  /// Layers on one input share its quantizer.
  Value operand(Value x) {
    if (format_ == Format::Float) return x;
    if (x != lastInput_) {
      lastInput_ = x;
      lastOperand_ = format_ == Format::Ltq ? ltqOf(g_, x) : dequantize(g_, quantizeTo(g_, x, byteDType(g_)));
    }
    return lastOperand_;
  }

  Value weights(const Shape& shape) {
    const int64_t depth = elementCount(shape) / shape[0];
    if (format_ == Format::Qdq) return dequantizedWeights(g_, shape, 0, depth);
    if (format_ == Format::Ltq) return gridWeights(g_, DType::F32, shape, depth);
    const Tensor data = g_.uniform(DType::F32, shape, -weightBound(depth), weightBound(depth));
    return g_.chance(95) ? g_.builder().constant(data) : g_.param(data);
  }

  GraphMaker& g_;
  Format format_;
  std::optional<Value> lastInput_;
  Value lastOperand_;
};

int64_t fewChannels(GraphMaker& g) { return g.oneOf({3, 5, 7, 8, 11, 13, 16, 17, 19, 24}); }
int64_t manyChannels(GraphMaker& g) { return g.oneOf({16, 23, 31, 32, 37, 48, 53, 64, 67, 96}); }

/// Layers that are wide enough for Winograd's algorithm and integer dot products, and that share borders and kernels.
Value residual(GraphMaker& g) {
  Block block(g);
  const auto width = [&] { return g.oneOf<int64_t>({16, 24, 32, 33, 40}); };
  const auto layer = [&](Value input, int64_t out, int64_t size, int64_t groups = 1) {
    return epilogue(g, block.convolve(input, out, size, 1, groups), 1);
  };
  Value x = block.image(width(), 96);
  for (int64_t left = g.between(1, 3); left > 0; --left) {
    const int64_t in = block.width(x);
    switch (g.below(6)) {
      case 0: x = layer(x, width(), 1); break;
      case 1: x = layer(x, in, 3, g.chance(70) || in % 2 != 0 ? in : 2); break;
      case 2: x = g.call("add", {x, layer(x, in, 3)}); break;
      case 3: x = block.join({layer(x, 16, g.oneOf({1, 3, 3})), layer(x, g.between(3, 20), 1)}); break;
      default: x = layer(x, width(), 3);
    }
  }
  return x;
}

/// MobileNet's and EfficientNet's: a 1x1 convolution that widens, a depthwise one, and a 1x1 that narrows.
Value invertedResidual(GraphMaker& g) {
  Block block(g);
  const int64_t wide = manyChannels(g);
  Value x = block.image(fewChannels(g), wide);
  for (int64_t left = g.oneOf({1, 1, 1, 2}); left > 0; --left) {
    Value y = block.layer(block.layer(x, wide, 1), wide, g.oneOf({3, 3, 3, 5, 7}), g.oneOf({1, 1, 2}), wide);
    if (g.chance(20)) y = block.squeezeAndExcite(y);
    y = block.shift(block.convolve(y, g.chance(60) ? block.width(x) : fewChannels(g), 1));
    x = g.type(y) == g.type(x) ? g.call("add", {x, y}) : y;
  }
  return x;
}

Value pooledConvolution(GraphMaker& g) {
  Block block(g);
  const int64_t size = g.oneOf({1, 3, 3, 3, 5, 7});
  const int64_t out = g.chance(50) ? fewChannels(g) : manyChannels(g);
  Value x = block.image(size > 3 || g.chance(30) ? g.oneOf({1, 3}) : fewChannels(g), out);
  x = block.shift(block.convolve(x, out, size, g.oneOf({1, 1, 2})));
  x = g.chance(80) ? block.pool(block.activate(x), "nn.max_pool2d") : block.activate(block.pool(x, "nn.max_pool2d"));
  return g.chance(40) ? block.layer(x, fewChannels(g), g.oneOf({1, 3})) : x;
}

/// DenseNet's: each layer normalises all the features so far, and adds its own.
Value denseBlock(GraphMaker& g) {
  Block block(g);
  const auto normalised = [&](Value x) { return g.call("nn.relu", {batchNorm(g, x, 1)}); };
  const int64_t growth = g.oneOf({3, 5, 8, 11, 16});
  const bool nests = g.chance(40);
  Value all = block.image(fewChannels(g), 64);
  if (g.chance(50)) all = g.chance(50) ? block.layer(all, fewChannels(g), 1) : block.pool(all, "nn.max_pool2d");
  Values features = {all};
  for (int64_t left = g.between(2, 3); left > 0; --left) {
    Value x = normalised(all);
    if (g.chance(60)) x = normalised(block.convolve(x, fewChannels(g), 1));
    features.push_back(block.convolve(x, growth, g.oneOf({1, 3, 3})));
    all = block.join(nests ? Values{all, features.back()} : features);
  }
  if (g.chance(30)) return all;
  if (g.chance(30)) return g.call("nn.global_avg_pool2d", {normalised(all)});
  return block.pool(block.convolve(normalised(all), fewChannels(g), 1), "nn.avg_pool2d");
}

Value squeezeAndExcite(GraphMaker& g) {
  Block block(g);
  const int64_t wide = manyChannels(g);
  Value x = block.image(wide, wide);
  if (g.chance(60)) x = block.layer(x, wide, 3, g.oneOf({1, 2}), wide);
  x = block.squeezeAndExcite(x);
  return g.chance(60) ? block.shift(block.convolve(x, fewChannels(g), 1)) : x;
}

/// Dense layers on one input: the queries, keys and values of attention, a gated layer, or separate results.
Value siblings(GraphMaker& g) {
  Block block(g);
  const Extent batch = g.mayOpen(g.oneOf({1, 1, 2, 3}));
  const Extent tokens = g.mayOpen(g.oneOf({1, 3, 7, 13, 16, 17, 29, 37}), 90);
  const int64_t heads = g.between(1, 3);
  const int64_t headWidth = g.oneOf({5, 7, 8, 13, 16, 17, 32});
  const int64_t width = g.chance(60) ? heads * headWidth : manyChannels(g);
  const bool isFlat = !(batch * tokens).isOpen() && g.chance(40);
  const Extents shape = isFlat ? Extents{batch * tokens, width} : Extents{batch, tokens, width};
  const Value input = g.param(g.data({DType::F32, shape}), shape);
  const auto vector = [&] { return g.weights(DType::F32, {width}, -2, 2); };
  const Value x = g.chance(30) ? g.call("nn.layer_norm", {input, vector(), vector()}) : input;
  if (g.chance(25)) {
    for (int64_t left = g.between(1, 3); left > 0; --left) g.offer(block.dense(x, manyChannels(g)));
    return block.activate(block.dense(x, fewChannels(g)));
  }
  if (g.chance(25)) {
    const int64_t hidden = manyChannels(g);
    return block.dense(g.call("multiply", {block.activate(block.dense(x, hidden)), block.dense(x, hidden)}), width);
  }
  const auto reshape = [&](Value value, const Extents& extents) {
    return g.call("reshape", {value}, {{"newshape", extents}, {"allowzero", true}});
  };
  const auto swapHeads = [&](Value value, const Extent& first, const Extent& second) {
    return g.call("transpose", {reshape(value, {batch, first, second, headWidth})}, {{"axes", Shape{0, 2, 1, 3}}});
  };
  const auto project = [&] {
    return reshape(swapHeads(block.dense(x, heads * headWidth), tokens, heads), {batch * heads, tokens, headWidth});
  };
  Value scores = g.call("nn.batch_matmul", {project(), project()}, {{"transpose_b", true}});
  scores = g.call("multiply", {scores, real(g, 1 / std::sqrt(static_cast<double>(headWidth)))});
  const Value mixed = g.call("nn.batch_matmul", {g.call("nn.softmax", {scores}), project()}, {{"transpose_b", false}});
  if (g.chance(40)) return mixed;
  Extents merged = shape;
  merged.back() = heads * headWidth;
  return g.call("add", {input, block.dense(reshape(swapHeads(mixed, heads, tokens), merged), width)});
}

}  // namespace

std::vector<Recipe> blockRecipes() {
  constexpr int kSteps = 6;
  return {
      {"residual", 2, residual, kSteps},
      {"inverted residual", 2, invertedResidual, kSteps},
      {"pooled convolution", 2, pooledConvolution, kSteps},
      {"dense block", 1, denseBlock, kSteps},
      {"squeeze and excite", 1, squeezeAndExcite, kSteps},
      {"siblings", 2, siblings, kSteps},
  };
}

}  // namespace irc::differential
