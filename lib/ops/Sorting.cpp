#include "Sorting.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

#include "Families.h"

// A tensor expression can only gather, so each element of a sorted result works out where it comes from: by counting in
// a short axis, and by bisection in each merge of a long one.
namespace irc::ops {
namespace {

/// Up to this many elements, comparing all pairs in vectors is faster than the gathers of a merge.
constexpr int64_t kMaxComparedInPairs = 256;
/// Smaller groups would shrink a selection too little to pay for their kernels.
constexpr int64_t kMinGroupSize = 4;
/// An open axis is filled up to whole runs of this length, which is all the waste of a short call.
constexpr int64_t kOpenFirstRun = 64;

/// `a < b`, with NaN above every number.
Expr isBelow(const Expr& a, const Expr& b) {
  return isFloat(a.dtype()) ? a < b || (te::eq(a, a) && te::ne(b, b)) : a < b;
}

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

Expr computeSortRank(const Call& c, const Exprs& i) {
  const int axis = axisOf(c);
  const Expr k = te::axis("k", c.result().extent(axis));
  const Expr own = c.input(0)(i);
  const Expr other = c.input(0)(replaced(i, axis, k));
  const auto precedes = [&](const Expr& first, const Expr& second) {
    return c.attr("is_ascend").flag() ? isBelow(first, second) : isBelow(second, first);
  };
  const Expr before = te::select(k < i[axis], !precedes(own, other), precedes(other, own));
  return te::sum({k}, te::cast(DType::I32, before));
}

Type inferMerge(const Call& c) {
  if (c.size() == 1) {
    integerIn(c, "run", 1, kMaxSorted);
  } else {
    requireDType(c, 1, kIntegers);
    requireOneElement(c, 1);
  }
  return {DType::I32, requireSortable(c).extents()};
}

Expr computeMerge(const Call& c, const Exprs& i) {
  const int axis = axisOf(c);
  const Extent extent = c.type(0).extent(axis);
  const bool isGiven = c.size() == 2;
  const int64_t longest = isGiven ? std::max<int64_t>(mostSorted(extent), 1) : c.attr("run").integer();
  const Expr run = isGiven ? te::clamp(te::cast(DType::I64, scalarInput(c, 1)), 1, longest) : Expr(longest);
  const Expr pair = isGiven ? 2 * run : Expr(2 * longest);
  const bool isWhole = !isGiven && floorMod(extent, 2 * longest) == 0;
  const auto narrow = [](const Expr& x) { return te::cast(DType::I32, x); };
  const Expr start = te::floorDiv(i[axis], pair) * pair;
  const Expr place = narrow(te::floorMod(i[axis], pair));
  const Expr fullLength = isGiven ? narrow(run) : te::like(place, longest);
  const auto length = [&](const Expr& offset) {
    return isWhole ? fullLength : narrow(te::clamp(extent - offset - start, 0, run));
  };
  const auto element = [&](const Expr& offset, const Expr& position) {
    if (!isWhole)
      return c.input(0)(replaced(i, axis, te::clamp(start + offset + te::cast(DType::I64, position), 0, extent - 1)));
    return c.input(0)(replaced(i, axis, start + offset + te::cast(DType::I64, te::clamp(position, 0, longest - 1))));
  };
  const auto goesFirst = [&](const Expr& left, const Expr& right) {
    return !isBelow(element(run, right), element(0, left));
  };
  // How many of the elements before this place each of the two runs gives.
  const Expr left = bisect(te::maximum(place - length(run), 0), te::minimum(place, length(0)), longest,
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
    return c.attr("right").flag() ? !isBelow(value, element) : isBelow(element, value);
  };
  const Expr none = te::integer(DType::I32, 0);
  const Expr count = bisect(none, te::like(none, extent), mostSorted(extent), passes);
  return te::cast(c.result().dtype(), extent.min() > 0 ? count : te::select(Expr(extent) > 0, count, none));
}

/// 0, `step`, 2 * `step` and so on, below `end`.
Term steps(Builder& b, const Extent& end, int64_t step = 1) {
  const auto number = [&](const Extent& value) { return tensorOfExtents(b, DType::I32, {}, {value}); };
  return {b, b.call("arange", {number(0), number(end), number(step)}, {{"stop", end.isOpen() ? Attr(end) : Attr()}})};
}

/// An int32 tensor of `shape` that holds each element's own position along `axis`.
Term ownPositions(Builder& b, const Extents& shape, int axis) {
  return steps(b, shape[axis]).along(axis, static_cast<int>(shape.size())).call("broadcast_to", {{"shape", shape}});
}

/// The positions of the first `count` elements in sorted order, from comparing all pairs.
Term positionsByRank(const Term& data, int axis, const Extent& count, bool ascending = true) {
  Builder& b = data.builder();
  const Term ranks = data.call("sort_rank", {{"axis", axis}, {"is_ascend", ascending}});
  const Term positions = ownPositions(b, data.extents(), axis);
  // Updates that are aimed past the first `count` places are dropped.
  const Term places(b, b.call("zeros", {}, {{"shape", replaced(data.extents(), axis, count)}, {"dtype", DType::I32}}));
  return places.with("scatter_elements", {ranks, positions}, {{"axis", axis}, {"reduction", "add"}});
}

/// Integers that rise in the order in which `data` is to be sorted. All NaNs get one key, and so do the two zeros.
Term keysOf(const Term& data, bool ascending) {
  Term keys = data.cast(byteSize(data.dtype()) < 4 && !isFloat(data.dtype()) ? DType::I32 : workingDType(data.dtype()));
  if (isFloat(keys.dtype())) {
    const Term size = keys.call("abs").call("reinterpret", {{"dtype", bitsDType(keys.dtype())}});
    const Term number = (keys < 0).with("where", {size.call("negative"), size});
    keys = keys.call("isnan").with("where", {size.scalar(te::highest(size.dtype()).real()), number});
  }
  return ascending ? keys : keys.call("bitwise_not");
}

// From here on, keys have three axes and are sorted along the middle one.

Term gathered(const Term& data, const Term& positions) { return data.with("gather", {positions}, {{"axis", 1}}); }

/// Fills `keys` up to `extent` with the highest key, which a stable sort leaves at the end.
Term filledUp(const Term& keys, const Extent& extent) {
  if (extent == keys.extent(1)) return keys;
  const Attr::List widths{Ints{0, 0}, Extents{0, extent - keys.extent(1)}, Ints{0, 0}};
  return keys.with("nn.pad", {keys.scalar(te::highest(keys.dtype()).real())}, {{"pad_width", widths}});
}

/// The length of the runs from which the merges start: for a fixed extent, one that gives a power of two of them.
int64_t firstRunOf(const Extent& extent) {
  if (extent.isOpen()) return kOpenFirstRun;
  return ceilDiv(extent, std::bit_ceil<uint64_t>(ceilDiv(extent, kMaxComparedInPairs).value())).value();
}

/// The merges along an open axis: one body, which runs as often as the call's length needs.
Term mergedInLoop(const Term& keys, const Term& order, int64_t firstRun) {
  Builder& b = keys.builder();
  Extents runs;
  for (int64_t run = firstRun; run < mostSorted(keys.extent(1)); run *= 2) runs.emplace_back(run);
  const Term length = tensorOfExtents(b, DType::I64, {}, {keys.extent(1)});
  const Term count = (tensorOfExtents(b, DType::I64, {std::ssize(runs)}, runs) < length).cast(DType::I64).call("sum");

  Builder body(b.registry(), {}, {}, b.loc());
  const Term step(body, body.param("step", count.type()));
  const Term before(body, body.param("order", order.type()));
  const Term unsorted(body, body.param("keys", keys.type()));
  const Term run = step.scalar(static_cast<double>(firstRun)).with("left_shift", {step});
  const Term after = gathered(before, gathered(unsorted, before).with("merge_positions", {run}, {{"axis", 1}}));
  return Term(b, b.loop(body.finish(body.tuple({after})), {count, order, keys}, {{"carried", 1}})).field(0);
}

/// A merge sort, which starts from short runs that are sorted by rank.
Term positionsByMerging(const Term& given) {
  const Extent outer = given.extent(0), extent = given.extent(1), inner = given.extent(2);
  const int64_t firstRun = firstRunOf(extent);
  Extent runs = ceilDiv(extent, firstRun);
  if (!runs.isOpen()) runs = std::bit_ceil<uint64_t>(runs.value());
  const Term keys = filledUp(given, runs * firstRun);
  const Term withinRuns = positionsByRank(keys.reshape({outer, runs, firstRun, inner}), 2, firstRun);
  Term order = (withinRuns + steps(keys.builder(), keys.extent(1), firstRun).along(1, 4)).reshape(keys.extents());
  if (extent.isOpen()) return mergedInLoop(keys, order, firstRun);
  for (int64_t run = firstRun; run < extent.value(); run *= 2) {
    order = gathered(order, gathered(keys, order).call("merge_positions", {{"run", run}, {"axis", 1}}));
  }
  return order;
}

/// The positions of the `wanted` lowest keys, in order.
Term lowestPositions(const Term& given, const Extent& wanted) {
  if (given.extent(1).max() <= kMaxComparedInPairs) return positionsByRank(given, 1, wanted);
  if (given.extent(1).isOpen() || wanted.isOpen()) return positionsByMerging(given).slice(1, 0, wanted);
  const Extent outer = given.extent(0), inner = given.extent(2);
  const int64_t extent = given.dim(1), count = wanted.value();
  const auto size = static_cast<int64_t>(std::sqrt(static_cast<double>(extent) / static_cast<double>(count)));
  if (size < kMinGroupSize) return positionsByMerging(given).slice(1, 0, count);

  // They lie in the `count` groups with the lowest minima. That leaves two choices among sqrt(extent * count) keys.
  const int64_t groups = (extent - 1) / size + 1;
  const Term keys = filledUp(given, groups * size);
  const Term minima = keys.reshape({outer, groups, size, inner}).call("min", {{"axis", 2}});
  // In their first order, which decides ties.
  const Term chosen = lowestPositions(minima, count).call("sort", {{"axis", 1}});
  const Term starts = chosen.reshape({outer, count, 1, inner}) * static_cast<double>(size);
  const Term candidates = (starts + steps(keys.builder(), size).along(2, 4)).reshape({outer, count * size, inner});
  return gathered(candidates, lowestPositions(gathered(keys, candidates), count));
}

/// The positions of the first `count` elements of the first operand in sorted order.
Term sortedPositions(Builder& b, const Call& c, const Extent& count) {
  const Term data(b, c[0]);
  const int axis = axisOf(c);
  const bool ascending = c.attr("is_ascend").flag();
  if (data.extent(axis).max() <= kMaxComparedInPairs || data.count() == 0)
    return positionsByRank(data, axis, count, ascending);
  const Extents rows{data.extents(0, axis).product(), data.extent(axis), data.extents(axis + 1, data.rank()).product()};
  return lowestPositions(keysOf(data, ascending).reshape(rows), count).reshape(replaced(data.extents(), axis, count));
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
  const Term positions = sortedPositions(b, c, topCount(c));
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
               .summary = "The positions of the elements along `axis`, in the order of `sort`.",
               .inputs = {"data"},
               .attrs = {axis, ascending, dtype},
               .infer = [](const Call& c) { return Type(positionDType(c), requireSortable(c).extents()); },
               .expand = [](Builder& b, const Call& c) -> Value {
                 return sortedPositions(b, c, c.type(0).extent(axisOf(c))).cast(c.result().dtype());
               }});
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
               .summary = "The int32 place that `sort` gives each element. It compares all pairs along `axis`, and is "
                          "how short runs are sorted.",
               .inputs = {"data"},
               .attrs = {axis, ascending},
               .infer = [](const Call& c) { return Type(DType::I32, requireSortable(c).extents()); },
               .compute = computeSortRank});
  define(ops, {.name = "merge_positions",
               .summary = "The int32 positions from which `gather` merges each two rising runs of `run` elements along "
                          "`axis`; the last may be shorter. It is one step of a long `sort`.",
               .inputs = {"data"},
               .attrs = {{"run", Kind::Int}, axis},
               .infer = inferMerge,
               .compute = computeMerge});
  define(ops, {.name = "merge_positions",
               .summary = "The same with `run` as an operand, which is taken to be at least 1.",
               .inputs = {"data", "run"},
               .attrs = {axis},
               .infer = inferMerge,
               .compute = computeMerge});
}

}  // namespace irc::ops
