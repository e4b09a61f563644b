#include "Families.h"
#include "Formulas.h"
#include "Support.h"

namespace irc::ops {
namespace {

/// One input element that an output element reads: its position in the flattened image, and how much it counts.
struct Tap {
  Term position;
  Term weight;
  /// With padding by zeros, whether the element is part of the image; else absent.
  Term exists;
};

struct Sampling {
  std::string mode;
  std::string padding;
  bool alignCorners;

  /// From the grid's range, -1 to 1, to elements.
  Term coordinate(const Term& normalised, const Term& extent) const {
    return alignCorners ? (normalised + 1) / 2 * (extent - 1) : ((normalised + 1) * extent - 1) / 2;
  }

  /// The place inside the image whose value stands at `at`.
  Term inside(Term at, const Term& extent) const {
    if (padding == "reflection") {
      const double edge = alignCorners ? 0 : -0.5;
      const Term span = alignCorners ? call("maximum", {extent - 1, at.scalar(1)}) : extent;
      at = edge + span - call("abs", {call("floor_mod", {at - edge, 2 * span}) - span});
    }
    return call("minimum", {call("maximum", {at, at.scalar(0)}), extent - 1});
  }

  /// Positions are still floats here.
  std::vector<Tap> tapsAround(const Term& at) const {
    if (mode == "nearest") return {{call("round", {at}, {{"rounding", "TOEVEN"}}), at.scalar(1)}};
    const Term below = call("floor", {at});
    const Term past = at - below;
    if (!isCubic()) return {{below, 1 - past}, {below + 1, past}};
    constexpr double kA = -0.75;
    const auto near = [](const Term& d) { return ((kA + 2) * d - (kA + 3)) * d * d + 1; };
    const auto far = [](const Term& d) { return kA * (((d - 5) * d + 8) * d - 4); };
    return {{below - 1, far(past + 1)}, {below, near(past)}, {below + 1, near(1 - past)}, {below + 2, far(2 - past)}};
  }

  std::vector<Tap> tapsAlong(const Term& normalised, const Extent& size) const {
    const Term extent = number(normalised.builder(), size).cast(normalised.dtype());
    const Term at = coordinate(normalised, extent);
    std::vector<Tap> taps = tapsAround(padding == "zeros" || isCubic() ? at : inside(at, extent));
    for (Tap& tap : taps) {
      const Term read = inside(tap.position, extent);
      if (padding == "zeros") tap.exists = call("equal", {read, tap.position});
      tap.position = read.cast(DType::I64);
    }
    return taps;
  }

  bool isCubic() const { return mode == "cubic"; }
};

Type inferGridSample(const Call& c) {
  const Type &data = requireMinRank(c, 0, 3), &grid = requireDType(c, 1, kFloats);
  if (data.rank() > 5 || grid.rank() != data.rank() || grid.dim(-1) != data.rank() - 2) {
    throw c.error("the grid {} does not fit {} with 1 to 3 spatial axes", grid, data);
  }
  oneOf(c, "method", {"linear", "nearest", "cubic"});
  oneOf(c, "padding_mode", {"zeros", "border", "reflection"});
  c.require(Condition::equal(data.extent(0), grid.extent(0)), "the grid {} and {} differ in their batch", grid, data);
  const Extents points = slice(grid.extents(), 1, grid.rank() - 1);
  c.require(canPick(grid.count(), slice(data.extents(), 2).product()), "cannot sample the empty {}", data);
  return {data.dtype(), chained({simpler(data.extent(0), grid.extent(0)), data.extent(1)}, points)};
}

Value expandGridSample(Builder& b, const Call& c) {
  const DType dtype = widestFloat({{b, c[0]}, {b, c[1]}});
  const Term x = Term(b, c[0]).cast(dtype);
  const Term grid = Term(b, c[1]).cast(dtype);
  const int rank = x.rank() - 2;
  const Sampling sampling{c.attr("method").text(), c.attr("padding_mode").text(), c.attr("align_corners").flag()};
  // The grid names the last axis first.
  std::vector<Tap> taps = sampling.tapsAlong(pick(grid, -1, rank - 1), x.extent(2));
  for (int axis = 1; axis < rank; ++axis) {
    const Extent extent = x.extent(axis + 2);
    std::vector<Tap> combined;
    for (const Tap& inner : sampling.tapsAlong(pick(grid, -1, rank - 1 - axis), extent)) {
      for (const Tap& outer : taps) {
        combined.push_back({outer.position * number(b, extent) + inner.position, outer.weight * inner.weight,
                            outer.exists ? call("logical_and", {outer.exists, inner.exists}) : Term()});
      }
    }
    taps = std::move(combined);
  }

  const Term images = x.reshape({x.extent(0), x.extent(1), x.extents(2, x.rank()).product()});
  const auto forAllChannels = [](const Term& y) { return y.rank() == 0 ? y : call("expand_dims", {y}, {{"axis", 1}}); };
  Term sum;
  for (const Tap& tap : taps) {
    Term part = call("take", {images, tap.position}, {{"batch_dims", 1}, {"axis", 2}}) * forAllChannels(tap.weight);
    // A weight of zero would not do: the edge that is read instead may be infinite.
    if (tap.exists) part = call("where", {forAllChannels(tap.exists), part, part.scalar(0)});
    sum = sum ? sum + part : part;
  }
  return sum.cast(c.result().dtype());
}

}  // namespace

void defineGridSample(Registry& ops) {
  define(ops,
         {.name = "image.grid_sample",
          .summary = "Samples `data` `(N, C, ...)` at the points of `grid` `(N, ..., axes)`, whose coordinates run "
                     "from -1 to 1 and name the last axis first. The method is `linear`, `nearest` or `cubic`, "
                     "and outside the image are `zeros`, its `border` or its `reflection`.",
          .inputs = {"data", "grid"},
          .attrs = {{"method", Kind::String, "linear"},
                    {"padding_mode", Kind::String, "zeros"},
                    {"align_corners", Kind::Bool, false}},
          .infer = inferGridSample,
          .expand = expandGridSample,
          .isInline = true});
}

}  // namespace irc::ops
