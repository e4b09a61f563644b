#include <algorithm>
#include <string>

#include "Families.h"
#include "Sorting.h"
#include "irc/ir/IndexCheck.h"

namespace irc::ops {
namespace {

using te::Op;

/// On axes up to this length, looking through all of a scatter's updates in vectors is faster than sorting them.
constexpr int64_t kMaxSearchedUpdates = 2048;

Expr indexInput(const Call& c, const Exprs& index) { return te::cast(DType::I64, c.input(1)(index)); }

/// The result's type, after checking that there is an element for every index to be clamped to.
Type gathered(const Call& c, const Shape& shape) {
  const bool empty = std::find(shape.begin(), shape.end(), 0) != shape.end();
  if (c.type(0).size() == 0 && !empty) throw c.error("cannot pick elements from the empty {}", c.type(0));
  return {c.type(0).dtype(), shape};
}

/// The first `count` axes of the data must be those of the indices from `first` on.
void requireSameBatch(const Call& c, size_t count, size_t first) {
  if (slice(c.type(0).shape(), 0, count) == slice(c.type(1).shape(), first, first + count)) return;
  throw c.error("data {} and indices {} must agree on their {} batch axes", shapeText(c.type(0).shape()),
                shapeText(c.type(1).shape()), count);
}

int takeBatchAxes(const Call& c) {
  const int rank = c.type(1).rank();
  const auto written = static_cast<int>(integerIn(c, "batch_dims", -rank, rank));
  return written < 0 ? written + rank : written;
}

Type inferTake(const Call& c) {
  oneOf(c, "mode", {"clip", "wrap", "fast"});
  const Shape& indices = requireDType(c, 1, kIntegers).shape();
  if (c.attr("axis").isNone()) return gathered(c, indices);
  const int axis = axisOf(c);
  const int batch = takeBatchAxes(c);
  if (batch > axis) throw c.error("batch_dims={} must not be more than axis={}", batch, axis);
  requireSameBatch(c, batch, 0);
  const Shape& data = c.type(0).shape();
  return gathered(c, joined(joined(slice(data, 0, axis), slice(indices, batch)), slice(data, axis + 1)));
}

Expr computeTake(const Call& c, const Exprs& i) {
  const auto inRange = [&](const Expr& index, int64_t extent) {
    return c.attr("mode").text() == "wrap" ? te::floorMod(index, extent) : te::clamp(index, 0, extent - 1);
  };
  const Type& data = c.type(0);
  if (c.attr("axis").isNone()) return c.input(0)(te::unflatten(inRange(indexInput(c, i), data.size()), data.shape()));
  const int axis = axisOf(c);
  const int batch = takeBatchAxes(c);
  const int after = axis + c.type(1).rank() - batch;
  const Expr picked = inRange(indexInput(c, joined(slice(i, 0, batch), slice(i, axis, after))), data.dim(axis));
  return c.input(0)(joined(joined(slice(i, 0, axis), {picked}), slice(i, after)));
}

/// The attribute `axis`, after checking that along the other axes the indices lie within the data.
int elementsAxis(const Call& c) {
  const Type& data = c.type(0);
  requireDType(c, 1, kIntegers);
  const Type& indices = requireRank(c, 1, data.rank());
  const int axis = axisOf(c);
  for (int d = 0; d < data.rank(); ++d) {
    if (d == axis || indices.dim(d) <= data.dim(d)) continue;
    throw c.error("indices {} are longer than data {} along axis {}", shapeText(indices.shape()),
                  shapeText(data.shape()), d);
  }
  return axis;
}

Type inferGatherNd(const Call& c) {
  requireDType(c, 1, kIntegers);
  const Type& indices = requireMinRank(c, 1, 1);
  const int64_t batch = integerIn(c, "batch_dims", 0, indices.rank() - 1);
  if (batch + indices.dim(0) > c.type(0).rank()) {
    throw c
        .error("indices {} give {} coordinates after {} batch axes, but data is {}", shapeText(indices.shape()),
               indices.dim(0), batch, c.type(0))
        .hint("the coordinates run along the first axis of indices");
  }
  requireSameBatch(c, batch, 1);
  return gathered(c, joined(slice(indices.shape(), 1), slice(c.type(0).shape(), batch + indices.dim(0))));
}

Expr computeGatherNd(const Call& c, const Exprs& i) {
  const size_t points = c.type(1).rank() - 1;
  Exprs index = slice(i, 0, c.attr("batch_dims").integer());
  for (int64_t k = 0; k < c.type(1).dim(0); ++k) {
    const Expr coordinate = indexInput(c, joined({Expr(k)}, slice(i, 0, points)));
    index.push_back(te::clamp(coordinate, 0, c.type(0).shape()[index.size()] - 1));
  }
  return c.input(0)(joined(index, slice(i, points)));
}

Type inferScatter(const Call& c) {
  elementsAxis(c);
  const Type& updates = requireSameDType(c, 2, 0);
  if (updates.shape() != c.type(1).shape()) {
    throw c.error("indices {} and updates {} must have one shape", shapeText(c.type(1).shape()),
                  shapeText(updates.shape()));
  }
  const bool copies = oneOf(c, "reduction", {"update", "add", "mul", "mean", "min", "max"}) == "update";
  return requireDType(c, 0, copies ? kAnyDType : kNumbers);
}

/// What combines the updates of a scatter, as an expression and as an operator.
struct Combiner {
  Op op;
  const char* name;
};

Combiner combinerOf(const std::string& reduction) {
  if (reduction == "mul") return {Op::Mul, "multiply"};
  if (reduction == "min") return {Op::Min, "minimum"};
  if (reduction == "max") return {Op::Max, "maximum"};
  return {Op::Add, "add"};
}

/// Each element looks for the updates that are aimed at it, so the result does not depend on any order of writes.
Expr computeScatter(const Call& c, const Exprs& i) {
  const int axis = axisOf(c);
  const Type& indices = c.type(1);
  Expr original = c.input(0)(i);
  if (indices.size() == 0) return original;

  const Expr k = te::axis("k", indices.dim(axis));
  Exprs source = replaced(i, axis, k);
  Exprs covered;
  for (int d = 0; d < indices.rank(); ++d) {
    if (d == axis || indices.dim(d) == c.result().dim(d)) continue;
    covered.push_back(i[d] < indices.dim(d));
    source[d] = te::minimum(i[d], indices.dim(d) - 1);
  }
  const Expr target = indexInput(c, source);
  Expr hit = te::eq(te::select(target < 0, target + c.result().dim(axis), target), i[axis]);
  for (const Expr& condition : covered) hit = hit && condition;

  const std::string& mode = c.attr("reduction").text();
  if (mode == "update") {
    const Expr last = te::reduce(Op::Max, {k}, te::select(hit, k, -1));
    return te::select(last >= 0, c.input(2)(replaced(source, axis, te::maximum(last, 0))), original);
  }
  const Op op = combinerOf(mode).op;
  const Expr updates = te::reduce(op, {k}, te::select(hit, c.input(2)(source), te::identity(op, original.dtype())));
  const Expr combined = te::apply(op, original, updates);
  return mode == "mean" ? average(combined, te::sum({k}, te::cast(DType::I64, hit)) + 1) : combined;
}

/// Combines each of `values` with all before it that have the same of the sorted `targets`.
Term runningTotals(Term values, const Term& targets, int axis, const char* combiner) {
  for (int64_t step = 1; step < values.dim(axis); step *= 2) {
    const auto earlier = [&](const Term& x) {
      const Attr::List widths = replaced(Attr::List(x.rank(), Ints{0, 0}), axis, Ints{step, -step});
      return x.with("nn.pad", {x.builder().scalar(DType::I32, -1)}, {{"pad_width", widths}});
    };
    const Term sameTarget = targets.with("equal", {earlier(targets)});
    values = sameTarget.with("where", {earlier(values).with(combiner, {values}), values});
  }
  return values;
}

/// Many updates are sorted by their targets first, so that each element finds its own by bisection.
Value expandScatter(Builder& b, const Call& c) {
  const Term data(b, c[0]);
  const int axis = axisOf(c);
  const int64_t extent = data.dim(axis), count = c.type(1).dim(axis);
  if (std::min(extent, count) <= kMaxSearchedUpdates || std::max(extent, count) > kMaxSorted || c.type(1).size() == 0) {
    return b.call("scatter_by_search", c.operands(), c.attrs());
  }
  Attr::List widths;
  for (int d = 0; d < data.rank(); ++d) widths.emplace_back(Ints{0, d == axis ? 0 : data.dim(d) - c.type(1).dim(d)});
  // The rows that the indices leave out get updates that are aimed at nothing.
  const auto allRows = [&](const Term& x) {
    return x.with("nn.pad", {b.scalar(DType::I32, -1)}, {{"pad_width", widths}});
  };
  const Term written = Term(b, c[1]).cast(DType::I64);
  const Term fromFront = (written < 0).with("where", {written + static_cast<double>(extent), written});
  const Term unsorted = allRows(fromFront.call("clip", {{"a_min", -1}, {"a_max", extent}}).cast(DType::I32));
  const Attrs along{{"axis", axis}};
  const Term order = unsorted.call("argsort", along);
  const Term targets = unsorted.with("gather", {order}, along);
  const Term updates = allRows({b, c[2]}).with("gather", {order}, along);

  const Term places = ownPositions(b, data.shape(), axis);
  const Term begin = targets.with("searchsorted", {places}, along);
  const Term end = targets.with("searchsorted", {places}, {{"axis", axis}, {"right", true}});
  const auto lastOf = [&](const Term& values) { return values.with("gather", {end - 1}, along); };
  const std::string& mode = c.attr("reduction").text();
  if (mode == "update") return (begin < end).with("where", {lastOf(updates), data});

  const DType dtype = data.dtype(), working = workingDType(dtype);
  const char* combiner = combinerOf(mode).name;
  const Term totals = runningTotals(updates.cast(working), targets, axis, combiner);
  Term combined = data.cast(working).with(combiner, {lastOf(totals)});
  if (mode == "mean") {
    const DType wide = isFloat(dtype) || dtype == DType::U64 ? working : DType::I64;
    combined = combined.cast(wide) / (end - begin + 1).cast(wide);
  }
  return (begin < end).with("where", {combined.cast(dtype), data});
}

Type inferCheckIndices(const Call& c) {
  const Type& indices = requireDType(c, 0, kIntegers);
  const int64_t count = std::ssize(integersIn(c, "extents", 0));
  if (count != 1 && (count == 0 || indices.rank() == 0 || indices.shape().back() != count)) {
    throw c.error("it needs one extent, or one for each position along the last axis of {}, but has {}", indices,
                  count);
  }
  return {DType::I64, indices.shape()};
}

bool countsFromEnd(const Call& c) { return c.attr("from_end").flag() && isSigned(c.type(0).dtype()); }

std::vector<IndexCheck> checksOfIndices(const Call& c) {
  const Ints extents = c.attr("extents").integers();
  std::vector<IndexCheck> checks;
  for (const int64_t extent : extents) {
    Exprs at = te::axes("i", c.type(0).shape());
    if (extents.size() > 1) at.back() = checks.size();
    checks.push_back({c.input(0)(at), {extent, countsFromEnd(c), c.attr("node").text()}});
  }
  return checks;
}

/// The clamp keeps the kernels that follow inside their tensors: a failed check is reported only after they have run.
Expr computeCheckIndices(const Call& c, const Exprs& i) {
  const Ints extents = c.attr("extents").integers();
  Expr extent = extents[0];
  for (size_t k = 1; k < extents.size(); ++k) extent = te::select(te::eq(i.back(), k), extents[k], extent);
  const Expr index = te::cast(DType::I64, c.input(0)(i));
  return te::clamp(countsFromEnd(c) ? te::select(index < 0, index + extent, index) : index, 0, extent - 1);
}

Type inferTrilu(const Call& c) {
  requireDType(c, 1, kIntegers);
  requireOneElement(c, 1);
  return requireMinRank(c, 0, 2);
}

Expr computeTrilu(const Call& c, const Exprs& i) {
  const Expr diagonal = i.back() - i[i.size() - 2];
  const Expr k = te::cast(DType::I64, scalarInput(c, 1));
  const Expr kept = c.attr("upper").flag() ? diagonal >= k : diagonal <= k;
  return te::select(kept, c.input(0)(i), te::integer(c.result().dtype(), 0));
}

}  // namespace

void defineIndexing(Registry& ops) {
  define(ops,
         {.name = "take",
          .summary = "The slices at `indices` along `axis`, or with None the elements of the flattened tensor. "
                     "The modes `clip` and `fast` clamp an index, so -1 picks element 0; `wrap` takes its remainder.",
          .inputs = {"data", "indices"},
          .attrs = {{"batch_dims", Kind::Int, 0}, {"axis", Kind::Int, Attr()}, {"mode", Kind::String, "clip"}},
          .infer = inferTake,
          .compute = computeTake});
  define(ops, {.name = "gather",
               .summary = "For each index, the element at the same position but for `axis`. Indices are clamped.",
               .inputs = {"data", "indices"},
               .attrs = {{"axis", Kind::Int}},
               .infer =
                   [](const Call& c) {
                     elementsAxis(c);
                     return gathered(c, c.type(1).shape());
                   },
               .compute =
                   [](const Call& c, const Exprs& i) {
                     const int axis = axisOf(c);
                     return c.input(0)(replaced(i, axis, te::clamp(indexInput(c, i), 0, c.type(0).dim(axis) - 1)));
                   }});
  define(ops, {.name = "gather_nd",
               .summary = "The slices at the coordinates that run along the first axis of `indices`, clamped.",
               .inputs = {"data", "indices"},
               .attrs = {{"batch_dims", Kind::Int, 0}, {"index_rank", Kind::Int, Attr()}},
               .infer = inferGatherNd,
               .compute = computeGatherNd});
  define(ops, {.name = "check_indices",
               .summary = "The indices as int64, counted from the front. One outside its axis is an error that names "
                          "`node`, also on the side of an `if` that is not taken. `extents` has one entry, or one for "
                          "each position along the last axis. With `from_end`, -1 is the last element.",
               .inputs = {"indices"},
               .attrs = {{"extents", Kind::Ints}, {"from_end", Kind::Bool, true}, {"node", Kind::String, ""}},
               .infer = inferCheckIndices,
               .compute = computeCheckIndices,
               .checks = checksOfIndices});
  const std::vector<AttrDef> scatterAttrs{{"axis", Kind::Int, 0}, {"reduction", Kind::String, "update"}};
  define(ops,
         {.name = "scatter_elements",
          .summary = "`data` with each update put where `gather` would read its index: replacing (`update`, the last "
                     "one wins) or combined by `add`, `mul`, `mean`, `min` or `max`. Negative indices count from "
                     "the end, and those out of range are ignored.",
          .inputs = {"data", "indices", "updates"},
          .attrs = scatterAttrs,
          .infer = inferScatter,
          .expand = expandScatter});
  define(ops, {.name = "scatter_by_search",
               .summary = "`scatter_elements` on a short axis: each element looks through all the updates along it.",
               .inputs = {"data", "indices", "updates"},
               .attrs = scatterAttrs,
               .infer = inferScatter,
               .compute = computeScatter});
  define(ops,
         {.name = "trilu",
          .summary = "Keeps the elements on and above (or below) diagonal `k` of each matrix, and zeroes the rest.",
          .inputs = {"data", "k"},
          .attrs = {{"upper", Kind::Bool, true}},
          .infer = inferTrilu,
          .compute = computeTrilu});
}

}  // namespace irc::ops
