#include "Sorting.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "Families.h"
#include "te/Order.h"

namespace irc::ops {
namespace {

using te::sortsBelow;

/// The last count from `low` to `high`, which are at most `span` apart, before `holds` turns false. It holds for `low`.
Expr bisect(Expr low, const Expr& high, int64_t span, const std::function<Expr(const Expr&)>& holds) {
  for (uint64_t step = std::bit_floor(static_cast<uint64_t>(span)); step > 0; step /= 2) {
    const Expr next = low + te::minimum(high - low, step);
    low = te::select(holds(next), next, low);
  }
  return low;
}

const Type& requireSortable(const Call& c) {
  const Extent extent = c.type(0).extent(axisOf(c));
  c.require(Condition::atMost(extent, kMaxSorted), "an axis of {} elements is past the limit of {}", extent,
            kMaxSorted);
  return c.type(0);
}

/// The dtype attribute of an operator that gives positions along `axis`.
DType positionDType(const Call& c) {
  return requireCounts(c, dtypeIn(c, "dtype", kNumbers, DType::I32), c.type(0).extent(axisOf(c)) - 1);
}

/// The order of the row along `axis` in which the element at `i` lies.
te::Order orderAt(const Call& c, const Exprs& i) {
  const Expr k = te::axis("k", c.type(0).extent(axisOf(c)));
  return {c.input(0)(replaced(i, axisOf(c), k)), k, c.attr("is_ascend").flag()};
}

Type inferArgSort(const Call& c) {
  const Extents shape = requireSortable(c).extents();
  if (c.attr("count").isNone()) return {positionDType(c), shape};
  const int axis = axisOf(c);
  const Extent count = extentIn(c, "count", 0);
  c.require(Condition::atMost(count, shape[axis]), "count={} is more than the {} elements of axis {}", count,
            shape[axis], axis);
  return {positionDType(c), replaced(shape, axis, count)};
}

/// The planner and the interpreter both turn this form into a sort.
Expr computeArgSort(const Call& c, const Exprs& i) {
  return te::cast(c.result().dtype(), orderAt(c, i).positionAt(i[axisOf(c)]));
}

Expr computeSortRank(const Call& c, const Exprs& i) { return orderAt(c, i).rank(i[axisOf(c)]); }

Type inferMerge(const Call& c) {
  integerIn(c, "run", 1, kMaxSorted);
  return {DType::I32, requireSortable(c).extents()};
}

Expr computeMerge(const Call& c, const Exprs& i) {
  const int axis = axisOf(c);
  const Extent extent = c.type(0).extent(axis);
  const int64_t run = c.attr("run").integer();
  const bool isWhole = floorMod(extent, 2 * run) == 0;
  const auto narrow = [](const Expr& x) { return te::cast(DType::I32, x); };
  const Expr start = te::floorDiv(i[axis], 2 * run) * (2 * run);
  const Expr place = narrow(te::floorMod(i[axis], 2 * run));
  const Expr fullLength = te::like(place, run);
  const auto length = [&](const Expr& offset) {
    return isWhole ? fullLength : narrow(te::clamp(extent - offset - start, 0, run));
  };
  const auto element = [&](const Expr& offset, const Expr& position) {
    if (!isWhole)
      return c.input(0)(replaced(i, axis, te::clamp(start + offset + te::cast(DType::I64, position), 0, extent - 1)));
    return c.input(0)(replaced(i, axis, start + offset + te::cast(DType::I64, te::clamp(position, 0, run - 1))));
  };
  const auto goesFirst = [&](const Expr& left, const Expr& right) {
    return !sortsBelow(element(run, right), element(0, left));
  };
  // How many of the elements before this place each of the two runs gives.
  const Expr left = bisect(te::maximum(place - length(run), 0), te::minimum(place, length(0)), run,
                           [&](const Expr& count) { return goesFirst(count - 1, place - count); });
  const Expr right = place - left;
  const Expr takesLeft = left < length(0) && (right >= length(run) || goesFirst(left, right));
  return narrow(start) + te::select(takesLeft, left, right + fullLength);
}

Type inferSearch(const Call& c) {
  const Type& values = requireSameDType(c, 1, 0);
  const Type& sequence = requireSortable(c);
  const int axis = axisOf(c);
  if (sequence.rank() > 1) {
    const Extents others = axis < values.rank() ? replaced(values.extents(), axis, 0) : Extents();
    requireEqual(c, replaced(sequence.extents(), axis, 0), others, [&] {
      return fmt::format("sorted_sequence {} must be a vector, or differ from values {} only along axis {}",
                         sequence.extents().str(), values.extents().str(), axis);
    });
  }
  return {requireCounts(c, dtypeIn(c, "dtype", kIntegers, DType::I32), sequence.extent(axis)), values.extents()};
}

Expr computeSearch(const Call& c, const Exprs& i) {
  const Extent extent = c.type(0).extent(axisOf(c));
  const Expr value = c.input(1)(i);
  const auto passes = [&](const Expr& count) {
    const Expr position = extent.isOpen() ? te::clamp(te::cast(DType::I64, count) - 1, 0, extent - 1)
                                          : te::cast(DType::I64, te::clamp(count - 1, 0, extent - 1));
    const Expr element = c.input(0)(c.type(0).rank() == 1 ? Exprs{position} : replaced(i, axisOf(c), position));
    return c.attr("right").flag() ? !sortsBelow(value, element) : sortsBelow(element, value);
  };
  const Expr none = te::integer(DType::I32, 0);
  const Expr count = bisect(none, te::like(none, extent), mostSorted(extent), passes);
  return te::cast(c.result().dtype(), extent.min() > 0 ? count : te::select(Expr(extent) > 0, count, none));
}

Extent topCount(const Call& c) {
  Extent extent = requireSortable(c).extent(axisOf(c));
  Extent k = c.attr("k").extent();
  if (k.max() < 1 || k == extent) return extent;
  c.require(Condition::atMost(1, k), "k={} stands for all elements where it is below 1", k);
  c.require(Condition::atMost(k, extent), "k={} is more than the {} elements of axis {}", k, extent, axisOf(c));
  return k;
}

Type inferTopK(const Call& c) {
  const Extents shape = replaced(c.type(0).extents(), axisOf(c), topCount(c));
  const std::string& wanted = oneOf(c, "ret_type", {"both", "values", "indices"});
  Type values(c.type(0).dtype(), shape);
  if (wanted == "values") return values;
  const Type indices(positionDType(c), shape);
  return wanted == "both" ? Type::tuple({values, indices}) : indices;
}

Value expandTopK(Builder& b, const Call& c) {
  const Attrs attrs{{"axis", axisOf(c)}, {"is_ascend", c.attr("is_ascend")}, {"count", topCount(c)}};
  const Term positions = Term(b, c[0]).call("argsort", attrs);
  const std::string& wanted = c.attr("ret_type").text();
  if (wanted == "indices") return positions.cast(positionDType(c));
  const Value values = b.call("gather", {c[0], positions}, {{"axis", axisOf(c)}});
  return wanted == "values" ? values : b.tuple({values, positions.cast(positionDType(c))});
}

}  // namespace

void defineSorting(Registry& ops) {
  const AttrDef axis{"axis", Kind::Int, -1};
  const AttrDef ascending{"is_ascend", Kind::Bool, true};
  const AttrDef dtype{"dtype", Kind::DType, ""};
  define(ops, {.name = "argsort",
               .summary = "The positions of the elements along `axis`, in the order of `sort`. With `count`, only the "
                          "first so many.",
               .inputs = {"data"},
               .attrs = {axis, ascending, dtype, {"count", Kind::Int, Attr()}},
               .infer = inferArgSort,
               .compute = computeArgSort});
  define(ops, {.name = "sort",
               .summary = "Sorts along `axis`. Equal elements keep their order, and NaN counts as the largest value.",
               .inputs = {"data"},
               .attrs = {axis, ascending},
               .infer = requireSortable,
               .expand = [](Builder& b, const Call& c) {
                 return b.call("gather", {c[0], b.call("argsort", {c[0]}, c.attrs())}, {{"axis", axisOf(c)}});
               }});
  define(ops,
         {.name = "topk",
          .summary = "The `k` largest elements along `axis` (all if `k` is below 1) in the order of `sort`: their "
                     "`values`, their `indices` or `both`.",
          .inputs = {"data"},
          .attrs =
              {{"k", Kind::Int, 1}, axis, {"ret_type", Kind::String, "both"}, {"is_ascend", Kind::Bool, false}, dtype},
          .infer = inferTopK,
          .expand = expandTopK});
  define(ops,
         {.name = "searchsorted",
          .summary = "For each value, how many elements along `axis` of the rising `sorted_sequence` are below it, "
                     "or with `right` not above it. A vector serves all values.",
          .inputs = {"sorted_sequence", "values"},
          .attrs = {{"right", Kind::Bool, false}, dtype, axis},
          .infer = inferSearch,
          .compute = computeSearch});
  define(ops, {.name = "sort_rank",
               .summary = "The int32 place that `sort` gives each element. It compares all pairs along `axis`.",
               .inputs = {"data"},
               .attrs = {axis, ascending},
               .infer = [](const Call& c) { return Type(DType::I32, requireSortable(c).extents()); },
               .compute = computeSortRank});
  define(ops, {.name = "merge_positions",
               .summary = "The int32 positions from which `gather` merges each two rising runs of `run` elements along "
                          "`axis`; the last may be shorter.",
               .inputs = {"data"},
               .attrs = {{"run", Kind::Int}, axis},
               .infer = inferMerge,
               .compute = computeMerge});
}

}  // namespace irc::ops
