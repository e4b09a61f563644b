#include <algorithm>
#include <array>
#include <limits>

#include "Families.h"
#include "Repetition.h"
#include "Support.h"

// Each class of each image is a row of candidates, best first. A step takes a block of them in vectors: it drops those
// that a kept box overlaps, and settles the rest among themselves by masks of bits. So the work is that of the greedy
// algorithm, and it ends once every row has kept enough.
namespace irc::ops {
namespace {

enum Operand : uint8_t { Boxes, Scores, MaxCount, IouThreshold, ScoreThreshold };

constexpr int kSides = 4;
/// The candidates of one step, each of which has a bit in a uint32.
constexpr int kBlock = 32;

Type inferSuppression(const Call& c) {
  requireDType(c, Boxes, kFloats);
  requireDType(c, Scores, kFloats);
  const Type &boxes = requireRank(c, Boxes, 3), &scores = requireRank(c, Scores, 3);
  requireEqual(c, boxes.extents(), {scores.extent(0), scores.extent(2), kSides}, [&] {
    return fmt::format("boxes {} and scores {} must be (batch, boxes, 4) and (batch, classes, boxes)", boxes, scores);
  });
  for (size_t operand = MaxCount; operand < c.size(); ++operand) {
    requireDType(c, operand, operand == MaxCount ? kIntegers : kFloats);
    requireOneElement(c, operand);
  }
  requireCounts(c, DType::I32, scores.extent(2));
  return {DType::I64, {countedExtent(c), 3}};
}

/// One more name for the expansion to set, from 0 to `most`.
Extent innerExtent(const Call& c, const std::string& purpose, const Extent& most) {
  const Extent outer = countedExtent(c);
  return Extent::named((outer.isOpen() ? outer.name() : "nms") + "_" + purpose, 0,
                       std::clamp<int64_t>(most.max(), 1, Extent::kLargest), most.typical());
}

/// For each row, the numbers of the boxes that may be kept, best first, and how many those are.
struct Ranking {
  Term order;
  Term counts;
};

Term bestFirst(const Term& scores, const Extent& count) {
  return scores.call("argsort", {{"axis", 1}, {"is_ascend", false}, {"count", count}});
}

/// Most boxes of a detector pass in no class, so they are dropped from all rows before any is ranked.
Ranking rankAbove(const Call& c, const Term& scores, const Term& threshold) {
  const Extent hopeful = innerExtent(c, "boxes", scores.extent(1));
  const Term numbers =
      reduce("any", scores > threshold, {0}, false).call("argwhere", {{"extent", hopeful}}).reshape({hopeful});
  const Term left = call("take", {scores, numbers}, {{"axis", 1}});
  const Term passes = left > threshold;
  const Term counts = reduce("sum", passes.cast(DType::I32), {1}, false);
  const Extent most = innerExtent(c, "candidates", hopeful);
  call("maximum", {counts.call("max"), counts.scalar(0)}).cast(DType::I64).call("counted", {{"extent", most}});
  const Term lowest = scores.scalar(-std::numeric_limits<double>::infinity());
  return {call("take", {numbers, bestFirst(where(passes, left, lowest), most)}), counts};
}

Ranking rankAll(const Term& scores) {
  const Term count = number(scores.builder(), scores.extent(1)).cast(DType::I32);
  return {bestFirst(scores, scores.extent(1)), full(count, {scores.extent(0)})};
}

// `overlaps` serves both graphs and tensor expressions.
Term minimum(const Term& a, const Term& b) { return call("minimum", {a, b}); }
Term maximum(const Term& a, const Term& b) { return call("maximum", {a, b}); }
Term maximum(const Term& a, double b) { return maximum(a, a.scalar(b)); }
Term operator&&(const Term& a, const Term& b) { return call("logical_and", {a, b}); }

/// Whether the intersection over the union is above `threshold`. A box is its four sides.
template <typename T>
T overlaps(const std::vector<T>& a, const std::vector<T>& b, const T& threshold) {
  const auto common = [&](size_t axis) {
    return maximum(minimum(a[axis + 2], b[axis + 2]) - maximum(a[axis], b[axis]), 0);
  };
  const auto area = [](const std::vector<T>& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const T both = common(0) * common(1);
  return both > 0 && both / (area(a) + area(b) - both) > threshold;
}

Type inferOverlapCounts(const Call& c) {
  requireDType(c, 0, kFloats);
  for (const size_t operand : {1, 4}) requireSameDType(c, operand, 0);
  for (const size_t operand : {2, 3}) requireDType(c, operand, kIntegers);
  requireOneElement(c, 4);
  const Type &block = requireRank(c, 0, 3), &others = requireRank(c, 1, 3);
  const Extent rows = block.extent(0);
  const std::array<Extents, 4> shapes{
      {{rows, kSides, block.extent(2)}, {rows, kSides, others.extent(2)}, {rows, others.extent(2)}, {rows}}};
  for (size_t i = 0; i < shapes.size(); ++i) {
    requireEqual(c, c.type(i).extents(), shapes[i], [&] {
      return fmt::format("{} must have the shape {}, but is {}", c.op().inputs[i], shapes[i].str(), c.type(i));
    });
  }
  return {DType::I32, {rows, block.extent(2)}};
}

Expr computeOverlapCounts(const Call& c, const Exprs& i) {
  const Expr k = te::axis("k", c.type(1).extent(2));
  const Expr number = te::clamp(te::cast(DType::I64, c.input(2)({i[0], k})), 0, k.size() - 1);
  Exprs own, other;
  for (int side = 0; side < kSides; ++side) {
    own.push_back(c.input(0)({i[0], side, i[1]}));
    other.push_back(c.input(1)({i[0], side, number}));
  }
  const Expr term = te::cast(DType::I32, overlaps(own, other, scalarInput(c, 4)));
  return te::sum({k}, te::select(k < te::cast(DType::I64, c.input(3)({i[0]})), term, te::like(term, 0)));
}

Type inferGreedyBits(const Call& c) {
  const Type& masks = requireRank(c, 1, 2);
  if (c.type(0).dtype() != DType::U32 || masks.dtype() != DType::U32)
    throw c.error("both operands must be uint32, but are {} and {}", c.type(0), masks);
  requireEqual(c, chained(c.type(0).extents(), {kBlock}), masks.extents(),
               [&] { return fmt::format("{} must have {} masks for each word of {}", masks, kBlock, c.type(0)); });
  return c.type(0);
}

Expr computeGreedyBits(const Call& c, const Exprs& i) {
  Expr bits = c.input(0)(i);
  for (int bit = 0; bit < kBlock; ++bit) {
    const Expr ifSet = -te::binary(te::Op::And, bits >> bit, 1);
    bits = bits && !(c.input(1)({i[0], bit}) && ifSet);
  }
  return bits;
}

/// The operands of the loop. Sides are `(rows, 4, candidates)`, and counts are `(rows)`.
enum Carried : uint8_t { GoesOn, KeptNumbers, KeptCounts, Sides, Counts, MostKept, Threshold };

Terms keepFromBlock(const Term& step, const Terms& in) {
  const Extent rows = in[Sides].extent(0), candidates = in[Sides].extent(2);
  const auto column = [&](const Term& x) { return x.reshape({rows, 1}); };
  const Term lanes = countingTo(step.builder(), kBlock).cast(DType::I32);
  const Term first = (step * kBlock).cast(DType::I32);
  const Term numbers = first + lanes;
  const Term block = call("take", {in[Sides], numbers}, {{"axis", 2}});
  const Term isClear =
      equals(call("vision.overlap_counts", {block, in[Sides], in[KeptNumbers], in[KeptCounts], in[Threshold]}), 0);

  const Term bit = call("left_shift", {lanes.cast(DType::U32).scalar(1), lanes.cast(DType::U32)});
  const auto packed = [&](const Term& flags) {
    return reduce("sum", where(flags, bit, bit.scalar(0)), {flags.rank() - 1}, false);
  };
  Terms earlier, later;
  for (int side = 0; side < kSides; ++side) {
    earlier.push_back(pick(block, 1, side).reshape({rows, kBlock, 1}));
    later.push_back(pick(block, 1, side).reshape({rows, 1, kBlock}));
  }
  const Term masks = packed(lanes.reshape({kBlock, 1}) < lanes && overlaps(later, earlier, in[Threshold]));
  const Term kept = call("vision.greedy_bits", {packed(isClear && numbers < column(in[Counts])), masks});

  const auto keptAmong = [&](const Term& mask) {
    return call("bitwise_and", {column(kept), mask}).call("popcount").cast(DType::I32);
  };
  const Term nowhere = number(step.builder(), candidates).cast(DType::I32);
  const Term places = where(keptAmong(bit) > 0, column(in[KeptCounts]) + keptAmong(bit - 1), nowhere);
  const Term counts = minimum(in[KeptCounts] + kept.call("popcount").cast(DType::I32), in[MostKept]);
  return {(counts < in[MostKept] && first + kBlock < in[Counts]).call("any"),
          call("scatter_elements", {in[KeptNumbers], places, broadcast(numbers, places.extents())}, {{"axis", 1}}),
          counts};
}

Value expandSuppression(Builder& b, const Call& c) {
  const auto listed = [&](const Term& flags) {
    return flags.call("argwhere", {{"extent", c.attr("extent")}, {"dtype", DType::I64}});
  };
  const Term given(b, c[Scores]);
  if (given.count() == 0) return listed(given);
  const Extent images = given.extent(0), classes = given.extent(1), rows = images * classes;
  const Term scores = widened(given).reshape({rows, given.extent(2)});
  const Term boxes = widened(Term(b, c[Boxes])).reshape({images, given.extent(2), kSides});
  const auto scalar = [&](Operand operand, DType dtype) { return Term(b, c[operand]).reshape({}).cast(dtype); };

  const auto [order, counts] =
      c.size() > ScoreThreshold ? rankAbove(c, scores, scalar(ScoreThreshold, scores.dtype())) : rankAll(scores);
  const Extent candidates = order.extent(1);
  const Term sorted =
      call("take", {boxes, order.reshape({images, classes, candidates})}, {{"batch_dims", 1}, {"axis", 1}});
  const Term sides = transpose(sorted.reshape({rows, candidates, kSides}), {0, 2, 1});

  const Term mostKept = minimum(maximum(scalar(MaxCount, DType::I64), 0), number(b, candidates)).cast(DType::I32);
  const Term threshold = scalar(IouThreshold, boxes.dtype());
  const Terms operands{mostKept > 0, order, full(counts.scalar(0), {rows}), sides, counts, mostKept, threshold};
  const Attrs attrs{
      {"steps", ceilDiv(candidates, kBlock)}, {"carried", static_cast<int>(Sides)}, {"conditional", true}};
  const Terms last = repeated({}, operands, attrs, keepFromBlock);

  const Extents grid{images, classes, candidates};
  const Term places =
      listed((countingTo(b, candidates).cast(DType::I32) < last[KeptCounts].reshape({rows, 1})).reshape(grid));
  const Term numbers = call("gather", {order, last[KeptNumbers]}, {{"axis", 1}});
  const Term picked = call("gather_nd", {numbers.reshape(grid), transpose(places, {1, 0})});
  return concatenate({places.slice(1, 0, 2), picked.cast(DType::I64).reshape({places.extent(0), 1})}, 1);
}

}  // namespace

void defineBoxSuppression(Registry& ops) {
  OpDef def{.name = "vision.nms",
            .summary =
                "Greedy suppression of `boxes` `(batch, boxes, 4)`, each its lower and then its upper corner, "
                "by `scores` `(batch, classes, boxes)`. Each class keeps up to `max_count`, best first, and "
                "drops a box whose intersection over union with a kept one is above `iou_threshold`. It gives "
                "an int64 row `(image, class, box)` for each, and sets the named `extent` to their number.",
            .inputs = {"boxes", "scores", "max_count", "iou_threshold"},
            .attrs = {{"extent", Kind::Int}},
            .infer = inferSuppression,
            .expand = expandSuppression,
            .setsExtent = true};
  define(ops, def);
  def.summary = "The same among the boxes whose score is above `score_threshold`.";
  def.inputs.emplace_back("score_threshold");
  define(ops, std::move(def));
  define(ops, {.name = "vision.overlap_counts",
               .summary = "For each of `boxes` `(rows, 4, n)`, with how many `others` its intersection over union is "
                          "above `threshold`, among those that the first `counts` of its row's `numbers` pick. It is "
                          "one step of `vision.nms`.",
               .inputs = {"boxes", "others", "numbers", "counts", "threshold"},
               .infer = inferOverlapCounts,
               .compute = computeOverlapCounts});
  define(ops,
         {.name = "vision.greedy_bits",
          .summary = "Goes up the bits of each uint32 of `words`. Bit `i`, if it is still set, clears those of its "
                     "row's `masks[i]`. It is one step of `vision.nms`.",
          .inputs = {"words", "masks"},
          .infer = inferGreedyBits,
          .compute = computeGreedyBits});
}

}  // namespace irc::ops
