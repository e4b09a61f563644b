#include <algorithm>

#include "Families.h"
#include "Support.h"

namespace irc::ops {
namespace {

using te::Op;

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
  Op op = Op::Add;
  if (mode == "mul") op = Op::Mul;
  if (mode == "min") op = Op::Min;
  if (mode == "max") op = Op::Max;
  const Expr updates = te::reduce(op, {k}, te::select(hit, c.input(2)(source), te::identity(op, original.dtype())));
  const Expr combined = te::apply(op, original, updates);
  return mode == "mean" ? average(combined, te::sum({k}, te::cast(DType::I64, hit)) + 1) : combined;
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

/// The dtype attribute of an operator that gives positions along `axis`.
DType positionDType(const Call& c) {
  const DType dtype = dtypeIn(c, "dtype", kNumbers, DType::I32);
  const int64_t extent = c.type(0).dim(axisOf(c));
  if (static_cast<double>(extent - 1) <= te::highest(dtype).real()) return dtype;
  throw c.error("{} cannot hold the positions of {} elements", dtype, extent);
}

Expr computeSortRank(const Call& c, const Exprs& i) {
  const int axis = axisOf(c);
  const Expr k = te::axis("k", c.result().dim(axis));
  const Expr own = c.input(0)(i);
  const Expr other = c.input(0)(replaced(i, axis, k));
  const auto precedes = [&](const Expr& first, const Expr& second) {
    const bool ascending = c.attr("is_ascend").flag();
    const Expr& low = ascending ? first : second;
    const Expr& high = ascending ? second : first;
    return isFloat(low.dtype()) ? low < high || (te::eq(low, low) && te::ne(high, high)) : low < high;
  };
  const Expr before = te::select(k < i[axis], !precedes(own, other), precedes(other, own));
  return te::sum({k}, te::cast(DType::I32, before));
}

/// The positions of the first `count` elements in sorted order.
Term sortedPositions(Builder& b, const Call& c, int64_t count) {
  const Type& data = c.type(0);
  const int axis = axisOf(c);
  const Value ranks = b.call("sort_rank", {c[0]}, {{"axis", axis}, {"is_ascend", c.attr("is_ascend")}});
  const auto number = [&](int64_t value) { return b.scalar(DType::I32, static_cast<double>(value)); };
  const Term positions = Term(b, b.call("arange", {number(0), number(data.dim(axis)), number(1)}))
                             .along(axis, data.rank())
                             .call("broadcast_to", {{"shape", data.shape()}});
  // Updates that are aimed past the first `count` places are dropped.
  const Term places(b, b.call("zeros", {}, {{"shape", replaced(data.shape(), axis, count)}, {"dtype", DType::I32}}));
  return places.with("scatter_elements", {ranks, positions}, {{"axis", axis}, {"reduction", "add"}});
}

const Type& requireSortable(const Call& c) {
  const int64_t extent = c.type(0).dim(axisOf(c));
  if (extent > INT32_MAX) throw c.error("an axis of {} elements is past the limit of {}", extent, INT32_MAX);
  return c.type(0);
}

int64_t topCount(const Call& c) {
  const int64_t extent = requireSortable(c).dim(axisOf(c));
  const int64_t k = c.attr("k").integer();
  if (k > extent) throw c.error("k={} is more than the {} elements of axis {}", k, extent, axisOf(c));
  return k < 1 ? extent : k;
}

Type inferTopK(const Call& c) {
  const Shape shape = replaced(c.type(0).shape(), axisOf(c), topCount(c));
  const std::string& wanted = oneOf(c, "ret_type", {"both", "values", "indices"});
  Type values(c.type(0).dtype(), shape);
  if (wanted == "values") return values;
  const Type indices(positionDType(c), shape);
  return wanted == "both" ? Type::tuple({values, indices}) : indices;
}

Value expandTopK(Builder& b, const Call& c) {
  const Term positions = sortedPositions(b, c, topCount(c));
  const std::string& wanted = c.attr("ret_type").text();
  if (wanted == "indices") return positions.cast(positionDType(c));
  const Value values = b.call("gather", {c[0], positions}, {{"axis", axisOf(c)}});
  return wanted == "values" ? values : b.tuple({values, positions.cast(positionDType(c))});
}

void defineSorting(Registry& ops) {
  const AttrDef axis{"axis", Kind::Int, -1};
  const AttrDef ascending{"is_ascend", Kind::Bool, true};
  const AttrDef dtype{"dtype", Kind::DType, ""};
  define(ops,
         {.name = "sort_rank",
          .summary = "The place of each element in a stable sort along `axis`, as int32. NaN counts as the largest "
                     "value. The time grows with the square of that axis's extent.",
          .inputs = {"data"},
          .attrs = {axis, ascending},
          .infer = [](const Call& c) { return Type(DType::I32, requireSortable(c).shape()); },
          .compute = computeSortRank});
  define(ops, {.name = "argsort",
               .summary = "The positions of the elements along `axis`, in the order of `sort_rank`.",
               .inputs = {"data"},
               .attrs = {axis, ascending, dtype},
               .infer = [](const Call& c) { return Type(positionDType(c), requireSortable(c).shape()); },
               .expand = [](Builder& b, const Call& c) -> Value {
                 return sortedPositions(b, c, c.type(0).dim(axisOf(c))).cast(c.result().dtype());
               }});
  define(ops, {.name = "sort",
               .summary = "The elements along `axis`, in the order of `sort_rank`.",
               .inputs = {"data"},
               .attrs = {axis, ascending},
               .infer = requireSortable,
               .expand = [](Builder& b, const Call& c) {
                 return b.call("gather", {c[0], b.call("argsort", {c[0]}, c.attrs())}, {{"axis", axisOf(c)}});
               }});
  define(ops,
         {.name = "topk",
          .summary = "The `k` largest elements along `axis` (all if `k` is below 1) in the order of `sort_rank`: "
                     "their `values`, their `indices` or `both`.",
          .inputs = {"data"},
          .attrs =
              {{"k", Kind::Int, 1}, axis, {"ret_type", Kind::String, "both"}, {"is_ascend", Kind::Bool, false}, dtype},
          .infer = inferTopK,
          .expand = expandTopK});
}

}  // namespace

void defineIndexing(Registry& ops) {
  defineSorting(ops);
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
  define(ops,
         {.name = "scatter_elements",
          .summary = "`data` with each update put where `gather` would read its index: replacing (`update`, the last "
                     "one wins) or combined by `add`, `mul`, `mean`, `min` or `max`. Negative indices count from "
                     "the end, and those out of range are ignored.",
          .inputs = {"data", "indices", "updates"},
          .attrs = {{"axis", Kind::Int, 0}, {"reduction", Kind::String, "update"}},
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
