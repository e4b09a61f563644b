#include "Families.h"
#include "Surrogates.h"

namespace irc::ops {
namespace {

Term widened(Builder& b, const Call& c, size_t operand) {
  return Term(b, c[operand]).cast(workingDType(c.type(operand).dtype()));
}

Attrs keeping(const Attr& axes) { return {{"axis", axes}, {"keepdims", true}}; }

Type inferAlongAxis(const Call& c) {
  axisOf(c);
  return requireDType(c, 0, kFloats);
}

OpDef softmax(const char* name, const char* summary, bool logarithm) {
  return {.name = name,
          .summary = summary,
          .inputs = {"data"},
          .attrs = {{"axis", Kind::Int, -1}},
          .infer = inferAlongAxis,
          .expand = [=](Builder& b, const Call& c) -> Value {
            const Attrs axis = keeping(c.attr("axis"));
            const Term x = widened(b, c, 0);
            Term shifted = x - surrogate(x.call("max", axis), [&] { return x.scalar(0); });
            // Spelling out that no exponent is positive gets a shorter exp.
            const Term powers = surrogate(shifted.call("abs").call("negative"), [&] { return shifted; }).call("exp");
            if (!logarithm) return (powers * (1 / powers.call("sum", axis))).cast(c.result().dtype());
            // The maxima's ones are summed apart, or they would swallow the small terms of a confident row.
            const Term ones = powers.call("floor");
            const Term aboveOne = (powers - ones).call("sum", axis) + (ones.call("sum", axis) + -1);
            return (shifted - aboveOne.call("log1p")).cast(c.result().dtype());
          }};
}

Type inferNorm(const Call& c) {
  for (size_t operand = 1; operand < c.size(); ++operand) requireVectorAlong(c, operand, axisOf(c));
  return requireDType(c, 0, kFloats);
}

/// Two passes, because the mean of the squares loses the variance of values that lie far from zero.
Term standardized(const Call& c, const Term& x, const Ints& axes) {
  // Each value is its own mean; the difference keeps NaN and the infinities apart from zero.
  if (axes.empty()) return x.with("subtract", {x});
  const Term centred = x - x.call("mean", keeping(axes));
  const Term variance = (centred * centred).call("mean", keeping(axes));
  return centred * (variance + c.attr("epsilon").real()).call("rsqrt");
}

Value scaledAndShifted(Builder& b, const Call& c, Term x) {
  if (c.attr("scale").flag()) x = x * widened(b, c, 1).along(axisOf(c), c.type(0).rank());
  if (c.attr("center").flag()) x = x + widened(b, c, 2).along(axisOf(c), c.type(0).rank());
  return x.cast(c.type(0).dtype());
}

Value expandLayerNorm(Builder& b, const Call& c) {
  return scaledAndShifted(b, c, standardized(c, widened(b, c, 0), {c.attr("axis").integer()}));
}

Value expandInstanceNorm(Builder& b, const Call& c) {
  Ints axes = slice(allAxes(c.type(0).rank()), 1);
  std::erase(axes, axisOf(c));
  return scaledAndShifted(b, c, standardized(c, widened(b, c, 0), axes));
}

Type inferGroupNorm(const Call& c) {
  const int64_t groups = integerIn(c, "num_groups", 1);
  const Extent channels = c.type(0).extent(axisOf(c));
  c.require(divides(groups, channels), "num_groups={} does not divide the {} channels", groups, channels);
  return inferNorm(c);
}

Value expandGroupNorm(Builder& b, const Call& c) {
  const Extents shape = c.type(0).extents();
  const int axis = axisOf(c);
  const int64_t groups = c.attr("num_groups").integer();
  const Extents grouped =
      joined(joined(slice(shape, 0, axis), {groups, floorDiv(shape[axis], groups)}), slice(shape, axis + 1));
  const Ints axes = slice(allAxes(c.type(0).rank() + 1), axis + 1);
  return scaledAndShifted(b, c, standardized(c, widened(b, c, 0).reshape(grouped), axes).reshape(shape));
}

Value expandBatchNorm(Builder& b, const Call& c) {
  const Type& data = c.type(0);
  Term scale = (widened(b, c, 4) + c.attr("epsilon").real()).call("rsqrt");
  if (c.attr("scale").flag()) scale = scale * widened(b, c, 1);
  const Term scaledMean = widened(b, c, 3) * scale;
  const Term shift = c.attr("center").flag() ? widened(b, c, 2) - scaledMean : scaledMean.call("negative");
  const Term x = widened(b, c, 0);
  const Term scaled = x * scale.along(axisOf(c), data.rank());
  return b.tuple({(scaled + shift.along(axisOf(c), data.rank())).cast(data.dtype()), c[3], c[4]});
}

OpDef norm(const char* name, const char* summary, int axis, Value (*expand)(Builder&, const Call&)) {
  return {.name = name,
          .summary = fmt::format("`(data - mean) / sqrt(var + epsilon) * gamma + beta`, {}", summary),
          .inputs = {"data", "gamma", "beta"},
          .attrs = {{"axis", Kind::Int, axis},
                    {"epsilon", Kind::Real, 1e-5},
                    {"center", Kind::Bool, true},
                    {"scale", Kind::Bool, true}},
          .infer = inferNorm,
          .expand = expand,
          .operandType = vectorsAlongAxis(axis)};
}

Expr computeLrn(const Call& c, const Exprs& i) {
  const int axis = axisOf(c);
  const int64_t size = c.attr("size").integer();
  const DType dtype = c.result().dtype();
  const DType working = workingDType(dtype);
  const Expr k = te::axis("k", size);
  const Exprs index = replaced(i, axis, i[axis] + k - size / 2);
  const Expr neighbour = te::cast(working, te::padded(c.input(0), index, te::integer(dtype, 0)));
  const Expr base = c.attr("bias").real() + c.attr("alpha").real() * te::sum({k}, neighbour * neighbour) / size;
  return te::cast(dtype, te::cast(working, c.input(0)(i)) / te::binary(te::Op::Pow, base, c.attr("beta").real()));
}

Value expandL2Normalize(Builder& b, const Call& c) {
  const Term x = widened(b, c, 0);
  const Term squares = (x * x).call("sum", keeping(c.attr("axis")));
  return (x / squares.with("maximum", {x.scalar(c.attr("eps").real())}).call("sqrt")).cast(c.result().dtype());
}

Type inferCrossEntropy(const Call& c) {
  requireDType(c, 0, kFloats);
  const Type& x = requireRank(c, 0, 2);
  const auto mismatch = [&] { return fmt::format("predictions are {} but targets are {}", x, c.type(1)); };
  if (c.type(1).dtype() != x.dtype()) throw c.error("{}", mismatch());
  requireEqual(c, x.extents(), c.type(1).extents(), mismatch);
  return {x.dtype(), {}};
}

Value expandCrossEntropy(Builder& b, const Call& c) {
  const Term x = widened(b, c, 0);
  const Term total = (x * widened(b, c, 1)).call("sum");
  return (total.call("negative") / tensorOfExtents(b, x.dtype(), {}, {x.extent(0)})).cast(c.result().dtype());
}

}  // namespace

void defineNormalization(Registry& ops) {
  define(ops, softmax("nn.softmax", "`exp(x - m) / sum(exp(x - m))` along `axis`, where `m` is the maximum.", false));
  define(ops, softmax("nn.log_softmax", "The logarithm of `nn.softmax`.", true));
  define(ops, norm("nn.layer_norm", "with the statistics of `axis`.", -1, expandLayerNorm));
  define(ops, norm("nn.instance_norm", "with the statistics of all axes but 0 and `axis`.", 1, expandInstanceNorm));

  OpDef group =
      norm("nn.group_norm", "with the statistics of each group of channels and all later axes.", 1, expandGroupNorm);
  group.attrs.insert(group.attrs.begin(), {"num_groups", Kind::Int, 0});
  group.infer = inferGroupNorm;
  define(ops, std::move(group));

  OpDef batch =
      norm("nn.batch_norm", "with given statistics. Gives a tuple of that, `mean` and `var`.", 1, expandBatchNorm);
  batch.inputs.insert(batch.inputs.end(), {"mean", "var"});
  batch.infer = [](const Call& c) { return Type::tuple({inferNorm(c), c.type(3), c.type(4)}); };
  define(ops, std::move(batch));

  define(ops, {.name = "nn.lrn",
               .summary = "`x / (bias + alpha * S / size)^beta`, where `S` sums the squares of a centred window.",
               .inputs = {"data"},
               .attrs = {{"size", Kind::Int, 5},
                         {"axis", Kind::Int, 1},
                         {"bias", Kind::Real, 2.0},
                         {"alpha", Kind::Real, 0.0001},
                         {"beta", Kind::Real, 0.75}},
               .infer =
                   [](const Call& c) {
                     integerIn(c, "size", 1);
                     return inferAlongAxis(c);
                   },
               .compute = computeLrn});
  define(ops, {.name = "nn.l2_normalize",
               .summary = "`x / sqrt(maximum(sum(x^2), eps))`, with the sum over `axis`.",
               .inputs = {"data"},
               .attrs = {{"eps", Kind::Real}, {"axis", Kind::Ints, Attr()}},
               .infer =
                   [](const Call& c) {
                     axesOf(c, "axis", c.type(0).rank());
                     return requireDType(c, 0, kFloats);
                   },
               .expand = expandL2Normalize});
  define(ops, {.name = "nn.cross_entropy_with_logits",
               .summary = "`-sum(predictions * targets) / B` for two `(B, N)` operands. It applies no softmax.",
               .inputs = {"predictions", "targets"},
               .infer = inferCrossEntropy,
               .expand = expandCrossEntropy});
}

}  // namespace irc::ops
