#include <cmath>
#include <numeric>
#include <tuple>

#include "Families.h"
#include "Layout.h"
#include "Window.h"

namespace irc::ops {
namespace {

/// A place in the input as an exact fraction. In floats, 23 * (14 / 46) would fall short of 7.
struct Coordinate {
  Expr numerator;
  Extent denominator;
};

Coordinate sourceCoordinate(const std::string& mode, const Expr& i, Extent in, Extent out) {
  if (out.max() <= 1 && (mode == "align_corners" || mode == "pytorch_half_pixel")) return {0, 1};
  if (mode == "align_corners") return {i * (in - 1), maximum(out - 1, 1)};
  const Extent isSpread = mode == "pytorch_half_pixel" ? minimum(out - 1, 1) : 1;
  // Open extents in a fixed ratio cancel, which leaves a division by a number.
  if (in.isOpen() && out.isOpen() && in.typical() > 0 && out.typical() > 0) {
    const int64_t common = std::gcd(in.typical(), out.typical());
    const std::pair<Extent, Extent> ratio(in.typical() / common, out.typical() / common);
    if (in * ratio.second == out * ratio.first) std::tie(in, out) = ratio;
  }
  if (mode == "asymmetric") return {i * in, maximum(out, 1)};
  const Expr numerator = i * (2 * in) + (mode == "tf_half_pixel_for_nn" ? in : in - out);
  return {isSpread == 1 ? numerator : numerator * isSpread, 2 * maximum(out, 1)};
}

Expr nearestIndex(const Coordinate& at, const std::string& rounding) {
  const Extent& d = at.denominator;
  if (rounding == "floor") return te::floorDiv(at.numerator, d);
  if (rounding == "ceil") return te::floorDiv(at.numerator + (d - 1), d);
  // Negative ties would go the other way under "round", but they are clamped to 0 either way.
  return te::floorDiv(at.numerator + floorDiv(rounding == "round_prefer_floor" ? d - 1 : d, 2), d);
}

std::string withoutBi(const std::string& word) { return word.starts_with("bi") ? word.substr(2) : word; }

/// "nearest_neighbor", "linear" or "cubic".
std::string resizeMethod(const Call& c) {
  std::string method = withoutBi(oneOf(c, "method", {"nearest_neighbor", "linear", "cubic", "bilinear", "bicubic"}));
  if (method != "nearest_neighbor") requireDType(c, 0, kNumbers);
  return method;
}

/// The elements around a coordinate along one axis, and the way to blend them.
struct Taps {
  Exprs indices;
  /// One fraction for two taps, or a weight for each of four.
  Exprs weights;

