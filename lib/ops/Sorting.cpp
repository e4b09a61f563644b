#include "Sorting.h"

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
  const int64_t extent = c.type(0).dim(axisOf(c));
  if (extent > kMaxSorted) throw c.error("an axis of {} elements is past the limit of {}", extent, kMaxSorted);
  return c.type(0);
}

/// The dtype attribute of an operator that gives positions along `axis`.
DType positionDType(const Call& c) {
  return requireCounts(c, dtypeIn(c, "dtype", kNumbers, DType::I32), c.type(0).dim(axisOf(c)) - 1);
}

Expr computeSortRank(const Call& c, const Exprs& i) {
  const int axis = axisOf(c);
  const Expr k = te::axis("k", c.result().dim(axis));
  const Expr own = c.input(0)(i);
  const Expr other = c.input(0)(replaced(i, axis, k));
  const auto precedes = [&](const Expr& first, const Expr& second) {
    return c.attr("is_ascend").flag() ? isBelow(first, second) : isBelow(second, first);
  };
  const Expr before = te::select(k < i[axis], !precedes(own, other), precedes(other, own));
  return te::sum({k}, te::cast(DType::I32, before));
}

Type inferMerge(const Call& c) {
  const Type& data = requireSortable(c);
  const int64_t run = integerIn(c, "run", 1, kMaxSorted);
  if (const int64_t extent = data.dim(axisOf(c)); extent % (2 * run) != 0) {
    throw c.error("the {} elements of axis {} do not split into pairs of runs of {}", extent, axisOf(c), run);
  }
  return {DType::I32, data.shape()};
}

Expr computeMerge(const Call& c, const Exprs& i) {
  const int axis = axisOf(c);
  const int64_t run = c.attr("run").integer();
  const Expr start = te::floorDiv(i[axis], 2 * run) * (2 * run);
  const Expr place = te::cast(DType::I32, te::floorMod(i[axis], 2 * run));
  const auto element = [&](int64_t offset, const Expr& position) {
    return c.input(0)(replaced(i, axis, start + offset + te::cast(DType::I64, te::clamp(position, 0, run - 1))));
  };
  const auto goesFirst = [&](const Expr& left, const Expr& right) {
    return !isBelow(element(run, right), element(0, left));
  };
  // How many of the elements before this place each of the two runs gives.
  const Expr left = bisect(te::maximum(place - run, 0), te::minimum(place, run), run,
                           [&](const Expr& count) { return goesFirst(count - 1, place - count); });
  const Expr right = place - left;
  const Expr takesLeft = left < run && (right >= run || goesFirst(left, right));
  return te::cast(DType::I32, start) + te::select(takesLeft, left, right + run);
}

Type inferSearch(const Call& c) {
  const Type& values = requireSameDType(c, 1, 0);
  const Type& sequence = requireSortable(c);
  const int axis = axisOf(c);
  if (sequence.rank() > 1 &&
      (sequence.rank() != values.rank() || replaced(sequence.shape(), axis, 0) != replaced(values.shape(), axis, 0))) {
    throw c.error("sorted_sequence {} must be a vector, or differ from values {} only along axis {}",
                  shapeText(sequence.shape()), shapeText(values.shape()), axis);
  }
  return {requireCounts(c, dtypeIn(c, "dtype", kIntegers, DType::I32), sequence.dim(axis)), values.shape()};
}

Expr computeSearch(const Call& c, const Exprs& i) {
  const int64_t extent = c.type(0).dim(axisOf(c));
  const Expr value = c.input(1)(i);
  const auto passes = [&](const Expr& count) {
    const Expr position = te::cast(DType::I64, te::clamp(count - 1, 0, extent - 1));
    const Expr element = c.input(0)(c.type(0).rank() == 1 ? Exprs{position} : replaced(i, axisOf(c), position));
    return c.attr("right").flag() ? !isBelow(value, element) : isBelow(element, value);
  };
  return te::cast(c.result().dtype(),
                  bisect(te::integer(DType::I32, 0), te::integer(DType::I32, extent), extent, passes));
}

/// 0, `step`, 2 * `step` and so on, below `end`.
Term steps(Builder& b, int64_t end, int64_t step = 1) {
  const auto number = [&](int64_t value) { return b.scalar(DType::I32, static_cast<double>(value)); };
  return {b, b.call("arange", {number(0), number(end), number(step)})};
}

