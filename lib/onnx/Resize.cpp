#include <algorithm>
#include <cmath>
#include <numeric>

#include "ExactArithmetic.h"
#include "Site.h"
#include "Sizes.h"

namespace irc::onnx {
namespace {

struct Method {
  std::string mode;
  std::string coordinates = "asymmetric";
  std::string rounding = "floor";
  double cubicCoefficient = -0.75;
  bool excludeOutside = false;
  bool antialias = false;
  double extrapolation = 0;
  /// The node gives sizes, so its scales are exact fractions, not float32 numbers.
  bool bySizes = false;
  /// In opset 10, ONNX Runtime rounds up on an axis that shrinks.
  bool shrinksByCeil = false;

  bool filters() const { return mode != "nearest"; }
  bool crops() const { return coordinates == "tf_crop_and_resize"; }
};

/// How one axis changes. The scale is a fraction, so that a coordinate that should be whole or half is exactly so.
struct Axis {
  Extent in;
  Extent out;
  double numerator = 1;
  double denominator = 1;
  double cropStart = 0;
  double cropEnd = 1;
  /// The scale is `out / in`, which is open, and not the fraction above.
  bool hasOpenScale = false;

  bool isOpen() const { return in.isOpen() || out.isOpen(); }
  double scale() const { return numerator / denominator; }
  /// The extent before it is rounded.
  double width() const { return static_cast<double>(in.value()) * numerator / denominator; }
};

bool isUnchanged(const Axis& axis) {
  return !axis.hasOpenScale && axis.scale() == 1 && axis.cropStart == 0 && axis.cropEnd == 1;
}

/// Where in the input the output element `index` lies, at the scale `numerator / denominator`. Each step is rounded to
/// `Real`, in ONNX Runtime's order.
template <typename Real>
Real sourceOf(const Method& method, const Axis& axis, int64_t index, Real numerator, Real denominator) {
  constexpr Real kHalf = 0.5;
  const auto at = static_cast<Real>(index);
  const auto in = static_cast<Real>(axis.in.value());
  const auto out = static_cast<Real>(axis.out.value());
  const auto unscaled = [&](auto position) { return position * denominator / numerator; };
  const std::string& mode = method.coordinates;
  if (mode == "asymmetric") return unscaled(at);
  if (mode == "tf_half_pixel_for_nn") return unscaled(at + kHalf);
  if (mode == "align_corners") return axis.out == 1 ? 0 : at * (in - 1) / (out - 1);
  if (method.crops()) {
    const auto start = static_cast<Real>(axis.cropStart);
    const auto end = static_cast<Real>(axis.cropEnd);
    if (axis.out == 1) return kHalf * (start + end) * (in - 1);
    return start * (in - 1) + at * (end - start) * (in - 1) / (out - 1);
  }
  if (mode == "half_pixel_symmetric") {
    const Real offset = in / 2 * (1 - out / (in * numerator / denominator));
    return static_cast<Real>(offset + unscaled(at + 0.5) - 0.5);
  }
  return mode == "pytorch_half_pixel" && axis.out == 1 ? 0 : unscaled(at + kHalf) - kHalf;
}

/// A coordinate within `tieWidth` of a half counts as a tie.
double nearest(std::string_view rounding, double source, double tieWidth = 0) {
  if (rounding == "floor") return std::floor(source);
  if (rounding == "ceil") return std::ceil(source);
  return rounding == "round_prefer_floor" ? std::ceil(source - 0.5 - tieWidth) : std::floor(source + 0.5 + tieWidth);
}

/// The nearest element if the scale is exactly `numerator / denominator`. It may lie outside the input.
double exactPick(const Method& method, const Axis& axis, int64_t index, double numerator, double denominator) {
  return nearest(method.rounding, sourceOf(method, axis, index, numerator, denominator));
}

/// The nearest element, which may lie outside the input. Many coordinates fall on the border between two elements, so
/// the arithmetic decides: 1 / 0.2f is 5 in float32, but exactly it is a little less.
double nearestPick(const Method& method, const Axis& axis, int64_t index) {
  constexpr double kRuntimeTieWidth = 1e-6;
  if (isUnchanged(axis)) return static_cast<double>(index);
  const auto numerator = static_cast<float>(axis.numerator);
  const auto denominator = static_cast<float>(axis.denominator);
  const std::string_view rounding = method.shrinksByCeil && axis.scale() < 1 ? "ceil" : method.rounding.c_str();
  // ONNX Runtime divides by the scale, and PyTorch multiplies by its inverse.
  const double divided =
      nearest(rounding, sourceOf(method, axis, index, numerator / denominator, 1.0F), kRuntimeTieWidth);
  // Scales and crops come as float32 numbers, so only sizes have an exact answer to settle a disagreement.
  if (!method.bySizes || method.crops()) return divided;
  const double multiplied = nearest(rounding, sourceOf(method, axis, index, 1.0F, denominator / numerator));
  return divided == multiplied ? divided : exactPick(method, axis, index, axis.numerator, axis.denominator);
}

int64_t clampedTo(const Axis& axis, double position) {
  return static_cast<int64_t>(std::clamp(position, 0.0, static_cast<double>(axis.in.value() - 1)));
}

/// The triangle filter, or Keys' cubic one.
double filterWeight(const Method& method, double distance) {
  if (method.mode == "linear") return std::max(1 - distance, 0.0);
  const double a = method.cubicCoefficient;
  if (distance <= 1) return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
  return distance < 2 ? a * (((distance - 5) * distance + 8) * distance - 4) : 0;
}

/// Resamples one axis by tables: each output element is a weighted sum of a few input elements.
Term resample(const Site& site, const Term& x, int along, const Method& method, const Axis& axis) {
  const bool filters = method.filters();
  const int64_t count = axis.out.value();
  const double stretch = method.antialias ? std::max(1 / axis.scale(), 1.0) : 1;
  const double reach = std::ceil((method.mode == "cubic" ? 2 : 1) * stretch);
  const int64_t taps = filters ? site.extent(2 * reach) : 1;
  const auto last = static_cast<double>(axis.in.value() - 1);
  Shape indices(site.tableSize(static_cast<double>(count) * static_cast<double>(taps)));
  std::vector<double> weights(indices.size());
  Shape inside(count);
  for (int64_t i = 0; i < count; ++i) {
    const double source = sourceOf(method, axis, i, axis.numerator, axis.denominator);
    const double first = filters ? std::floor(source) - reach + 1 : nearestPick(method, axis, i);
    if (!std::isfinite(first)) throw site.error("element {} of axis {} would be read from {}", i, along, first);
    inside[i] = source >= 0 && source <= last ? 1 : 0;
    const std::span<double> row(&weights[i * taps], taps);
    for (int64_t tap = 0; tap < taps; ++tap) {
      const double position = first + static_cast<double>(tap);
      indices[i * taps + tap] = clampedTo(axis, position);
      const bool excluded = method.excludeOutside && (position < 0 || position > last);
      row[tap] = excluded ? 0 : filterWeight(method, std::abs(position - source) / stretch);
    }
    const double total = std::accumulate(row.begin(), row.end(), 0.0);
    for (double& weight : row) weight /= total == 0 ? 1 : total;
  }

  Term y = call("take", {x, site.constant(filters ? Shape{count, taps} : Shape{count}, indices)}, {{"axis", along}});
  if (filters) {
    const Shape table = joined({count, taps}, Shape(x.rank() - along - 1, 1));
    const Term factors = site.constant(Tensor::fromReals(x.dtype(), table, weights));
    // These two leave taps that are no part of the filter. An infinity there would still turn their zero into NaN.
    if (method.antialias || method.excludeOutside) y = call("where", {factors, y, y.scalar(0)});
    y = reduce("sum", y * factors, {along + 1}, false);
  }
  if (!method.crops()) return y;
  const Term keep = site.constant(Tensor::fromIntegers(DType::Bool, {count}, inside)).along(along, y.rank());
  return call("where", {keep, y, y.scalar(method.extrapolation)});
}

/// Whether the scale may be taken to be exactly the ratio of the two extents.
bool scalesByExtents(const Site& site, const Method& method, const Axis& axis) {
  if (axis.isOpen()) {
    return axis.hasOpenScale || axis.denominator != 1 ? method.filters() : axis.scale() == std::floor(axis.scale());
  }
  const auto in = static_cast<double>(axis.in.value());
  const auto out = static_cast<double>(axis.out.value());
  if (method.filters()) return axis.width() == out;
  for (int64_t i = 0, count = site.tableSize(out); i < count; ++i) {
    if (clampedTo(axis, nearestPick(method, axis, i)) != clampedTo(axis, exactPick(method, axis, i, out, in))) {
      return false;
    }
  }
  return true;
}

/// Whether `image.resize2d` or its like, which take their scales from the two shapes, mean the same. Tables serve fixed
/// axes as well, so those use it only for the plainest cases.
bool fitsRelay(const Site& site, const Method& method, const std::vector<Axis>& axes) {
  if (axes.size() < 3 || axes.size() > 5 || !isUnchanged(axes[0]) || !isUnchanged(axes[1])) return false;
  if (method.antialias || method.crops() || method.coordinates == "half_pixel_symmetric") return false;
  const std::span spatial = std::span(axes).subspan(2);
  const auto isPlain = [&](const Axis& axis) { return axes.size() == 4 && method.mode != "cubic" && axis.out > 1; };
  return (std::ranges::any_of(spatial, &Axis::isOpen) || std::ranges::all_of(spatial, isPlain)) &&
         std::ranges::all_of(spatial, [&](const Axis& axis) { return scalesByExtents(site, method, axis); });
}

Term resizeByRelay(const Site& site, const Term& x, const Method& method, const std::vector<Axis>& axes) {
  Extents size;
  for (const Axis& axis : std::span(axes).subspan(2)) size.push_back(axis.out);
  Attrs attrs{{"size", size}, {"coordinate_transformation_mode", method.coordinates}};
  if (!method.filters()) attrs.set("method", "nearest_neighbor").set("rounding_method", method.rounding);
  if (method.mode == "cubic") {
    attrs.set("method", "cubic").set("cubic_alpha", method.cubicCoefficient);
    attrs.set("cubic_exclude", method.excludeOutside ? 1 : 0);
  }
  return call(spatialOp(site, "image.resize", x), {x}, attrs);
}

/// `nearestPick` as nodes, for an open axis and the coordinates that PyTorch exports.
Term pickAtRunTime(const Site& site, const Term& x, int along, const Method& method, const Axis& axis) {
  const Term index = positions(site, axis.out);
  const Term at = index.cast(DType::F32);
  const Term in = number(site.builder(), axis.in);
  const Term out = number(site.builder(), axis.out);
  const Term scale = method.bySizes ? out.cast(DType::F32) / in.cast(DType::F32) : at.scalar(axis.scale());
  Term source = (at / scale).cast(DType::I64);
  if (method.bySizes) {
    const Term multiplied = (at * (in.cast(DType::F32) / out.cast(DType::F32))).cast(DType::I64);
    source = where(call("equal", {source, multiplied}), source, index * in / out);
  }
  return call("take", {x, source}, {{"axis", along}});
}

Term resize(const Site& site, const Term& input, const Method& method, const std::vector<Axis>& axes) {
  // In these modes ONNX Runtime and PyTorch both copy an input that keeps its shape, even if a scale is not quite 1.
  const bool copiesByShape = method.mode != "cubic" && !method.antialias && !method.crops();
  const auto staysAsItIs = [&](const Axis& axis) { return copiesByShape ? axis.out == axis.in : isUnchanged(axis); };
  if (std::ranges::all_of(axes, staysAsItIs)) return input;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].in == 0 && axes[i].out.min() > 0) throw site.error("axis {} of {} has no elements", i, input.type());
  }
  const bool filters = method.filters();
  Term x = filters && input.dtype() != DType::F64 ? input.cast(DType::F32) : input;
  if (fitsRelay(site, method, axes)) {
    x = resizeByRelay(site, x, method, axes);
  } else {
    const bool truncates =
        !filters && method.coordinates == "asymmetric" && method.rounding == "floor" && !method.shrinksByCeil;
    for (int i = 0; i < x.rank(); ++i) {
      if (isUnchanged(axes[i])) continue;
      x = (truncates && axes[i].isOpen() ? pickAtRunTime : resample)(site, x, i, method, axes[i]);
    }
  }
  if (!filters || isFloat(input.dtype())) return x.cast(input.dtype());
  return call("round", {x}, {{"rounding", "TOEVEN"}}).cast(input.dtype());
}

