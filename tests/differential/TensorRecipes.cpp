#include <algorithm>
#include <numeric>
#include <utility>

#include "GraphMaker.h"
#include "ops/Builtins.h"
#include "text/Reader.h"

namespace irc::differential {
namespace {

constexpr const char* kUserOperators = R"(
op test.mix(%a: Tensor[S, T], %b: Tensor[S, T]) -> Tensor[S, T] {
  compute [i...] { where(%a[i...] < %b[i...], %a[i...] + %b[i...], %a[i...] * %b[i...]) }
}
op test.project(%x: Tensor[(M, K), T], %w: Tensor[(K, N), T], %bias: Tensor[(N), T]) -> Tensor[(N, M), T] {
  compute [n, m] { sum(k < K) { %x[m, k] * %w[k, n] } + %bias[n] }
}
op test.smooth(%x: Tensor[(B..., K), T]) -> Tensor[(B..., K), T] {
  compute [b..., k] { sum(r < 3) { where(k + r >= 1 && k + r <= K, %x[b..., k + r - 1], %x[b..., k]) } }
}
op test.below_peak(%x: Tensor[(B..., K), T]) -> Tensor[(B..., K), T] {
  compute [b..., k] { max(j < K) { %x[b..., j] } - %x[b..., k] }
}
op test.lagged(%x: Tensor[(B..., K), T]) -> Tensor[(B..., K), T] {
  compute [b..., k] { max(j < k + 1) { %x[b..., k - j] } + %x[b..., floor_mod(k + 3, K)] - %x[b..., K - 1] }
}
op test.rms_norm(%x: Tensor[(B..., K), T], %gain: Tensor[(K), T], epsilon: float = 1e-3f) -> Tensor[(B..., K), T] {
  %0 = mean(%x * %x, axis=[-1], keepdims=True);
  %x * rsqrt(%0 + epsilon) * %gain
}
op test.row_sums(%x: Tensor[(E, D), T], %ends: Tensor[(R, 2), int32]) -> Tensor[(R, D), T] {
  compute [r, d] { sum(k < minimum(%ends[r, 1], E)) { %x[%ends[r, 0] + k, d] } }
}
op test.sparse_product(%x: Tensor[(E, D), T], %ends: Tensor[(R, 2), int32], %at: Tensor[(E), int32]) -> Tensor[(R, D), T] {
  compute [r, d] { sum(e < E) { where(%ends[r, 0] <= e && e < %ends[r, 1], %x[e, 0] * %x[%at[e], d], 0) } }
}
op test.routed(%x: Tensor[(L, D), T], %w: Tensor[(E, F, D), T], %picks: Tensor[(L, J), int32]) -> Tensor[(L, F), T] {
  compute [l, f] { sum(j < J, d < D) { %x[l, d] * %w[%picks[l, j], f, d] } }
}
op test.carry(%x: Tensor[(B..., L, K), T], lag: int) -> Tensor[(B..., L, K), T] {
  let %h: Tensor[(B..., L, K), T] = compute [b..., t, k] { %x[b..., t, k] - where(t >= lag, %h[b..., t - lag, k] / 2, 0) };
  %h
}
op test.feed_back(%x: Tensor[(B..., K), T]) -> Tensor[(B..., K), T] {
  let %y: Tensor[(B..., K), T] = compute [b..., k] { %x[b..., k] + sum(r < 2) { where(k > r, %y[b..., k - 1 - r], 0) } / 4 };
  %y
}
op test.wavefront(%x: Tensor[(B..., L, K), T]) -> Tensor[(B..., L, K), T] {
  let %h: Tensor[(B..., L, K), T] = compute [b..., t, k] {
    %x[b..., t, k] + minimum(where(t > 0, %h[b..., t - 1, K - 1 - k], 1), where(k > 0, %h[b..., t, k - 1], 0)) / 2
  };
  %h
}
op test.follow_peak(%x: Tensor[(B..., L, K), T]) -> Tensor[(B..., L, K), T] {
  let %h: Tensor[(B..., L, K), T] = compute [b..., t, k] {
    %x[b..., t, k] + where(t > 0, max(j < K) { %h[b..., t - 1, j] } / 2, 0)
  };
  %h
}
op test.peak_place(%x: Tensor[(B..., K), T]) -> Tensor[B, int64] { compute [b...] { argmax(k < K) { %x[b..., k] } } }
)";

DType dtypeOf(GraphMaker& g, Value value) { return g.type(value).dtype(); }

Shape shuffled(GraphMaker& g, Shape values) {
  for (size_t i = values.size(); i > 1; --i) std::swap(values[i - 1], values[g.below(i)]);
  return values;
}

Shape someAxes(GraphMaker& g, Value value, bool all) {
  Shape axes(g.type(value).rank());
  std::iota(axes.begin(), axes.end(), 0);
  axes = shuffled(g, axes);
  if (!all) axes.resize(g.between(1, axes.size()));
  return axes;
}

Value unary(GraphMaker& g) {
  const Value x = g.anyTensor();
  if (dtypeOf(g, x) == DType::Bool) return g.call("logical_not", {x});
  if (g.chance(15)) return g.call("clip", {x}, {{"a_min", 0.0}, {"a_max", g.oneOf({1.0, 6.0})}});
  if (!isFloat(dtypeOf(g, x)) || g.chance(35)) {
    return g.call(g.oneOf({"negative", "abs", "sign", "nn.relu", "nn.relu", "copy"}), {x});
  }
  if (g.chance(25)) {
    return g.call(g.oneOf({"nn.gelu", "nn.silu", "nn.elu", "nn.mish", "nn.softplus", "nn.softsign", "nn.hard_swish",
                           "nn.hard_sigmoid", "expm1", "log1p", "tan", "atan", "asin", "sinh", "acosh"}),
                  {x});
  }
  if (g.chance(25)) return g.call(g.oneOf({"log", "log2", "sqrt", "rsqrt"}), {g.chance(85) ? g.call("abs", {x}) : x});
  return g.call(
      g.oneOf({"exp", "erf", "tanh", "sigmoid", "sin", "cos", "floor", "ceil", "trunc", "round", "isnan", "isinf"}),
      {x});
}

Value binary(GraphMaker& g) {
  const Value x = g.anyTensor();
  const DType dtype = dtypeOf(g, x);
  Values operands = {x, g.broadcastOperand(x, dtype)};
  if (g.chance(30)) std::swap(operands[0], operands[1]);
  if (dtype == DType::Bool) return g.call(g.oneOf({"logical_and", "logical_or", "logical_xor"}), operands);
  if (g.chance(70)) return g.call(g.oneOf({"add", "add", "subtract", "multiply", "maximum", "minimum"}), operands);
  if (isFloat(dtype) && g.chance(25)) return g.call("power", {g.call("abs", {operands[0]}), operands[1]});
  if (isFloat(dtype) || g.chance(50)) {
    return g.call(g.oneOf({"divide", "divide", "mod", "floor_divide", "floor_mod", "trunc_mod"}), operands);
  }
  return g.call(g.oneOf({"left_shift", "right_shift", "bitwise_and", "bitwise_or", "bitwise_xor"}), operands);
}

Value choice(GraphMaker& g) {
  const Value x = g.numberTensor();
  const Value limit = g.broadcastOperand(x, dtypeOf(g, x));
  const Value test =
      g.call(g.oneOf({"less", "less_equal", "greater", "greater_equal", "equal", "not_equal"}), {x, limit});
  return g.chance(25) ? test : g.call("where", {test, x, g.broadcastOperand(x, dtypeOf(g, x))});
}

Value cast(GraphMaker& g) {
  const Value x = g.anyTensor();
  const Value once = g.call("cast", {x}, {{"dtype", static_cast<DType>(g.between(0, static_cast<int>(DType::F64)))}});
  return g.chance(50) ? once : g.call("cast", {once}, {{"dtype", g.chance(50) ? dtypeOf(g, x) : g.anyDType()}});
}

Value reduction(GraphMaker& g) {
  const Value x = g.anyTensor(1);
  Attrs attrs = {{"axis", g.chance(10) ? Attr() : Attr(someAxes(g, x, false))}, {"keepdims", g.chance(50)}};
  if (dtypeOf(g, x) == DType::Bool) return g.call(g.oneOf({"all", "any"}), {x}, attrs);
  if (g.chance(20)) {
    attrs.set("axis", Shape{g.axisOf(x)}).set("select_last_index", g.chance(30));
    return g.call(g.oneOf({"argmax", "argmin"}), {x}, attrs);
  }
  if (isFloat(dtypeOf(g, x)) && g.chance(15)) {
    return g.call("variance", {x, g.call("mean", {x}, Attrs(attrs).set("keepdims", true))}, attrs);
  }
  // A long product of floats overflows or underflows in an order of its own.
  const bool multiplies = g.chance(15) && (isInteger(dtypeOf(g, x)) || g.size(g.type(x)) <= 16);
  const Value reduced = g.call(multiplies ? "prod" : g.oneOf({"sum", "sum", "mean", "max", "min"}), {x}, attrs);
  return attrs["keepdims"].flag() && g.chance(50) ? g.call("subtract", {x, reduced}) : reduced;
}

Value cumulativeSum(GraphMaker& g) {
  const Value x = g.numberTensor(1);
  return g.call(isInteger(dtypeOf(g, x)) && g.chance(25) ? "cumprod" : "cumsum", {x},
                {{"axis", g.axisOf(x)}, {"exclusive", g.chance(30)}});
}

Value reshape(GraphMaker& g) {
  const Value x = g.anyTensor(1);
  switch (g.below(6)) {
    case 0: return g.call("expand_dims", {x}, {{"axis", g.axisOf(x)}});
    case 1: return g.call("squeeze", {x});
    case 2: return g.call("nn.batch_flatten", {x});
    default: break;
  }
  Extents extents(g.between(1, 4), 1);
  int64_t left = 1;
  for (const Extent& each : g.type(x).extents()) {
    if (each.isOpen()) extents[g.below(extents.size())] *= each;
    if (!each.isOpen()) left *= each.value();
  }
  for (int64_t factor = 2; left > 1; ++factor) {
    for (; left % factor == 0; left /= factor) extents[g.below(extents.size())] *= factor;
  }
  if (left == 0) extents[0] = 0;
  return g.call("reshape", {x}, {{"newshape", extents}, {"allowzero", true}});
}

Value transpose(GraphMaker& g) {
  const Value x = g.anyTensor(2);
  if (g.chance(8))
    return g.call("trilu", {x, g.builder().scalar(DType::I32, g.oneOf({-1, 0, 2}))}, {{"upper", g.chance(50)}});
  if (g.type(x).rank() == 4 && g.chance(20)) {
    return g.call("layout_transform", {x}, {{"src_layout", "NCHW"}, {"dst_layout", g.oneOf({"NHWC", "NCHW4c"})}});
  }
  if (g.chance(15)) return g.call("reverse", {x}, {{"axis", g.axisOf(x)}});
  return g.call("transpose", {x}, {{"axes", someAxes(g, x, true)}});
}

Value slice(GraphMaker& g) {
  const Value x = g.anyTensor(1);
  const Shape axes = someAxes(g, x, false);
  Extents begin, end, strides;
  for (const int64_t axis : axes) {
    const Extent extent = g.type(x).extent(static_cast<int>(axis));
    const int64_t most = g.largest(extent);
    const int64_t low = extent.isOpen() ? g.oneOf({0, 0, 1, 2}) : g.between(0, most / 2);
    const Extent high = extent.isOpen() ? g.oneOf<Extent>({extent, -1, floorDiv(extent + 1, 2), low + 3, INT32_MAX})
                                        : g.between(std::min(most, low + 1), most);
    const bool backwards = g.chance(15);
    begin.push_back(!backwards ? low : extent.isOpen() ? -1 - low : high - 1);
    end.push_back(!backwards ? high : extent.isOpen() ? INT32_MIN : low - 1 - extent);
    strides.push_back(g.oneOf({1, 1, 2, 3}) * (backwards ? -1 : 1));
  }
  return g.call("strided_slice", {x}, {{"begin", begin}, {"end", end}, {"strides", strides}, {"axes", axes}});
}

Value join(GraphMaker& g) {
  const Value x = g.anyTensor(1);
  const int64_t axis = g.below(g.type(x).rank());
  const bool stacks = g.chance(25);
  Values parts = {x};
  for (int64_t more = g.between(0, 3); more > 0; --more) {
    Extents extents = g.type(x).extents();
    if (!stacks && g.chance(50)) extents[axis] = g.mayOpen(g.smallExtent(), 30);
    parts.push_back(g.operand({dtypeOf(g, x), extents}));
  }
  return g.call(stacks ? "stack" : "concatenate", {g.builder().tuple(parts)}, {{"axis", axis}});
}

Value split(GraphMaker& g) {
  const Value x = g.numberTensor(1);
  const int64_t axis = g.below(g.type(x).rank());
  const int64_t extent = g.largest(g.type(x).extents()[axis]);
  if (extent % 2 != 0 || g.chance(40)) {
    return g.call("split", {x}, {{"indices_or_sections", Shape{g.between(0, extent)}}, {"axis", axis}});
  }
  const Value halves = g.call("split", {x}, {{"indices_or_sections", 2}, {"axis", axis}});
  if (g.chance(20)) return g.call("concatenate", {halves}, {{"axis", g.axisOf(x)}});
  return g.call("multiply", {g.builder().field(halves, 0), g.call("nn.relu", {g.builder().field(halves, 1)})});
}

Value enlarge(GraphMaker& g) {
  const Value x = g.anyTensor(1);
  Extents extents = g.type(x).extents();
  if (g.chance(30)) return g.call("repeat", {x}, {{"repeats", g.between(1, 3)}, {"axis", g.axisOf(x)}});
  if (g.chance(40)) return g.call("tile", {x}, {{"reps", Shape{g.between(1, 2), g.between(1, 3)}}});
  for (Extent& extent : extents) extent = extent == 1 ? g.extent() : extent;
  if (extents.size() < 4) extents.insert(extents.begin(), g.smallExtent());
  return g.call("broadcast_to", {x}, {{"shape", extents}});
}

Value pad(GraphMaker& g) {
  const Value x = g.numberTensor(1);
  Attr::List widths;
  for (int axis = 0; axis < g.type(x).rank(); ++axis) {
    widths.emplace_back(g.chance(50) ? Shape{0, 0} : Shape{g.between(0, 2), g.between(0, 2)});
  }
  return g.call("nn.pad", {x, g.builder().scalar(DType::F32, g.oneOf({0, 3}))},
                {{"pad_width", widths}, {"pad_mode", g.oneOf({"constant", "constant", "edge", "reflect"})}});
}

Value gather(GraphMaker& g) {
  const Value x = g.anyTensor(1);
  const int64_t axis = g.below(g.type(x).rank());
  const auto extent = static_cast<double>(g.largest(g.type(x).extents()[axis]));
  const DType index = g.oneOf({DType::I32, DType::I64});
  if (g.chance(60)) {
    const Value indices =
        g.weights(index, g.chance(50) ? Extents{} : Extents{g.mayOpen(g.extent(), 30)}, -2, extent + 1);
    return g.call("take", {x, indices}, {{"axis", axis}, {"mode", g.oneOf({"clip", "wrap"})}});
  }
  if (g.chance(15)) return g.call("gather_nd", {x, g.weights(index, {1, g.extent()}, -1, 6)});
  Extents extents = g.type(x).extents();
  // An index must lie inside the axis at every size but 0.
  const double last = std::exchange(extents[axis], g.smallExtent()).isOpen() ? 0 : extent - 1;
  return g.call("gather", {x, g.weights(index, extents, 0, last)}, {{"axis", axis}});
}

/// Now and then with one axis so long that the operator takes another algorithm.
Value sortable(GraphMaker& g, int64_t longAxis, int percent) {
  if (!g.chance(percent)) return g.numberTensor(1);
  Shape shape{longAxis + g.between(1, 300)};
  if (g.chance(50)) shape.insert(shape.begin() + g.below(2), g.between(1, 20));
  return g.input(g.data({g.oneOf({DType::F32, DType::I32}), shape}), {0});
}

Value scatter(GraphMaker& g) {
  const Value x = sortable(g, 32, 50);
  const int64_t axis = g.below(g.type(x).rank());
  Extents extents = g.type(x).extents();
  const auto extent = static_cast<double>(g.largest(extents[axis]));
  if (g.chance(50)) extents[axis] = g.smallExtent();
  Extents shared(extents.size(), 1);
  shared[axis] = extents[axis];
  const Value indices = g.weights(DType::I32, g.chance(50) ? extents : shared, -extent - 1, extent);
  return g.call("scatter_elements",
                {x, g.call("broadcast_to", {indices}, {{"shape", extents}}), g.operand({dtypeOf(g, x), extents})},
                {{"axis", axis}, {"reduction", g.oneOf({"update", "update", "add", "min", "max"})}});
}

Value sorting(GraphMaker& g) {
  const Value x = sortable(g, g.oneOf({16, 300}), 30);
  Attrs attrs = {{"axis", g.axisOf(x)}, {"is_ascend", g.chance(50)}};
  if (g.chance(40)) return g.call("topk", {x}, attrs.set("k", g.smallExtent()));
  if (g.chance(75)) return g.call(g.oneOf({"sort", "argsort"}), {x}, attrs);
  const Value rising = g.call("sort", {g.operand({dtypeOf(g, x), {g.extent()}})});
  return g.call("searchsorted", {rising, x}, {{"right", g.chance(50)}});
}

/// Reductions whose terms or weights data picks.
Value picking(GraphMaker& g) {
  const DType dtype = g.chance(75) ? DType::F32 : g.floatDType();
  const int64_t rows = g.between(33, 90);
  const int64_t columns = g.chance(25) ? 1 : g.between(2, 70);
  const Value x = g.input(g.data({dtype, {rows, columns}}), {0});
  const auto indices = [&](const Extents& extents, int64_t most) {
    return g.param(g.uniform(DType::I32, g.largest(extents), -2, static_cast<double>(most + 2)), extents);
  };
  const Extent length = g.type(x).extent(0);
  if (g.chance(30)) return g.call("test.row_sums", {x, indices({g.mayOpen(g.extent()), 2}, rows)});
  if (g.chance(40)) return g.call("test.sparse_product", {x, indices({g.extent(), 2}, rows), indices({length}, rows)});
  const int64_t choices = g.between(2, 9);
  const Value weights = g.operand({dtype, {choices, g.between(8, 40), columns}});
  return g.call("test.routed", {x, weights, indices({length, g.between(1, 2)}, choices)});
}

Value create(GraphMaker& g) {
  const Value x = g.numberTensor(1);
  const Type type = g.type(x);
  const Attrs attrs = {{"shape", type.extents()}, {"dtype", type.dtype()}};
  switch (g.below(6)) {
    case 0: return g.call("add", {x, g.call(g.oneOf({"zeros", "ones"}), {}, attrs)});
    case 1: return g.call("maximum", {x, g.call("full", {g.operand({type.dtype(), {}})}, attrs)});
    case 2: return g.call(g.oneOf({"zeros_like", "ones_like"}), {x});
    case 3: return g.call("shape_of", {x}, {{"dtype", DType::I32}});
    case 4: {
      const auto bound = [&](int64_t value) { return g.builder().scalar(DType::I32, static_cast<double>(value)); };
      const Value steps = g.call("arange", {bound(0), bound(type.dim(-1)), bound(1)}, {{"dtype", DType::I32}});
      return g.call("add", {x, g.call("cast", {steps}, {{"dtype", type.dtype()}})});
    }
    default:
      return g.call("one_hot",
                    {g.weights(DType::I32, g.shape(1), -1, 6), g.builder().scalar(DType::F32, 2),
                     g.builder().scalar(DType::F32, -1)},
                    {{"depth", g.smallExtent()}, {"axis", g.oneOf({-1, 0})}, {"dtype", DType::F32}});
  }
}

Value recurrence(GraphMaker& g) {
  const Value x = g.chance(70) ? g.floatTensor(2) : g.numberTensor(2);
  const Value h = g.chance(40) ? g.call("test.carry", {x}, {{"lag", g.between(1, 3)}})
                               : g.call(g.oneOf({"test.feed_back", "test.wavefront", "test.follow_peak"}), {x});
  return g.chance(40) ? g.call(g.oneOf({"sum", "max"}), {h}, {{"axis", Shape{g.axisOf(h)}}}) : h;
}

Value userOperator(GraphMaker& g) {
  const Value x = g.chance(70) ? g.floatTensor(1) : g.numberTensor(1);
  const Type type = g.type(x);
  switch (g.below(7)) {
    case 0: return g.call("test.mix", {x, g.operand(type)});
    case 1: return g.call("test.smooth", {x});
    case 2: return g.call("test.below_peak", {x});
    case 3: return g.call("test.rms_norm", {x, g.operand({type.dtype(), {type.extent(-1)}})});
    case 4: return g.call("test.lagged", {x});
    case 5: return g.call("test.peak_place", {x});
    default: {
      const Value rows = g.tensorOfRank(2, type.dtype());
      const int64_t columns = g.extent();
      return g.call("test.project", {rows, g.weights(type.dtype(), {g.type(rows).extent(1), columns}, -1, 1),
                                     g.operand({type.dtype(), {columns}})});
    }
  }
}

Value structure(GraphMaker& g) {
  const Value x = g.numberTensor();
  const Type type = g.type(x);
  if (g.chance(25)) return g.call("annotation.stop_fusion", {x});
  if (g.chance(50)) return g.builder().ifElse(g.operand({DType::Bool, {}}), g.call("negative", {x}), g.operand(type));
  Builder local(g.builder().registry(), {}, g.chance(30) ? Attrs{{"Composite", "test.pair"}} : Attrs{});
  const Value a = local.param("a", type);
  const Value b = local.param("b", type);
  const Value larger = local.call("maximum", {a, b});
  const FunctionRef callee = local.finish(local.tuple({local.call("subtract", {larger, b}), larger}));
  return g.builder().call(callee, {x, g.operand(type)});
}

}  // namespace

RegistryRef testRegistry() {
  static const RegistryRef kRegistry = readRelay(std::make_shared<Source>(Source{"test operators", kUserOperators}),
                                                 {.registry = std::make_shared<Registry>(builtinOps())})
                                           .registry;
  return kRegistry;
}

std::vector<Recipe> tensorRecipes() {
  return {
      {"unary", 10, unary},      {"binary", 14, binary},      {"choice", 3, choice},
      {"cast", 3, cast},         {"reduction", 7, reduction}, {"cumsum", 1, cumulativeSum},
      {"reshape", 5, reshape},   {"transpose", 5, transpose}, {"slice", 3, slice},
      {"join", 3, join},         {"split", 2, split},         {"enlarge", 2, enlarge},
      {"pad", 2, pad},           {"gather", 2, gather},       {"create", 2, create},
      {"scatter", 1, scatter},   {"sorting", 2, sorting},     {"recurrence", 3, recurrence},
      {"user", 4, userOperator}, {"picking", 2, picking},     {"structure", 2, structure},
  };
}

}  // namespace irc::differential