/// The positions of the first `count` elements in sorted order, from comparing all pairs.
Term positionsByRank(const Term& data, int axis, int64_t count, bool ascending = true) {
  Builder& b = data.builder();
  const Term ranks = data.call("sort_rank", {{"axis", axis}, {"is_ascend", ascending}});
  const Term positions = ownPositions(b, data.shape(), axis);
  // Updates that are aimed past the first `count` places are dropped.
  const Term places(b, b.call("zeros", {}, {{"shape", replaced(data.shape(), axis, count)}, {"dtype", DType::I32}}));
  return places.with("scatter_by_search", {ranks, positions}, {{"axis", axis}, {"reduction", "add"}});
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
Term filledUp(const Term& keys, int64_t extent) {
  if (extent == keys.dim(1)) return keys;
  const Attr::List widths{Ints{0, 0}, Ints{0, extent - keys.dim(1)}, Ints{0, 0}};
  return keys.with("nn.pad", {keys.scalar(te::highest(keys.dtype()).real())}, {{"pad_width", widths}});
}

/// A merge sort, which starts from short runs that are sorted by rank.
Term positionsByMerging(const Term& given) {
  const int64_t outer = given.dim(0), extent = given.dim(1), inner = given.dim(2);
  const auto runs = static_cast<int64_t>(std::bit_ceil<uint64_t>((extent - 1) / kMaxComparedInPairs + 1));
  const int64_t firstRun = (extent - 1) / runs + 1;
  const Term keys = filledUp(given, runs * firstRun);
  const Term withinRuns = positionsByRank(keys.reshape({outer, runs, firstRun, inner}), 2, firstRun);
  Term order = (withinRuns + steps(keys.builder(), keys.dim(1), firstRun).along(1, 4)).reshape(keys.shape());
  for (int64_t run = firstRun; run < keys.dim(1); run *= 2) {
    order = gathered(order, gathered(keys, order).call("merge_positions", {{"run", run}, {"axis", 1}}));
  }
  return order;
}

/// The positions of the `count` lowest keys, in order.
Term lowestPositions(const Term& given, int64_t count) {
  const int64_t outer = given.dim(0), extent = given.dim(1), inner = given.dim(2);
  if (extent <= kMaxComparedInPairs) return positionsByRank(given, 1, count);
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
Term sortedPositions(Builder& b, const Call& c, int64_t count) {
  const Term data(b, c[0]);
  const int axis = axisOf(c);
  const bool ascending = c.attr("is_ascend").flag();
  if (data.dim(axis) <= kMaxComparedInPairs || data.size() == 0) return positionsByRank(data, axis, count, ascending);
  const Shape rows{elementCount(data.dims(0, axis)), data.dim(axis), elementCount(data.dims(axis + 1, data.rank()))};
  return lowestPositions(keysOf(data, ascending).reshape(rows), count).reshape(replaced(data.shape(), axis, count));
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

}  // namespace

Term ownPositions(Builder& b, const Shape& shape, int axis) {
  return steps(b, shape[axis]).along(axis, static_cast<int>(shape.size())).call("broadcast_to", {{"shape", shape}});
}

void defineSorting(Registry& ops) {
  const AttrDef axis{"axis", Kind::Int, -1};
  const AttrDef ascending{"is_ascend", Kind::Bool, true};
  const AttrDef dtype{"dtype", Kind::DType, ""};
  define(ops, {.name = "argsort",
               .summary = "The positions of the elements along `axis`, in the order of `sort`.",
               .inputs = {"data"},
               .attrs = {axis, ascending, dtype},
               .infer = [](const Call& c) { return Type(positionDType(c), requireSortable(c).shape()); },
               .expand = [](Builder& b, const Call& c) -> Value {
                 return sortedPositions(b, c, c.type(0).dim(axisOf(c))).cast(c.result().dtype());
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
               .infer = [](const Call& c) { return Type(DType::I32, requireSortable(c).shape()); },
               .compute = computeSortRank});
  define(ops, {.name = "merge_positions",
               .summary = "The int32 positions from which `gather` merges each two rising runs of `run` elements along "
                          "`axis`. It is one step of a long `sort`.",
               .inputs = {"data"},
               .attrs = {{"run", Kind::Int}, axis},
               .infer = inferMerge,
               .compute = computeMerge});
}

}  // namespace irc::ops