std::vector<double> realsOf(Site& site, size_t input) {
  if (!site.has(input) || site[input].size() == 0) return {};
  const Tensor data = site.valueOf(input);
  std::vector<double> reals(site.tableSize(data.size()));
  for (int64_t i = 0; i < std::ssize(reals); ++i) reals[i] = data.real(i);
  return reals;
}

std::vector<Axis> unchangedAxes(const Term& x) {
  std::vector<Axis> axes;
  for (const Extent& extent : x.extents()) axes.push_back({.in = extent, .out = extent});
  return axes;
}

/// Throws `OpenExtent` for a scale that float32 would not apply exactly.
Extent scaledExtent(const Extent& extent, double scale) {
  const te::Expr width = te::cast(DType::F32, extent) * scale;
  const std::optional<Extent> formula = formulaOf(te::cast(DType::I64, width));
  return formula ? *formula : throw OpenExtent(extent);
}

/// The whole number by which `scale` divides an open extent without a remainder, if there is one. A float32 that is
/// a little under the fraction could lose the last element.
std::optional<int64_t> exactDivisor(const Extent& extent, double scale) {
  const double divisor = std::round(1 / scale);
  if (!extent.isOpen() || divisor < 2 || divisor > Extent::kLargest) return std::nullopt;
  const bool isInverse = static_cast<float>(1 / divisor) == scale && scale * divisor >= 1;
  const auto whole = static_cast<int64_t>(divisor);
  return isInverse && floorMod(extent, whole) == 0 ? std::optional(whole) : std::nullopt;
}

