#include <cmath>

#include "Layers.h"

namespace irc::differential {
namespace {

Value castTo(GraphMaker& g, Value x, DType dtype) { return g.call("cast", {x}, {{"dtype", dtype}}); }
Value reshaped(GraphMaker& g, Value x, const Shape& shape) { return g.call("reshape", {x}, {{"newshape", shape}}); }

Value constantOf(GraphMaker& g, DType dtype, const Shape& shape, double low, double high) {
  return g.builder().constant(g.uniform(dtype, shape, low, high));
}

/// Values of 16 bits, in their own dtype or as float32.
Value halfWeights(GraphMaker& g, const Shape& shape) {
  const Tensor halves =
      g.uniform(g.oneOf({DType::F16, DType::BF16}), shape, -weightBound(shape[1]), weightBound(shape[1]));
  if (g.chance(40)) return castTo(g, g.builder().constant(halves), DType::F32);
  std::vector<double> values(halves.size());
  for (int64_t i = 0; i < halves.size(); ++i) values[i] = halves.real(i);
  // One value that needs all its bits keeps the others wide too.
  if (g.chance(15)) values[g.below(values.size())] = 1.0 / 3;
  return g.builder().constant(Tensor::fromReals(DType::F32, shape, values));
}

/// Unsigned codes of shape (columns, blocks, size): one in each byte, or several.
Value codes(GraphMaker& g, const Shape& shape, int bits) {
  const int64_t fields = 8 / bits;
  if (fields == 1 || shape[2] % fields != 0 || g.chance(25)) return constantOf(g, DType::U8, shape, 0, (1 << bits) - 1);
  const Value bytes = constantOf(g, DType::U8, {shape[0], shape[1], shape[2] / fields, 1}, 0, 255);
  const Value mask = g.builder().scalar(DType::U8, (1 << bits) - 1);
  std::vector<int64_t> shifts;
  Values parts;
  for (int64_t field = 0; field < fields; ++field) {
    shifts.push_back(field * bits);
    const Value shift = g.builder().scalar(DType::U8, static_cast<double>(field * bits));
    parts.push_back(g.call("bitwise_and", {g.call("right_shift", {bytes, shift}), mask}));
  }
  if (g.chance(50))
    return reshaped(g, g.call("concatenate", {g.builder().tuple(parts)}, {{"axis", g.oneOf({2, 3})}}), shape);
  const Value shift = g.builder().constant(Tensor::fromIntegers(DType::U8, {fields}, shifts));
  return reshaped(g, g.call("bitwise_and", {g.call("right_shift", {bytes, shift}), mask}), shape);
}

/// Codes with a scale for each block, and a zero point for each, or one for all, or a table. The last block may be cut.
Value blockWeights(GraphMaker& g, const Shape& shape) {
  const int bits = g.oneOf({2, 4, 4, 4, 8});
  const int64_t size = g.oneOf<int64_t>({7, 16, 24, 32, 32, 64, 128, shape[1]});
  const Shape blocked{shape[0], (shape[1] + size - 1) / size, size};
  const Shape perBlock{blocked[0], blocked[1], 1};
  const double levels = 1 << bits;
  Value weights = codes(g, blocked, bits);
  if (bits < 8 && g.chance(25)) {
    const Value table =
        constantOf(g, g.oneOf({DType::F32, DType::F16, DType::I8}), {1 << bits}, -levels / 2, levels / 2);
    weights = castTo(g, g.call("take", {table, castTo(g, weights, DType::I32)}), DType::F32);
  } else {
    const Value zero =
        g.chance(50) ? castTo(g, constantOf(g, DType::U8, perBlock, 0, levels - 1), DType::F32) : real(g, levels / 2);
    weights = g.call("subtract", {castTo(g, weights, DType::F32), zero});
  }
  const double step = weightBound(shape[1]) / levels;
  const Value scales =
      castTo(g, constantOf(g, g.oneOf({DType::F32, DType::F16}), perBlock, step, 2 * step), DType::F32);
  weights = reshaped(g, g.call("multiply", {weights, scales}), {shape[0], blocked[1] * size});
  return g.call("strided_slice", {weights}, {{"begin", Shape{0, 0}}, {"end", shape}});
}

/// Large enough to stay narrow in memory.
Value narrowWeights(GraphMaker& g) {
  const int64_t columns = g.chance(50) ? 16 * g.between(4, 10) : g.between(50, 150);
  const int64_t depth = 17'000 / columns + g.between(1, 60);
  const Shape shape{columns, g.chance(60) ? (depth + 31) / 32 * 32 : depth};
  return g.chance(40) ? halfWeights(g, shape) : blockWeights(g, shape);
}

Value narrowProduct(GraphMaker& g) {
  const Value weights = narrowWeights(g);
  const int64_t depth = g.type(weights).dim(1);
  const Shape shape = g.chance(70) ? Shape{g.oneOf({1, 1, 2, 3, 5, 9, 16, 37, 64}), depth}
                                   : Shape{g.between(1, 3), g.oneOf({1, 2, 7, 20}), depth};
  const Value x = g.input(g.uniform(DType::F32, shape, -1, 1), shape.size() == 2 ? Shape{0} : Shape{0, 1});
  return epilogue(g, g.call("nn.dense", {x, weights}), std::ssize(shape) - 1);
}

Value narrowTable(GraphMaker& g) {
  const Value table = narrowWeights(g);
  const auto last = static_cast<double>(g.type(table).dim(0) - 1);
  return g.call("take", {table, g.input(g.uniform(DType::I64, {g.between(1, 9)}, 0, last), {0})}, {{"axis", 0}});
}

}  // namespace

std::vector<Recipe> narrowRecipes() {
  return {{"narrow product", 4, narrowProduct, 3}, {"narrow table", 1, narrowTable, 2}};
}

}  // namespace irc::differential
