#include <algorithm>
#include <limits>

#include "Families.h"
#include "Repetition.h"
#include "Support.h"

// Each class of each image is a row of candidates. A step keeps the best that is left in every row, and strikes out
// those that overlap it, in vectors. So nothing is sorted, and the work stops with the last box that is kept.
namespace irc::ops {
namespace {

enum Operand : uint8_t { Boxes, Scores, MaxCount, IouThreshold, ScoreThreshold };

constexpr int kSides = 4;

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
Extent innerExtent(const Call& c, std::string_view purpose, const Extent& most) {
  const Extent outer = countedExtent(c);
  return Extent::named(fmt::format("{}_{}", outer.isOpen() ? outer.name() : "nms", purpose), 0,
                       std::clamp<int64_t>(most.max(), 1, Extent::kLargest), most.typical());
}

/// Integers in the order of the scores, with NaN highest. That leaves the lowest integer to mean "struck out".
Term keysOf(const Term& scores) {
  const Term size = scores.call("abs").call("reinterpret", {{"dtype", bitsDType(scores.dtype())}});
  return where(scores < 0, size.call("negative"), size);
}

Term struckOut(const Term& keys) { return keys.scalar(te::lowest(keys.dtype()).real()); }

/// For each row, the positions of the elements that pass, and after them the row's length.
Term positionsThatPass(const Call& c, const Term& passes) {
  const Term ones = passes.cast(DType::I32);
  const Term most = call("maximum", {reduce("sum", ones, {1}, false).call("max"), ones.scalar(0)});
  const Term slots = most.cast(DType::I64).call("counted", {{"extent", innerExtent(c, "candidates", ones.extent(1))}});
  const Term wanted = broadcast(slots.cast(DType::I32), {ones.extent(0), slots.count()});
  return call("searchsorted", {ones.call("cumsum", {{"axis", 1}}), wanted}, {{"right", true}});
}

/// Whether the intersection over the union is above `threshold`. A box is its four sides.
Term overlaps(const Terms& a, const Terms& b, const Term& threshold) {
  const auto common = [&](size_t axis) {
    const Term length = call("minimum", {a[axis + 2], b[axis + 2]}) - call("maximum", {a[axis], b[axis]});
    return call("maximum", {length, length.scalar(0)});
  };
  const auto area = [](const Terms& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  const Term both = common(0) * common(1);
  return call("logical_and", {both > 0, both / (area(a) + area(b) - both) > threshold});
}

Term bestOf(const Term& keys) { return reduce("max", keys, {1}, true); }
Term anyLeft(const Term& best) { return (best > struckOut(best)).call("any"); }

/// Its operands are whether to go on, the keys, each row's best key, the threshold and the boxes' sides. It also gives
/// the position that each row keeps, or -1.
Terms keepBest(const Term& /*step*/, const Terms& operands) {
  const Term &keys = operands[1], &best = operands[2], &threshold = operands[3];
  const Terms sides = slice(operands, 4);
  const Term positions = countingTo(keys.builder(), keys.extent(1)).cast(DType::I32);
  const Term none = positions.scalar(std::numeric_limits<int32_t>::max());
  const Term kept = reduce("min", where(call("equal", {keys, best}), positions, none), {1}, true);
  Terms keptSides;
  for (const Term& side : sides) keptSides.push_back(call("gather", {side, kept}, {{"axis", 1}}));
  const Term leaves = call("logical_or", {overlaps(sides, keptSides, threshold), call("equal", {positions, kept})});
  const Term left = where(leaves, struckOut(keys), keys);
  const Term nextBest = bestOf(left);
  return {anyLeft(nextBest), left, nextBest, where(best > struckOut(best), kept, kept.scalar(-1))};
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

  Term keys = keysOf(scores);
  Term positions;
  Term candidates;
  if (c.size() > ScoreThreshold) {
    positions = positionsThatPass(c, scores > scalar(ScoreThreshold, scores.dtype()));
    keys = where(positions < number(b, scores.extent(1)).cast(DType::I32),
                 call("gather", {keys, positions}, {{"axis", 1}}), struckOut(keys));
    candidates =
        call("take", {boxes, positions.reshape({images, classes, keys.extent(1)})}, {{"batch_dims", 1}, {"axis", 1}});
  } else {
    candidates = broadcast(boxes.call("expand_dims", {{"axis", 1}}), {images, classes, keys.extent(1), kSides});
  }

  const Term best = bestOf(keys);
  Terms operands{anyLeft(best), keys, best, scalar(IouThreshold, boxes.dtype())};
  for (int side = 0; side < kSides; ++side) operands.push_back(pick(candidates, 3, side).reshape(keys.extents()));
  const Extent steps = innerExtent(c, "steps", keys.extent(1));
  const Attrs attrs{{"carried", 3}, {"conditional", true}, {"extent", steps}};
  const Term stacked = repeated(scalar(MaxCount, DType::I64), operands, attrs, keepBest).back();

  const Term kept = transpose(stacked.reshape({steps, rows}), {1, 0});
  const Term numbers = positions ? call("gather", {positions, kept}, {{"axis", 1}}) : kept;
  const Term places = listed((kept > -1).reshape({images, classes, steps}));
  const Term picked = call("gather_nd", {numbers.reshape({images, classes, steps}), transpose(places, {1, 0})});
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
}

}  // namespace irc::ops
