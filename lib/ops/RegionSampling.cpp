#include <array>

#include "Families.h"
#include "Formulas.h"
#include "Window.h"

// Operators that read an image between its pixels, at places that the data give.
namespace irc::ops {
namespace {

using te::Op;

/// One of the two pixels along an axis that a linear interpolation reads.
struct Tap {
  Expr pixel;
  Expr weight;
};

Expr floorOf(const Expr& x) { return te::apply(Op::Floor, x); }
Expr pixelAt(const Expr& place, const Extent& size) { return te::clamp(te::cast(DType::I32, place), 0, size - 1); }

Type inferRoiAlign(const Call& c) {
  requireDType(c, 0, kFloats);
  requireDType(c, 1, kFloats);
  requireDType(c, 2, kIntegers);
  const Type &data = requireRank(c, 0, 4), &rois = requireRank(c, 1, 2), &images = requireRank(c, 2, 1);
  const Extents regions = requireEqual(c, rois.extents(), {images.extent(0), 4}, [&] {
    return fmt::format("rois {} must have four coordinates for each of the batch_indices {}", rois, images);
  });
  oneOf(c, "mode", {"avg", "max"});
  integerIn(c, "sampling_ratio", 0, 1 << 15);
  c.require(canPick(regions[0], data.extent(0) * data.extent(2) * data.extent(3)), "cannot sample the empty {}", data);
  return {data.dtype(), chained({regions[0], data.extent(1)}, perAxis(c, "pooled_size", 2, 1))};
}

/// The evenly spaced samples of one bin of a region, along one axis of the image.
class BinSamples {
 public:
  /// `axis` is 0 for rows and 1 for columns.
  BinSamples(const Call& c, const Exprs& i, int axis) : size_(c.type(0).extent(2 + axis)) {
    const DType dtype = workingDType(c.type(0).dtype());
    const bool isAligned = c.attr("aligned").flag();
    const auto corner = [&](int coordinate) {
      const Expr scaled = te::cast(dtype, c.input(1)({i[0], coordinate})) * c.attr("spatial_scale").real();
      return isAligned ? scaled - 0.5 : scaled;
    };
    const Expr low = corner(1 - axis), length = corner(3 - axis) - low;
    const Expr bin = (isAligned ? length : te::maximum(length, 1)) / c.result().extent(2 + axis);
    const int64_t given = c.attr("sampling_ratio").integer();
    count = given > 0 ? te::constant(dtype, static_cast<double>(given)) : te::maximum(te::apply(Op::Ceil, bin), 0);
    start_ = low + te::cast(dtype, i[2 + axis]) * bin;
    bin_ = bin;
    if (given > 0) {
      most = given;
      return;
    }
    // Samples that a bin's size decides lie over half a pixel apart, so only this many can be near the image.
    most = 2 * size_ + 6;
    visited = te::clamp(te::cast(DType::I64, count), 0, most);
    const Expr firstNear = floorOf((-1 - start_) * count / bin - 1.5);
    skipped_ = te::select(count > most, te::clamp(firstNear, 0, count - most), te::like(count, 0));
  }

  Expr placeOf(const Expr& sample) const {
    const Expr number = te::cast(count.dtype(), sample);
    return start_ + ((skipped_.defined() ? number + skipped_ : number) + 0.5) * bin_ / count;
  }
  Expr isNear(const Expr& place) const { return place >= -1 && place <= size_; }
  std::array<Tap, 2> tapsAt(const Expr& place) const {
    const Expr inside = te::clamp(place, 0, size_ - 1);
    const Expr below = floorOf(inside);
    return {{{pixelAt(below, size_), 1 - (inside - below)}, {pixelAt(below + 1, size_), inside - below}}};
  }

  /// All of them, as a float.
  Expr count;
  /// How many are looked at, where the data decide that, and a bound on it.
  Expr visited;
  Extent most;

