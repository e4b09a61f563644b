#include <algorithm>
#include <string>

#include "Families.h"
#include "Sorting.h"
#include "Surrogates.h"
#include "irc/ir/IndexCheck.h"

namespace irc::ops {
namespace {

using te::Op;

Expr indexInput(const Call& c, const Exprs& index) { return te::cast(DType::I64, c.input(1)(index)); }

/// The result's type, after checking that of the `choices` there is one for every index to be clamped to.
Type gathered(const Call& c, const Extents& shape, const Extent& choices) {
  if (choices.min() < 1)
    c.require(canPick(shape.product(), choices), "cannot pick elements from the empty {}", c.type(0));
  return {c.type(0).dtype(), shape};
}

/// The first `count` axes of the data must be those of the indices from `first` on.
void requireSameBatch(const Call& c, size_t count, size_t first) {
  const Extents data = c.type(0).extents();
  const Extents indices = c.type(1).extents();
  requireEqual(c, slice(data, 0, count), slice(indices, first, first + count), [&] {
    return fmt::format("data {} and indices {} must agree on their {} batch axes", data.str(), indices.str(), count);
  });
}

int takeBatchAxes(const Call& c) {
  const int rank = c.type(1).rank();
  const auto written = static_cast<int>(integerIn(c, "batch_dims", -rank, rank));
  return written < 0 ? written + rank : written;
}

Type inferTake(const Call& c) {
  oneOf(c, "mode", {"clip", "wrap", "fast"});
  const Extents indices = requireDType(c, 1, kIntegers).extents();
  if (c.attr("axis").isNone()) return gathered(c, indices, c.type(0).count());
  const int axis = axisOf(c);
  const int batch = takeBatchAxes(c);
  if (batch > axis) throw c.error("batch_dims={} must not be more than axis={}", batch, axis);
  requireSameBatch(c, batch, 0);
  const Extents data = c.type(0).extents();
  return gathered(c, joined(joined(slice(data, 0, axis), slice(indices, batch)), slice(data, axis + 1)), data[axis]);
}

Expr computeTake(const Call& c, const Exprs& i) {
  const auto inRange = [&](const Expr& index, const Extent& extent) {
    return c.attr("mode").text() == "wrap" ? te::floorMod(index, maximum(extent, 1)) : te::clamp(index, 0, extent - 1);
  };
  const Type& data = c.type(0);
  if (c.attr("axis").isNone())
    return c.input(0)(te::unflatten(inRange(indexInput(c, i), data.count()), data.extents()));
  const int axis = axisOf(c);
  const int batch = takeBatchAxes(c);
  const int after = axis + c.type(1).rank() - batch;
  const Expr picked = inRange(indexInput(c, joined(slice(i, 0, batch), slice(i, axis, after))), data.extent(axis));
  return c.input(0)(joined(joined(slice(i, 0, axis), {picked}), slice(i, after)));
}

/// The attribute `axis`, after checking that along the other axes the indices lie within the data.
int elementsAxis(const Call& c) {
  const Type& data = c.type(0);
  requireDType(c, 1, kIntegers);
  const Type& indices = requireRank(c, 1, data.rank());
  const int axis = axisOf(c);
  for (int d = 0; d < data.rank(); ++d) {
    if (d == axis) continue;
    c.require(Condition::atMost(indices.extent(d), data.extent(d)), "indices {} are longer than data {} along axis {}",
              indices.extents().str(), data.extents().str(), d);
  }
  return axis;
}

Type inferGatherNd(const Call& c) {
  requireDType(c, 1, kIntegers);
  const Type& indices = requireMinRank(c, 1, 1);
  const int64_t batch = integerIn(c, "batch_dims", 0, indices.rank() - 1);
  if (batch + indices.dim(0) > c.type(0).rank()) {
    throw c
        .error("indices {} give {} coordinates after {} batch axes, but data is {}", indices.extents().str(),
               indices.dim(0), batch, c.type(0))
        .hint("the coordinates run along the first axis of indices");
  }
  requireSameBatch(c, batch, 1);
  const Extents data = c.type(0).extents();
  const int64_t picked = batch + indices.dim(0);
  return gathered(c, joined(slice(indices.extents(), 1), slice(data, picked)), slice(data, batch, picked).product());
}

Expr computeGatherNd(const Call& c, const Exprs& i) {
  const size_t points = c.type(1).rank() - 1;
  Exprs index = slice(i, 0, c.attr("batch_dims").integer());
  for (int64_t k = 0; k < c.type(1).dim(0); ++k) {
    const Expr coordinate = indexInput(c, joined({Expr(k)}, slice(i, 0, points)));
    index.push_back(te::clamp(coordinate, 0, c.type(0).extents()[index.size()] - 1));
  }
  return c.input(0)(joined(index, slice(i, points)));
}

Type inferScatter(const Call& c) {
  elementsAxis(c);
  const Type& updates = requireSameDType(c, 2, 0);
  requireEqual(c, c.type(1).extents(), updates.extents(), [&] {
    return fmt::format("indices {} and updates {} must have one shape", c.type(1).extents().str(),
                       updates.extents().str());
  });
  const bool copies = oneOf(c, "reduction", {"update", "add", "mul", "mean", "min", "max"}) == "update";
  return requireDType(c, 0, copies ? kAnyDType : kNumbers);
}

Op combinerOf(const std::string& reduction) {
  return reduction == "mul" ? Op::Mul : reduction == "min" ? Op::Min : reduction == "max" ? Op::Max : Op::Add;
}

/// Each element looks for the updates that are aimed at it, so the result does not depend on any order of writes.
/// The planner and the interpreter both turn this form into one pass over the updates.
Expr computeScatter(const Call& c, const Exprs& i) {
  const int axis = axisOf(c);
  const Type& indices = c.type(1);
  Expr original = c.input(0)(i);
  if (indices.count() == 0) return original;

  const Expr k = te::axis("k", indices.extent(axis));
  Exprs source = replaced(i, axis, k);
  Exprs covered;
  for (int d = 0; d < indices.rank(); ++d) {
    if (d == axis || indices.extent(d) == c.result().extent(d)) continue;
    covered.push_back(i[d] < indices.extent(d));
    source[d] = te::minimum(i[d], indices.extent(d) - 1);
  }
  // A row that the indices leave out reads their last one, if they have any.
  const Expr read = indexInput(c, source);
  const Expr target =
      covered.empty() || indices.count().min() > 0 ? read : te::select(Expr(indices.count()) > 0, read, 0);
  Expr hit = te::eq(te::select(target < 0, target + c.result().extent(axis), target), i[axis]);
  for (const Expr& condition : covered) hit = hit && condition;

  const std::string& mode = c.attr("reduction").text();
  if (mode == "update") {
    const Expr last = te::reduce(Op::Max, {k}, te::select(hit, k, -1));
    return te::select(last >= 0, c.input(2)(replaced(source, axis, te::maximum(last, 0))), original);
  }
  const Op op = combinerOf(mode);
  const Expr updates = te::reduce(op, {k}, te::select(hit, c.input(2)(source), te::identity(op, original.dtype())));
  Expr combined = te::apply(op, original, updates);
  if (mode == "mean") return average(combined, te::sum({k}, te::cast(DType::I64, hit)) + 1);
  if (op != Op::Min && op != Op::Max) return combined;
  // The original element has an equal share of the gradient among the updates that tie with it.
  return te::surrogate(combined, [&] {
    const auto ofTies = [&](const std::function<Expr(const Expr&)>& term) {
      const auto ifTied = [&](const Expr& x) {
        return te::select(te::eq(x, combined) || te::ne(x, x), term(x), te::like(x, 0));
      };
      return ifTied(original) + te::sum({k}, te::select(hit, ifTied(c.input(2)(source)), te::like(original, 0)));
    };
    return ofTies(std::identity()) / ofTies([](const Expr& x) { return te::like(x, 1); });
  });
}

Type inferCheckIndices(const Call& c) {
  const Type& indices = requireDType(c, 0, kIntegers);
  const int64_t count = std::ssize(extentsIn(c, "extents", 0));
  if (count != 1 && (count == 0 || indices.rank() == 0 || indices.dim(-1) != count)) {
    throw c.error("it needs one extent, or one for each position along the last axis of {}, but has {}", indices,
                  count);
  }
  return {DType::I64, indices.extents()};
}

bool countsFromEnd(const Call& c) { return c.attr("from_end").flag() && isSigned(c.type(0).dtype()); }

std::vector<IndexCheck> checksOfIndices(const Call& c) {
  const Extents extents = c.attr("extents").extents();
  std::vector<IndexCheck> checks;
  for (const Extent& extent : extents) {
    Exprs at = te::axes("i", c.type(0).extents());
    if (extents.size() > 1) at.back() = checks.size();
    checks.push_back({c.input(0)(at), {extent, countsFromEnd(c), c.attr("node").text()}});
  }
  return checks;
}

/// The clamp keeps the kernels that follow inside their tensors: a failed check is reported only after they have run.
Expr computeCheckIndices(const Call& c, const Exprs& i) {
  const Extents extents = c.attr("extents").extents();
  Expr extent = extents[0];
  for (size_t k = 1; k < extents.size(); ++k) extent = te::select(te::eq(i.back(), k), extents[k], extent);
  const Expr index = te::cast(DType::I64, c.input(0)(i));
  return te::clamp(countsFromEnd(c) ? te::select(index < 0, index + extent, index) : index, 0, extent - 1);
}

Type inferArgWhere(const Call& c) {
  const DType dtype = dtypeIn(c, "dtype", kIntegers, DType::I32);
  for (const Extent& extent : c.type(0).extents()) requireCounts(c, dtype, extent - 1);
  c.require(Condition::atMost(c.type(0).count(), kMaxSorted), "{} is past the limit of {} elements", c.type(0),
            kMaxSorted);
  return {dtype, {countedExtent(c), c.type(0).rank()}};
}

/// Each element that is set sends its position to the place that their running count gives. The others miss the result.
Value expandArgWhere(Builder& b, const Call& c) {
  const Term condition(b, c[0]);
  const Term isSet = condition.cast(DType::Bool).cast(DType::I32).reshape({condition.count()});
  const Term numbers = isSet.call("sum").cast(DType::I64).call("counted", {{"extent", c.attr("extent")}});
  const auto number = [&](const Extent& value) { return tensorOfExtents(b, DType::I32, {}, {value}); };
  const Term places = (isSet > 0).with("where", {isSet.call("cumsum", {{"axis", 0}}) - 1, number(condition.count())});
  const Term own = number(0).with("arange", {number(condition.count()), number(1)}, {{"stop", condition.count()}});
  const Term positions = numbers.cast(DType::I32).with("scatter_elements", {places, own});
  Extents strides;
  for (int d = 0; d < condition.rank(); ++d) strides.push_back(condition.extents(d + 1, condition.rank()).product());
  const auto perAxis = [&](const Extents& values) {
    return tensorOfExtents(b, DType::I32, {condition.rank()}, values);
  };
  Term coordinates = positions.reshape({numbers.count(), 1});
  if (condition.rank() != 1) coordinates = (coordinates / perAxis(strides)).with("mod", {perAxis(condition.extents())});
  return coordinates.cast(c.result().dtype());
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
  define(ops,
         {.name = "gather",
          .summary = "For each index, the element at the same position but for `axis`. Indices are clamped.",
          .inputs = {"data", "indices"},
          .attrs = {{"axis", Kind::Int}},
          .infer = [](const Call& c) { return gathered(c, c.type(1).extents(), c.type(0).extent(elementsAxis(c))); },
          .compute =
              [](const Call& c, const Exprs& i) {
                const int axis = axisOf(c);
                return c.input(0)(replaced(i, axis, te::clamp(indexInput(c, i), 0, c.type(0).extent(axis) - 1)));
              }});
  define(ops, {.name = "gather_nd",
               .summary = "The slices at the coordinates that run along the first axis of `indices`, clamped.",
               .inputs = {"data", "indices"},
               .attrs = {{"batch_dims", Kind::Int, 0}, {"index_rank", Kind::Int, Attr()}},
               .infer = inferGatherNd,
               .compute = computeGatherNd});
  define(ops, {.name = "check_indices",
               .summary = "The indices as int64, counted from the front. One outside its axis is an error that names "
                          "`node`. `extents` has one entry, or one for "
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
          .compute = computeScatter});
  define(ops, {.name = "scatter_by_search",
               .summary = "Another name for `scatter_elements`.",
               .inputs = {"data", "indices", "updates"},
               .attrs = scatterAttrs,
               .infer = inferScatter,
               .compute = computeScatter});
  define(ops,
         {.name = "argwhere",
          .summary = "A row of coordinates for each element that is true or not zero, in row-major order. It sets the "
                     "named `extent` to their number. The result is int32 unless `dtype` says otherwise.",
          .inputs = {"condition"},
          .attrs = {{"extent", Kind::Int}, {"dtype", Kind::DType, ""}},
          .infer = inferArgWhere,
          .expand = expandArgWhere,
          .setsExtent = true});
  define(ops,
         {.name = "trilu",
          .summary = "Keeps the elements on and above (or below) diagonal `k` of each matrix, and zeroes the rest.",
          .inputs = {"data", "k"},
          .attrs = {{"upper", Kind::Bool, true}},
          .infer = inferTrilu,
          .compute = computeTrilu});
}

}  // namespace irc::ops