void setScales(const Site& site, std::vector<Axis>& axes, const Shape& resized, const std::vector<double>& scales) {
  if (scales.size() != resized.size())
    throw site.error("there are {} scales for {} axes", scales.size(), resized.size());
  for (size_t i = 0; i < scales.size(); ++i) {
    if (!(scales[i] > 0)) throw site.error("a scale must be positive, but is {}", scales[i]);
    Axis& axis = axes[resized[i]];
    if (const std::optional<int64_t> divisor = exactDivisor(axis.in, scales[i])) {
      axis.denominator = static_cast<double>(*divisor);
      axis.out = floorDiv(axis.in, *divisor);
      continue;
    }
    axis.numerator = scales[i];
    // In float32, as the runtimes do: 5 elements at a scale of 1.4f are 7, though 1.4f is a little under 1.4.
    axis.out =
        axis.in.isOpen() ? scaledExtent(axis.in, scales[i]) : site.extent(std::floor(static_cast<float>(axis.width())));
  }
}

void setSizes(Site& site, std::vector<Axis>& axes, const Shape& resized, const Extents& sizes) {
  if (sizes.size() != resized.size()) throw site.error("there are {} sizes for {} axes", sizes.size(), resized.size());
  std::vector<Axis> stretched;
  for (size_t i = 0; i < sizes.size(); ++i) {
    Axis& axis = axes[resized[i]];
    axis.out = sizes[i].isOpen() ? sizes[i] : site.extent(static_cast<double>(sizes[i].value()));
    if (axis.out != axis.in && axis.isOpen()) {
      const int64_t times = axis.out.typical() / std::max<int64_t>(axis.in.typical(), 1);
      axis.hasOpenScale = times < 1 || axis.out != axis.in * times;
      if (!axis.hasOpenScale) axis.numerator = static_cast<double>(times);
    } else if (axis.out != axis.in) {
      axis.numerator = static_cast<double>(axis.out.value());
      axis.denominator = static_cast<double>(axis.in.value());
    }
    stretched.push_back(axis);
  }
  const std::string policy = site.choice("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"});
  if (policy == "stretch") return;
  for (const Axis& axis : stretched) {
    if (axis.isOpen()) throw OpenExtent(axis.in + axis.out);
  }
  const auto [least, most] = std::ranges::minmax(stretched, {}, &Axis::scale);
  for (const int64_t i : resized) {
    axes[i].numerator = (policy == "not_larger" ? least : most).numerator;
    axes[i].denominator = (policy == "not_larger" ? least : most).denominator;
    axes[i].out = site.extent(std::round(axes[i].width()));
  }
}

