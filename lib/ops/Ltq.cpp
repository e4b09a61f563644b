#include <limits>

#include "Families.h"
#include "Surrogates.h"

namespace irc::ops {
namespace {

Type inferByThresholds(const Call& c) {
  const Type& data = requireDType(c, 0, kFloats);
  requireSameDType(c, 1, 0);
  requireSameDType(c, 2, 0);
  requireOneElement(c, 2);
  if (c.type(1).rank() == 2) {
    if (c.type(1).extent(0) == 1) return data;
    requireEqual(c, {c.type(1).extent(0)}, {data.extent(axisOf(c))}, [&] {
      return fmt::format("thresholds must have one row, or one for each of {} channels, but has shape {}",
                         data.extent(axisOf(c)), c.type(1).extents().str());
    });
    return data;
  }
  requireRank(c, 1, 1);
  const Tensor* thresholds = c.constant(1);
  for (int64_t k = 1; thresholds && k < thresholds->size(); ++k) {
    if (thresholds->real(k) < thresholds->real(k - 1)) {
      throw c.error("thresholds must rise, but number {} is {:g} after {:g}", k, thresholds->real(k),
                    thresholds->real(k - 1));
    }
  }
  return data;
}

Expr computeByThresholds(const Call& c, const Exprs& i) {
  const Type& thresholds = c.type(1);
  Exprs at{te::axis("k", thresholds.extent(-1))};
  if (thresholds.rank() == 2) at.insert(at.begin(), thresholds.extent(0) == 1 ? Expr(0) : i[axisOf(c)]);
  const Expr passes = te::apply(c.attr("inclusive").flag() ? te::Op::Le : te::Op::Lt, c.input(1)(at), c.input(0)(i));
  const Expr below = te::sum({at.back()}, te::cast(DType::I32, passes));
  const Expr level = scalarInput(c, 2) * te::cast(c.result().dtype(), below);
  return c.attr("bias").real() == 0 ? level : level + c.attr("bias").real();
}

Type inferLearned(const Call& c) {
  const Type& data = requireDType(c, 0, kFloats);
  const int64_t bits = integerIn(c, "num_bits", 1, 8);
  const int64_t count = (int64_t{1} << bits) - 1;
  if (c.type(1).shape() != Shape{count}) {
    throw c.error("num_bits={} takes {} interval widths, but a has shape {}", bits, count, c.type(1).extents().str());
  }
  if (const Attr* eps = c.attrs().find("eps"); eps && !(eps->real() >= 0)) {
    throw c.error("eps must be at least 0, not {}", eps->real());
  }
  for (size_t operand = 1; operand < c.size(); ++operand) {
    requireSameDType(c, operand, 0);
    if (operand > 1) requireOneElement(c, operand);
  }
  return data;
}

/// Lowers each threshold to the least of those from it on, NaN aside. Then the count below a value is the number of the
/// last threshold below it, whatever their order was.
Term rising(const Term& thresholds, int64_t count) {
  const Tensor later(DType::Bool, {count, count});
  for (int64_t k = 0; k < later.size(); ++k) later.elements<uint8_t>()[k] = k % count >= k / count;
  Builder& b = thresholds.builder();
  const Term infinity = thresholds.scalar(std::numeric_limits<double>::infinity());
  const Term counted = Term(b, b.constant(later)).with("logical_and", {thresholds.with("less", {infinity})});
  return counted.with("where", {thresholds, infinity}).call("min", {{"axis", Shape{1}}});
}

/// N2UQ's stand-in for the `steps` below `x` rises by `height` over each interval. This is how far it has risen within
/// the interval of `x`, which has the same gradient.
Term riseOnRamp(const Term& x, const Term& steps, const Term& start, const Term& widths, const Term& height) {
  Builder& b = x.builder();
  const int64_t count = widths.dim(0);
  const auto joinedUp = [&](Values parts) { return Term(b, b.tuple(std::move(parts))).call("concatenate"); };
  const Term edges = joinedUp({start, widths}).call("cumsum", {{"axis", 0}});
  // One edge lies between each two thresholds, so their count leaves just that one in doubt.
  const Term passed = steps.cast(DType::I32);
  const Term edgesBelow = passed + x.with("greater", {edges.with("take", {passed})}).cast(DType::I32);
  // Below and above all edges the ramp is flat. Both are interval 0, since `count + 1` is a power of two.
  const Term interval = edgesBelow.with("bitwise_and", {passed.scalar(static_cast<double>(count))});
  const Term flat = x.scalar(0).reshape({1});
  const auto inInterval = [&](const Term& table) { return joinedUp({flat, table}).with("take", {interval}); };
  return inInterval(height / widths) * (x + inInterval(edges.slice(0, 0, count).call("negative")));
}

/// The order of the float32 operations is part of the definition: it decides the side of a value on a threshold.
Value expandLearned(Builder& b, const Call& c) {
  const auto single = [&](size_t operand) { return Term(b, c[operand]).cast(DType::F32); };
  const int64_t count = c.type(1).dim(0);
  const Term a = single(1);
  const bool fixedEps = c.attrs().find("eps") != nullptr;
  const Term eps = fixedEps ? a.scalar(c.attr("eps").real()) : single(5).reshape({});
  const Term widths = a.with("greater", {eps}).with("where", {a, eps});
  const Term halves = widths / 2;
  const Term start = single(2).reshape({1});
  const Term earlier = Term(b, b.tuple({start, halves.slice(0, 0, count - 1)})).call("concatenate");
  const Term sums = (earlier + halves).call("cumsum", {{"axis", 0}});
  const Term thresholds = fixedEps ? sums : rising(sums, count);
  const Term step = single(4).reshape({}) * (2.0 / static_cast<double>(count));
  const Term x = single(0);
  const Term scaled = x * single(3).reshape({});
  const auto smooth = [&] {
    const Term steps = scaled.with("ltq", {thresholds, step.scalar(1)});
    // The step gets its gradient from the stairs alone.
    const Term height = surrogate(step, [&] { return step.scalar(0); });
    return step * steps + riseOnRamp(scaled, steps, start, widths, height);
  };
  return surrogate(scaled.with("ltq", {thresholds, step}), smooth).cast(c.result().dtype());
}

}  // namespace

void defineLtq(Registry& ops) {
  define(ops, {.name = "ltq",
               .summary = "The learnable-threshold quantizer of N2UQ, with `n = 2^num_bits - 1` intervals of width "
                          "`w[i] = a[i] > eps ? a[i] : eps` from `start` on and a threshold in the middle of each. The "
                          "result is `scale2 * (2/n)` times the number of thresholds below `data * scale1`. Its "
                          "gradient is that of a ramp which rises by one step over each interval.",
               .inputs = {"data", "a", "start", "scale1", "scale2"},
               .attrs = {{"num_bits", Kind::Int}, {"eps", Kind::Real, 0.001}},
               .infer = inferLearned,
               .expand = expandLearned});
  define(ops,
         {.name = "ltq",
          .summary = "The same with `eps` as an operand. If a negative one lets the thresholds fall, the count is the "
                     "number of the last threshold that is below `data * scale1`.",
          .inputs = {"data", "a", "start", "scale1", "scale2", "eps"},
          .attrs = {{"num_bits", Kind::Int}},
          .infer = inferLearned,
          .expand = expandLearned});
  define(ops,
         {.name = "ltq",
          .summary =
              "`step` times the number of `thresholds` that are below `data`, or with `inclusive` not above it, plus "
              "`bias`; NaN passes none. They are a rising vector, or a row in any order for each index of `axis`.",
          .inputs = {"data", "thresholds", "step"},
          .attrs = {{"axis", Kind::Int, 1}, {"inclusive", Kind::Bool, false}, {"bias", Kind::Real, 0.0}},
          .infer = inferByThresholds,
          .compute = computeByThresholds});
}

}  // namespace irc::ops