  Expr blend(const Exprs& values) const {
    if (values.size() == 1) return values[0];
    if (values.size() == 2) return values[0] * (1 - weights[0]) + values[1] * weights[0];
    return values[0] * weights[0] + values[1] * weights[1] + values[2] * weights[2] + values[3] * weights[3];
  }
};

/// Keys's cubic convolution kernel.
Exprs cubicWeights(const Call& c, const Expr& t, const Exprs& indices, const Extent& extent) {
  const double a = c.attr("cubic_alpha").real();
  const auto near = [&](const Expr& x) { return ((a + 2) * x - (a + 3)) * x * x + 1; };
  const auto far = [&](const Expr& x) { return a * (x - 1) * (x - 2) * (x - 2); };
  Exprs weights{far(t + 1), near(t), near(1 - t), far(2 - t)};
  if (c.attr("cubic_exclude").integer() == 0) return weights;
  for (size_t k = 0; k < weights.size(); ++k) {
    weights[k] = te::select(indices[k] >= 0 && indices[k] < extent, weights[k], te::like(t, 0));
  }
  const Expr total = weights[0] + weights[1] + weights[2] + weights[3];
  for (Expr& weight : weights) weight = weight / total;
  return weights;
}

Taps tapsOf(const Call& c, const Expr& i, const Extent& in, const Extent& out, DType working) {
  const std::string& mode = c.attr("coordinate_transformation_mode").text();
  const std::string method = resizeMethod(c);
  const Coordinate at = sourceCoordinate(mode, i, in, out);
  Taps taps;
  if (method == "nearest_neighbor") {
    const std::string& rounding = c.attr("rounding_method").text();
    taps.indices = {nearestIndex(at, rounding.empty() && mode != "align_corners" ? "floor" : rounding)};
  } else {
    const Expr low = te::floorDiv(at.numerator, at.denominator);
    const Expr t = te::cast(working, te::floorMod(at.numerator, at.denominator)) / at.denominator;
    taps.indices = method == "linear" ? Exprs{low, low + 1} : Exprs{low - 1, low, low + 1, low + 2};
    taps.weights = method == "linear" ? Exprs{t} : cubicWeights(c, t, taps.indices, in);
  }
  for (Expr& index : taps.indices) {
    if (!liesWithin(index, 0, in)) index = te::clamp(index, 0, in - 1);
  }
  return taps;
}

Type resized(const Call& c, const ImageLayouts& image, const Extents& size, DType dtype) {
  for (size_t d = 0; d < size.size(); ++d) {
    const Extent& extent = image.shape[image.leading + d];
    c.require(canPick(size[d], extent), "cannot resize the empty {} to {}", c.type(0), size.str());
    checkedProduct(c, extent, size[d]);
  }
  return {dtype, image.resultShape(c, size)};
}

Type inferResize(const Call& c, int spatialAxes) {
  resizeMethod(c);
  oneOf(c, "coordinate_transformation_mode",
        {"half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "tf_half_pixel_for_nn"});
  oneOf(c, "rounding_method", {"", "round", "floor", "ceil", "round_prefer_floor", "round_prefer_ceil"});
  const DType dtype = c.dtype("out_dtype", c.type(0).dtype());
  return resized(c, {c, spatialAxes}, perAxis(c, "size", spatialAxes, 0), dtype);
}

Expr computeResize(const Call& c, const Exprs& i, int spatialAxes) {
  const ImageLayouts image(c, spatialAxes);
  const Extents size = perAxis(c, "size", spatialAxes, 0);
  const bool copies = c.attr("method").text() == "nearest_neighbor";
  const DType working = c.type(0).dtype() == DType::F64 ? DType::F64 : DType::F32;
  const Exprs out = image.out.logicalIndex(i);
  std::vector<Taps> taps;
  for (size_t d = image.leading; d < out.size(); ++d) {
    taps.push_back(tapsOf(c, out[d], image.shape[d], size[taps.size()], working));
  }
  const auto sample = [&](const auto& self, const Exprs& at) -> Expr {
    if (at.size() == out.size()) return te::cast(copies ? c.type(0).dtype() : working, c.input(0)(image.in.index(at)));
    const Taps& next = taps[at.size() - image.leading];
    Exprs values;
    for (const Expr& index : next.indices) values.push_back(self(self, joined(at, {index})));
    return next.blend(values);
  };
  return te::cast(c.result().dtype(), sample(sample, slice(out, 0, image.leading)));
}

OpDef resize(int spatialAxes) {
  return {.name = fmt::format("image.resize{}d", spatialAxes),
          .summary =
              "Resamples the spatial axes to `size` by `nearest_neighbor`, `linear` or `cubic`. Coordinates are "
              "exact fractions, and indices are clamped at the borders.",
          .inputs = {"data"},
          .attrs = {{"size", Kind::Ints, Attr()},
                    {"roi", Kind::Reals, Attr()},
                    {"layout", Kind::String, "NC" + spatialLetters(spatialAxes)},
                    {"method", Kind::String, "linear"},
                    {"coordinate_transformation_mode", Kind::String, "half_pixel"},
                    {"rounding_method", Kind::String, "round"},
                    {"cubic_alpha", Kind::Real, -0.5},
                    {"cubic_exclude", Kind::Int, 0},
                    {"extrapolation_value", Kind::Real, 0.0},
                    {"out_dtype", Kind::DType, ""}},
          .infer = [=](const Call& c) { return inferResize(c, spatialAxes); },
          .compute = [=](const Call& c, const Exprs& i) { return computeResize(c, i, spatialAxes); }};
}

Extents upsampledSize(const Call& c) {
  Extents size = ImageLayouts(c, 2).spatialShape();
  auto extent = size.begin();
  for (const char* name : {"scale_h", "scale_w"}) {
    const double scale = c.attr(name).real();
    // Whole factors, halves, quarters and so on multiply without rounding, so that the size is a formula.
    constexpr int64_t kParts = 256;
    const double parts = scale * kParts;
    if (extent->isOpen() && scale > 0 && scale <= kParts && parts == std::trunc(parts)) {
      *extent = floorDiv(*extent * static_cast<int64_t>(parts) + kParts / 2, kParts);
      ++extent;
      continue;
    }
    const double scaled = std::round(static_cast<double>(extent->value()) * scale);
    if (!(scale > 0 && scaled <= kMaxExtent)) throw c.error("cannot scale {} elements by {}={}", *extent, name, scale);
    *extent++ = static_cast<int64_t>(scaled);
  }
  return size;
}

OpDef upsampling() {
  return {.name = "nn.upsampling",
          .summary = "`image.resize2d` to `round(extent * scale)`, with `asymmetric` or `align_corners` coordinates.",
          .inputs = {"data"},
          .attrs = {{"scale_h", Kind::Real},
                    {"scale_w", Kind::Real},
                    {"layout", Kind::String, "NCHW"},
                    {"method", Kind::String, "nearest_neighbor"},
                    {"align_corners", Kind::Bool, false}},
          .infer =
              [](const Call& c) {
                resizeMethod(c);
                return resized(c, {c, 2}, upsampledSize(c), c.type(0).dtype());
              },
          .expand =
              [](Builder& b, const Call& c) {
                const char* mode = c.attr("align_corners").flag() ? "align_corners" : "asymmetric";
                return b.call("image.resize2d", {c[0]},
                              {{"size", upsampledSize(c)},
                               {"layout", c.attr("layout")},
                               {"method", resizeMethod(c)},
                               {"coordinate_transformation_mode", mode},
                               {"rounding_method", ""}});
              }};
}

/// The logical shape (N, C, H, W) of the operand of `nn.depth_to_space` or its inverse.
struct Blocks {
  explicit Blocks(const Call& c)
      : layout(Layout::of(c, "layout", "NCHW")),
        shape(layout.logicalShape(c, 0)),
        side(integerIn(c, "block_size", 1)),
        area(checkedProduct(c, side, side).value()) {}

  Layout layout;
  Extents shape;
  int64_t side;
  int64_t area;
};

Type inferDepthToSpace(const Call& c) {
  oneOf(c, "mode", {"DCR", "CRD", "CDR"});
  const auto [layout, in, side, area] = Blocks(c);
  c.require(divides(area, in[1]), "the {} channels do not fill blocks of {} x {}", in[1], side, side);
  const Extents out{in[0], floorDiv(in[1], area), checkedProduct(c, in[2], side), checkedProduct(c, in[3], side)};
  return {c.type(0).dtype(), layout.shape(c, out)};
}

Expr computeDepthToSpace(const Call& c, const Exprs& i) {
  const auto [layout, in, side, area] = Blocks(c);
  const Exprs out = layout.logicalIndex(i);
  const Expr cell = te::floorMod(out[2], side) * side + te::floorMod(out[3], side);
  const Expr channel = c.attr("mode").text() == "DCR" ? cell * floorDiv(in[1], area) + out[1] : out[1] * area + cell;
  return c.input(0)(layout.index({out[0], channel, te::floorDiv(out[2], side), te::floorDiv(out[3], side)}));
}

Type inferSpaceToDepth(const Call& c) {
  const auto [layout, in, side, area] = Blocks(c);
  for (const size_t d : {2, 3}) {
    c.require(divides(side, in[d]), "an image of {} x {} does not split into blocks of {} x {}", in[2], in[3], side,
              side);
  }
  return {c.type(0).dtype(),
          layout.shape(c, {in[0], checkedProduct(c, in[1], area), floorDiv(in[2], side), floorDiv(in[3], side)})};
}

Expr computeSpaceToDepth(const Call& c, const Exprs& i) {
  const auto [layout, in, side, area] = Blocks(c);
  const Exprs out = layout.logicalIndex(i);
  const Exprs parts = te::unflatten(out[1], {side, side, in[1]});
  return c.input(0)(layout.index({out[0], parts[2], out[2] * side + parts[0], out[3] * side + parts[1]}));
}

}  // namespace

void defineImage(Registry& ops) {
  for (const int spatialAxes : {1, 2, 3}) define(ops, resize(spatialAxes));
  define(ops, upsampling());
  const std::vector<AttrDef> blockAttrs{
      {"block_size", Kind::Int, 1}, {"layout", Kind::String, "NCHW"}, {"mode", Kind::String, "DCR"}};
  define(ops,
         {.name = "nn.depth_to_space",
          .summary = "Spreads channels over square blocks. The place in a block is the outer part of the channel's "
                     "number in mode `DCR`, and the inner part in `CRD` or `CDR`.",
          .inputs = {"data"},
          .attrs = blockAttrs,
          .infer = inferDepthToSpace,
          .compute = computeDepthToSpace});
  define(ops, {.name = "nn.space_to_depth",
               .summary = "The inverse of `nn.depth_to_space` in mode `DCR`, whatever `mode` says.",
               .inputs = {"data"},
               .attrs = blockAttrs,
               .infer = inferSpaceToDepth,
               .compute = computeSpaceToDepth});
}

}  // namespace irc::ops