 private:
  Extent size_;
  Expr start_;
  Expr bin_;
  Expr skipped_;
};

Expr computeRoiAlign(const Call& c, const Exprs& i) {
  const BinSamples rows(c, i, 0), columns(c, i, 1);
  const Op combiner = c.attr("mode").text() == "max" ? Op::Max : Op::Add;
  const Expr image = te::clamp(te::cast(DType::I64, c.input(2)({i[0]})), 0, c.type(0).extent(0) - 1);
  const Expr zero = te::like(rows.count, 0);
  const auto sample = [&](const Expr& row, const Expr& column) {
    const Expr y = rows.placeOf(row), x = columns.placeOf(column);
    Expr value;
    for (const Tap& v : rows.tapsAt(y)) {
      for (const Tap& h : columns.tapsAt(x)) {
        const Expr part = v.weight * h.weight * widened(c.input(0)({image, i[1], v.pixel, h.pixel}));
        value = value.defined() ? te::apply(combiner, value, part) : part;
      }
    }
    return te::select(rows.isNear(y) && columns.isNear(x), value, zero);
  };
  Expr total;
  if (rows.visited.defined()) {
    const Expr k = te::axis("k", checkedProduct(c, rows.most, columns.most));
    const Expr width = te::maximum(columns.visited, 1);
    const Expr term = sample(te::floorDiv(k, width), te::floorMod(k, width));
    total = te::reduce(combiner, {k},
                       te::select(k < rows.visited * columns.visited, term, te::identity(combiner, zero.dtype())));
  } else {
    const Exprs cells = cellAxes(Extents{rows.most, columns.most});
    total = te::reduce(combiner, cells, sample(cells[0], cells[1]));
  }
  const Expr count = rows.count * columns.count;
  return te::cast(c.result().dtype(),
                  combiner == Op::Max ? te::select(count > 0, total, zero) : total / te::maximum(count, 1));
}

std::vector<Window> deformedWindows(const Call& c) { return windowsOf(c, perAxis(c, "kernel_size", 2, 1).values()); }

Type inferDeformedPatches(const Call& c) {
  requireDType(c, 0, kFloats);
  const Type& data = requireRank(c, 0, 4);
  const std::vector<Window> windows = deformedWindows(c);
  const Extents places = windowCounts(c, windows, slice(data.extents(), 2), false);
  const int64_t groups = integerIn(c, "deformable_groups", 1);
  c.require(divides(groups, data.extent(1)), "{} groups do not divide the channels of {}", groups, data);
  const Extent cells = checkedProduct(c, groups, checkedProduct(c, windows[0].size, windows[1].size));
  for (size_t operand = 1; operand < c.size(); ++operand) {
    const Extents wanted = chained({data.extent(0), operand == 1 ? 2 * cells : cells}, places);
    requireEqual(c, requireSameDType(c, operand, 0).extents(), wanted, [&] {
      return fmt::format("the {} must have the shape {}, but is {}", operand == 1 ? "offset" : "mask", wanted.str(),
                         c.type(operand));
    });
  }
  return {data.dtype(), chained({data.extent(0), data.extent(1), windows[0].size, windows[1].size}, places)};
}

Expr computeDeformedPatches(const Call& c, const Exprs& i) {
  const Type& data = c.type(0);
  if (data.count() == 0) return te::integer(data.dtype(), 0);
  const std::vector<Window> windows = deformedWindows(c);
  const Expr group = te::floorDiv(i[1], maximum(floorDiv(data.extent(1), c.attr("deformable_groups").integer()), 1));
  const Expr cell =
      te::minimum(group, c.attr("deformable_groups").integer() - 1) * (windows[0].size * windows[1].size) +
      i[2] * windows[1].size + i[3];
  const auto tapsAlong = [&](int axis) {
    const Expr offset = widened(c.input(1)({i[0], 2 * cell + axis, i[4], i[5]}));
    const Expr place = te::cast(offset.dtype(), windows[axis].inputIndex(i[4 + axis], i[2 + axis])) + offset;
    const Expr below = floorOf(place);
    return std::array<Tap, 2>{{{below, 1 - (place - below)}, {below + 1, place - below}}};
  };
  const Extent height = data.extent(2), width = data.extent(3);
  Expr value;
  for (const Tap& v : tapsAlong(0)) {
    for (const Tap& h : tapsAlong(1)) {
      const Expr pixel = widened(c.input(0)({i[0], i[1], pixelAt(v.pixel, height), pixelAt(h.pixel, width)}));
      const Expr exists = v.pixel >= 0 && v.pixel < height && h.pixel >= 0 && h.pixel < width;
      const Expr part = te::select(exists, v.weight * h.weight * pixel, te::like(pixel, 0));
      value = value.defined() ? value + part : part;
    }
  }
  if (c.size() > 2) value = value * widened(c.input(2)({i[0], cell, i[4], i[5]}));
  return te::cast(data.dtype(), value);
}

}  // namespace

void defineRegionSampling(Registry& ops) {
  define(ops,
         {.name = "vision.roi_align",
          .summary = "Cuts each of the `rois` `(x1, y1, x2, y2)`, times `spatial_scale`, from its image of `data` "
                     "`(N, C, H, W)` into `pooled_size` bins. A bin is the `avg` of `sampling_ratio` bilinear samples "
                     "each way, or with 0 of one for each pixel; `max` gives their largest weighted pixel. With "
                     "`aligned`, pixels lie at half coordinates. `batch_indices` are clamped.",
          .inputs = {"data", "rois", "batch_indices"},
          .attrs = {{"pooled_size", Kind::Ints},
                    {"spatial_scale", Kind::Real, 1.0},
                    {"sampling_ratio", Kind::Int, 0},
                    {"aligned", Kind::Bool, false},
                    {"mode", Kind::String, "avg"}},
          .infer = inferRoiAlign,
          .compute = computeRoiAlign});
  OpDef patches{.name = "nn.deformed_patches",
                .summary =
                    "What a deformable convolution multiplies by its weights, as `(N, C, KH, KW, OH, OW)`: "
                    "`data` `(N, C, H, W)`, interpolated where `offset` `(N, deformable_groups * KH * KW * 2, "
                    "OH, OW)` moves each cell of each window, down and then right. Outside are zeros.",
                .inputs = {"data", "offset"},
                .attrs = {{"kernel_size", Kind::Ints},
                          {"strides", Kind::Ints, Ints{1}},
                          {"padding", Kind::Ints, Ints{0}},
                          {"dilation", Kind::Ints, Ints{1}},
                          {"deformable_groups", Kind::Int, 1}},
                .infer = inferDeformedPatches,
                .compute = computeDeformedPatches};
  define(ops, patches);
  patches.summary = "The same times `mask`, which has one factor for each pair of offsets.";
  patches.inputs.emplace_back("mask");
  define(ops, std::move(patches));
}

}  // namespace irc::ops