/// Upsample, and Resize in opset 10.
Term convertUpsample(Site& site) {
  const Term x = site[0];
  std::vector<Axis> axes = unchangedAxes(x);
  setScales(site, axes, iota(x.rank()), site.has("scales") ? site.reals("scales") : realsOf(site, 1));
  const Method method{.mode = site.choice("mode", {"nearest", "linear"}),
                      .shrinksByCeil = site.node().type == "Resize"};
  return resize(site, x, method, axes);
}

Term convertResize(Site& site) {
  if (site.opset() < 11) return convertUpsample(site);
  const Term x = site[0];
  const std::vector<double> scales = realsOf(site, 2);
  const Extents sizes = IntegerList(site, 3, {}, Dependence::Given).sizes();
  const Method method{
      .mode = site.choice("mode", {"nearest", "linear", "cubic"}),
      .coordinates = site.choice("coordinate_transformation_mode",
                                 {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                  "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize"}),
      .rounding = site.choice("nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}),
      .cubicCoefficient = site.real("cubic_coeff_a", -0.75),
      .excludeOutside = site.flag("exclude_outside"),
      .antialias = site.flag("antialias"),
      .extrapolation = site.real("extrapolation_value", 0),
      .bySizes = !sizes.empty()};
  const Shape resized = site.distinctAxes(site.integers("axes", iota(x.rank())), x.rank());
  std::vector<Axis> axes = unchangedAxes(x);
  if (scales.empty() == sizes.empty()) throw site.error("exactly one of the scales and the sizes must be given");
  site.ignore({"keep_aspect_ratio_policy"});
  if (sizes.empty()) {
    setScales(site, axes, resized, scales);
  } else {
    setSizes(site, axes, resized, sizes);
  }
  for (const Axis& axis : axes) {
    if (method.coordinates != "align_corners" || site.opset() >= 19 || axis.scale() == std::floor(axis.scale()))
      continue;
    if (static_cast<float>(axis.width()) == static_cast<float>(axis.out.value()) || axis.out < 2) continue;
    throw site
        .error(
            "{} elements scale to {:.6g}, and for this opset ONNX's text and its tests disagree on where align_corners "
            "puts the last one",
            axis.in, axis.width())
        .hint("export with opset 19 or later, or give the size in place of the scale");
  }
  if (site.optional(1) && method.crops()) {
    const std::vector<double> region = realsOf(site, 1);
    if (region.size() != 2 * resized.size())
      throw site.error("roi {} does not fit {} axes", site[1].type(), resized.size());
    for (size_t i = 0; i < resized.size(); ++i) {
      axes[resized[i]].cropStart = region[i];
      axes[resized[i]].cropEnd = region[i + resized.size()];
    }
  }
  return resize(site, x, method, axes);
}

}  // namespace

void addResize(Converters& table) {
  table["Resize"] = convertResize;
  table["Upsample"] = convertUpsample;
}

}  // namespace irc::onnx
