#include <algorithm>

#include "Families.h"
#include "Surrogates.h"
#include "te/ArgExtreme.h"

namespace irc::ops {
namespace {

using te::Op;

/// For each axis of the first operand, whether the attributes `axis` and `exclude` reduce it.
std::vector<bool> reducedAxes(const Call& c) {
  const int rank = c.type(0).rank();
  const std::vector<int> listed = axesOf(c, "axis", rank);
  const bool exclude = c.attr("exclude").flag();
  std::vector<bool> reduced(rank, listed.empty() || exclude);
  for (const int axis : listed) reduced[axis] = !exclude;
  return reduced;
}

Extents reducedShape(const Call& c, bool keepDims) {
  Extents shape;
  int axis = 0;
  for (const bool reduced : reducedAxes(c)) {
    if (!reduced || keepDims) shape.push_back(reduced ? 1 : c.type(0).extent(axis));
    ++axis;
  }
  return shape;
}

Type reducedType(const Call& c, DType dtype) { return {dtype, reducedShape(c, c.attr("keepdims").flag())}; }

/// The operand's elements that make up one element of the result.
struct Domain {
  Domain(const Call& c, const Exprs& result) {
    const bool keepDims = c.attr("keepdims").flag();
    size_t next = 0;
    for (const bool reduced : reducedAxes(c)) {
      if (reduced) {
        extents.push_back(c.type(0).extent(static_cast<int>(index.size())));
        axes.push_back(te::axis(fmt::format("k{}", axes.size()), extents.back()));
      }
      index.push_back(reduced ? axes.back() : result[next]);
      if (!reduced || keepDims) ++next;
    }
  }

  Extent count() const { return extents.product(); }

  Extents extents;
  Exprs axes;
  Exprs index;
};

OpDef reduction(const char* name, const char* summary, DTypes dtypes, decltype(OpDef::compute) compute) {
  return {.name = name,
          .summary = fmt::format("{} over `axis` (all if empty), or with `exclude` over the other axes.", summary),
          .inputs = {"data"},
          .attrs = {{"axis", Kind::Ints, Attr()}, {"keepdims", Kind::Bool, false}, {"exclude", Kind::Bool, false}},
          .infer = [=](const Call& c) { return reducedType(c, requireDType(c, 0, dtypes).dtype()); },
          .compute = std::move(compute)};
}

decltype(OpDef::compute) combining(Op combiner) {
  return [=](const Call& c, const Exprs& i) {
    const Domain domain(c, i);
    return te::reduce(combiner, domain.axes, c.input(0)(domain.index));
  };
}

Expr computeMean(const Call& c, const Exprs& i) {
  const Domain domain(c, i);
  const Expr total = te::sum(domain.axes, widened(c.input(0)(domain.index)));
  return te::cast(c.result().dtype(), average(total, domain.count()));
}

Type inferVariance(const Call& c) {
  const Type& mean = requireSameDType(c, 1, 0);
  const Extents wanted = reducedShape(c, true);
  if (mean.extents() != wanted) {
    const std::string message = fmt::format("mean must have shape {}, but has {}", wanted.str(), mean.extents().str());
    const std::string hint = "take the mean over the same axes, with keepdims=True";
    if (mean.rank() != c.type(0).rank()) throw c.error("{}", message).hint(hint);
    for (int d = 0; d < mean.rank(); ++d)
      requireWithHint(c, Condition::equal(mean.extent(d), wanted[d]), message, hint);
  }
  return reducedType(c, requireDType(c, 0, kNumbers).dtype());
}

Expr computeVariance(const Call& c, const Exprs& i) {
  const Domain domain(c, i);
  const Expr deviation = widened(c.input(0)(domain.index)) - widened(broadcastInput(c, 1, domain.index));
  const Extent count = maximum(domain.count() - (c.attr("unbiased").flag() ? 1 : 0), 0);
  return te::cast(c.result().dtype(), average(te::sum(domain.axes, deviation * deviation), count));
}

Type inferArgExtreme(const Call& c) {
  const Type result = reducedType(c, dtypeIn(c, "dtype", kIntegers, DType::I32));
  if (result.count() == 0) return result;
  const Extent count = Domain(c, Exprs(result.rank())).count();
  c.require(canPick(result.count(), count), "the reduced axes of {} have no elements", c.type(0));
  requireCounts(c, result.dtype(), count - 1);
  return result;
}

OpDef argExtreme(const char* name, const char* summary, Op extreme) {
  OpDef def = reduction(name, summary, kAnyDType, [=](const Call& c, const Exprs& i) {
    const Domain domain(c, i);
    return te::searchExtreme(extreme, domain.axes, c.input(0)(domain.index), c.result().dtype(),
                             c.attr("select_last_index").flag());
  });
  def.summary += " A NaN beats every number, and the first of equals wins unless `select_last_index`.";
  def.attrs.insert(def.attrs.begin() + 2, {"select_last_index", Kind::Bool, false});
  def.attrs.push_back({"dtype", Kind::DType, DType::I32});
  def.infer = inferArgExtreme;
  return def;
}

Type inferScan(const Call& c) {
  const Type& data = c.type(0);
  const DType dtype = dtypeIn(c, "dtype", kNumbers, data.dtype());
  if (c.attr("axis").isNone()) return {dtype, {data.count()}};
  axisOf(c);
  return {dtype, data.extents()};
}

/// A scan, by the element of the data at each step.
struct Scan {
  Op combiner;
  bool isExclusive;
  Extent length;
  std::function<Expr(const Expr& step)> element;

  /// What `combine` makes of `term` at the steps that count towards the result at `step`.
  Expr upTo(const Expr& step, bool leavesOut, Op combine, const std::function<Expr(const Expr&)>& term) const {
    const Expr k = te::axis("k", length);
    const Expr each = term(k);
    return te::reduce(combine, {k},
                      te::select(leavesOut ? k < step : k <= step, each, te::identity(combine, each.dtype())));
  }

  Expr at(const Expr& step) const { return upTo(step, isExclusive, combiner, element); }

  /// The last element so far that set or met the extreme. As a scan and a gather, its gradient takes linear time.
  Expr picked(const Expr& step) const {
    const Expr last = upTo(step, isExclusive, Op::Max, [&](const Expr& k) {
      const Expr x = element(k);
      return te::select(te::eq(x, upTo(k, false, combiner, element)) || te::ne(x, x), k, Expr(-1));
    });
    const Expr x = element(te::clamp(last, 0, length - 1));
    return te::select(last >= 0, x, te::like(x, 0));
  }
};

Expr computeScan(const Call& c, const Exprs& i, Op combiner) {
  const bool flat = c.attr("axis").isNone();
  const int axis = flat ? 0 : axisOf(c);
  const DType dtype = c.result().dtype();
  const auto element = [&](const Expr& k) {
    return widened(te::cast(dtype, c.input(0)(flat ? te::unflatten(k, c.type(0).extents()) : replaced(i, axis, k))));
  };
  const Scan scan{combiner, c.attr("exclusive").flag(), c.result().extent(axis), element};
  const Expr& step = i[axis];
  Expr value = te::cast(dtype, scan.at(step));
  if (combiner == Op::Add) return value;
  return te::surrogate(value, [&] {
    if (combiner != Op::Mul) return te::cast(dtype, scan.picked(step));
    // The gradient of this recurrence takes linear time, and divides by no zero.
    const Expr before = widened(te::Tensor("product", dtype, c.result().extents())(replaced(i, axis, step - 1)));
    const Expr first = scan.isExclusive ? te::like(before, 1) : element(step);
    return te::cast(dtype, te::select(step > 0, before * element(scan.isExclusive ? step - 1 : step), first));
  });
}

OpDef scan(const char* name, const char* noun, Op combiner) {
  return {.name = name,
          .summary = fmt::format("The running {} along `axis`, or with None of the flattened tensor, taken in order. "
                                 "With `exclusive`, each element is left out of its own result.",
                                 noun),
          .inputs = {"data"},
          .attrs = {{"axis", Kind::Int, Attr()}, {"dtype", Kind::DType, ""}, {"exclusive", Kind::Bool, false}},
          .infer = inferScan,
          .compute = [=](const Call& c, const Exprs& i) { return computeScan(c, i, combiner); }};
}

}  // namespace

void defineReductions(Registry& ops) {
  define(ops, reduction("sum", "The sum", kNumbers, combining(Op::Add)));
  define(ops, reduction("prod", "The product", kNumbers, combining(Op::Mul)));
  define(ops, reduction("max", "The largest element", kAnyDType, combining(Op::Max)));
  define(ops, reduction("min", "The smallest element", kAnyDType, combining(Op::Min)));
  define(ops, reduction("all", "Whether every element is true", kBools, combining(Op::And)));
  define(ops, reduction("any", "Whether some element is true", kBools, combining(Op::Or)));
  define(ops,
         reduction("mean", "The average, which integers sum in their own dtype and truncate,", kNumbers, computeMean));
  define(ops, argExtreme("argmax", "The position of the largest element", Op::Max));
  define(ops, argExtreme("argmin", "The position of the smallest element", Op::Min));
  define(ops, scan("cumsum", "sum", Op::Add));
  define(ops, scan("cumprod", "product", Op::Mul));
  define(ops, scan("cummax", "maximum", Op::Max));
  define(ops, scan("cummin", "minimum", Op::Min));

  OpDef variance = reduction("variance", "The average of `(data - mean)^2`", kNumbers, computeVariance);
  variance.summary += " With `unbiased` the count is one less.";
  variance.inputs.emplace_back("mean");
  variance.attrs.push_back({"unbiased", Kind::Bool, false});
  variance.infer = inferVariance;
  define(ops, std::move(variance));
}

}  // namespace irc::ops
