#include <algorithm>
#include <functional>
#include <optional>
#include <vector>

#include "Activations.h"
#include "CheckedIndices.h"
#include "Site.h"
#include "Sizes.h"

namespace irc::onnx {
namespace {

/// Keeps the arithmetic on windows far from overflow.
constexpr int64_t kMaxWindowAttribute = int64_t{1} << 30;

/// The geometry of a convolution or a pool, with one entry per spatial axis.
struct Window {
  Extents input;
  Shape kernel;
  Shape strides;
  Shape dilations;
  /// All the leading sides, then all the trailing ones.
  Extents pads;
  std::string autoPad;

  size_t rank() const { return kernel.size(); }
  int64_t span(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  bool keepsSize() const { return autoPad.starts_with("SAME"); }

  /// Shares `total` between the two sides of an axis.
  void setPadding(size_t axis, const Extent& total, bool oddOneLast) {
    const Extent half = floorDiv(total, 2);
    pads[axis] = oddOneLast ? half : total - half;
    pads[axis + rank()] = total - pads[axis];
  }
};

Shape perAxis(Site& site, std::string_view name, const Shape& fallback, int64_t least) {
  Shape values = site.integers(name, fallback);
  if (values.empty()) return fallback;
  const auto outOfRange = [&](int64_t value) { return value < least || value > kMaxWindowAttribute; };
  if (values.size() != fallback.size() || std::ranges::any_of(values, outOfRange)) {
    throw site.error("{} must be {} numbers from {} to {}, but is {}", name, fallback.size(), least,
                     kMaxWindowAttribute, shapeText(values));
  }
  return values;
}

/// `w` is absent for a pool.
Window declaredWindow(Site& site, const Term& x, const Term& w) {
  if (w && w.rank() != x.rank()) throw site.error("the data {} and the weight {} differ in rank", x.type(), w.type());
  const size_t rank = x.rank() - 2;
  Window window{.input = x.extents(2, x.rank()),
                .kernel = perAxis(site, "kernel_shape", w ? w.dims(2, w.rank()) : Shape(rank, 0), 1),
                .strides = perAxis(site, "strides", Shape(rank, 1), 1),
                .dilations = perAxis(site, "dilations", Shape(rank, 1), 1),
                .pads = perAxis(site, "pads", Shape(2 * rank, 0), 0),
                .autoPad = site.choice("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""})};
  const auto isTooLong = [](const Extent& extent) { return extent.min() > kMaxWindowAttribute; };
  if (std::ranges::any_of(chained(window.input, window.kernel), isTooLong)) {
    throw site.error("a spatial extent of {} or of the window {} is past the limit of {}", x.type(),
                     shapeText(window.kernel), kMaxWindowAttribute);
  }
  if (w && window.kernel != w.dims(2, w.rank())) {
    throw site.error("kernel_shape is {}, but the weight is {}", shapeText(window.kernel), w.type());
  }
  if (window.autoPad == "VALID") window.pads.assign(2 * rank, 0);
  return window;
}

Window slidingWindow(Site& site, const Term& x, const Term& w) {
  Window window = declaredWindow(site, x, w);
  for (size_t i = 0; window.keepsSize() && i < window.rank(); ++i) {
    const Extent lastStart = floorDiv(window.input[i] - 1, window.strides[i]) * window.strides[i];
    window.setPadding(i, maximum(lastStart + window.span(i) - window.input[i], 0), window.autoPad == "SAME_UPPER");
  }
  return window;
}

/// The convolution `op` of the first two inputs, plus the third.
Term convolveWithBias(Site& site, std::string_view op, const Attrs& attrs) {
  if (!site.has(2)) return call(op, {site[0], site[1]}, attrs);
  return call("nn.bias_add", {unroundedProduct(op, site[0], site[1], attrs), widened(site[2])}).cast(site[0].dtype());
}

Term convertConv(Site& site) {
  const std::string op = spatialOp(site, "nn.conv", site[0]);
  return convolveWithBias(site, op, convolutionAttrs(site, site[0], site[1]));
}

Term convertConvTranspose(Site& site) {
  const Term x = site[0];
  const std::string op = spatialOp(site, "nn.conv", x) + "_transpose";
  Window window = declaredWindow(site, x, site[1]);
  const size_t rank = window.rank();
  Extents outputPadding = perAxis(site, "output_padding", Shape(rank, 0), 0);
  // Some exporters put the batch and the channels in front.
  Shape wanted = site.integers("output_shape", Shape());
  if (wanted.size() == rank + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty() && (wanted.size() != rank || std::ranges::min(wanted) < 0)) {
    throw site.error("output_shape {} does not fit {}", shapeText(wanted), x.type());
  }
  for (size_t i = 0; (!wanted.empty() || window.keepsSize()) && i < rank; ++i) {
    const Extent whole = window.strides[i] * (window.input[i] - 1) + outputPadding[i] + window.span(i);
    const Extent excess = whole - (wanted.empty() ? window.input[i] * window.strides[i] : wanted[i]);
    window.setPadding(i, maximum(excess, 0), window.autoPad == "SAME_UPPER");
    outputPadding[i] += maximum(-excess, 0);
  }
  const Attrs attrs{{"kernel_size", window.kernel},    {"strides", window.strides},
                    {"output_padding", outputPadding}, {"padding", window.pads},
                    {"dilation", window.dilations},    {"groups", site.integer("group", 1)}};
  return convolveWithBias(site, op, attrs);
}

/// What a last window finds where it reaches past the padding.
enum class Overhang : uint8_t { Nothing, MorePadding };

Term pool(Site& site, std::string_view stem, const Term& x, Attrs attrs, Overhang overhang = Overhang::Nothing) {
  const std::string op = spatialOp(site, stem, x);
  site.attribute("kernel_shape");
  Window window = slidingWindow(site, x, Term());
  const bool roundsUp = site.flag("ceil_mode") && !window.keepsSize();
  // Unlike Relay, ONNX drops a last window that would start past the input.
  std::vector<std::optional<Extent>> sizes(window.rank());
  bool overhangs = false;
  for (size_t i = 0; i < window.rank(); ++i) {
    const int64_t stride = window.strides[i];
    Extent& after = window.pads[i + window.rank()];
    const Extent room = window.input[i] + window.pads[i] + after - window.span(i);
    const Extent inside = maximum(floorDiv(room, stride) + 1, 0);
    const Extent starts = ceilDiv(window.input[i] + window.pads[i], stride);
    const Extent size = roundsUp ? maximum(inside, minimum(ceilDiv(room, stride) + 1, starts)) : inside;
    if (overhang == Overhang::MorePadding) {
      if (size != inside) after += maximum((size - 1) * stride - room, 0);
      continue;
    }
    overhangs = overhangs || size != inside;
    if (!room.isOpen() || (roundsUp && after + stride > window.span(i))) sizes[i] = size;
  }
  if (const Attr* countsPadding = attrs.find("count_include_pad");
      countsPadding != nullptr && countsPadding->flag() && overhangs && window.dilations != Shape(window.rank(), 1)) {
    throw site.error(
        "ceil_mode with dilations and count_include_pad is not supported: ONNX's reference and ONNX Runtime disagree "
        "on it");
  }
  attrs.set("pool_size", window.kernel).set("strides", window.strides).set("dilation", window.dilations);
  Term y = call(op, {x}, attrs.set("padding", window.pads).set("ceil_mode", overhangs));
  for (int i = 0; i < std::ssize(sizes); ++i) y = sizes[i] ? y.slice(i + 2, 0, *sizes[i]) : y;
  return y;
}

Outputs convertMaxPool(Site& site) {
  const Term x = site[0];
  const bool columnMajor = site.flag("storage_order");
  const Term maxima = pool(site, "nn.max_pool", x, {});
  if (site.outputCount() < 2) return maxima;
  const Window window = slidingWindow(site, x, Term());
  const Attrs attrs{{"pool_size", window.kernel},
                    {"strides", window.strides},
                    {"dilation", window.dilations},
                    {"padding", window.pads}};
  Term positions = call("nn.max_pool_positions", {x, maxima}, attrs);
  if (!columnMajor) return Terms{maxima, positions};

  // Only the spatial axes change their order.
  const auto count = [&](int first, int last) { return number(site.builder(), x.extents(first, last).product()); };
  Term reordered = positions - call("mod", {positions, count(2, x.rank())});
  for (int axis = 2; axis < x.rank(); ++axis) {
    const Term coordinate = call("mod", {positions / count(axis + 1, x.rank()), count(axis, axis + 1)});
    reordered = reordered + coordinate * count(2, axis);
  }
  return Terms{maxima, reordered};
}

/// The `p`-norms of the windows of `x`, given what sums each window.
Term lpPool(Site& site, const std::function<Term(const Term&)>& sums) {
  const Term x = site.withRank(0, 2);
  const double p = site.real("p", 2);
  if (!(p > 0)) throw site.error("p must be positive, but is {}", p);
  if (p == 1) return sums(x.call("abs"));
  if (p == 2) return sums(x * x).call("sqrt");
  return call("power", {sums(call("power", {x.call("abs"), x.scalar(p)})), x.scalar(1 / p)});
}

Term convertLpPool(Site& site) {
  return lpPool(site, [&](const Term& x) {
    const Term means = pool(site, "nn.avg_pool", x, {{"count_include_pad", true}}, Overhang::MorePadding);
    return means * number(site.builder(), Extents(site.integers("kernel_shape")).product()).cast(x.dtype());
  });
}

/// Whether `positions` come from a max pool over a tensor of `shape`.
bool pointInto(const Term& positions, const Extents& shape) {
  const irc::Node& node = positions.builder()[positions.value()];
  return node.is("nn.max_pool_positions") && !differ(positions.builder().type(node.operands[0]).extents(), shape);
}

Term convertMaxUnpool(Site& site) {
  const Term x = site.withRank(0, 3);
  site.attribute("kernel_shape");
  const Window window = declaredWindow(site, x, Term());
  Extents shape = x.extents(0, 2);
  for (size_t i = 0; i < window.rank(); ++i) {
    shape.push_back((window.input[i] - 1) * window.strides[i] + window.span(i) - window.pads[i] -
                    window.pads[i + window.rank()]);
  }
  const Extents given = site.has(2) ? IntegerList(site, 2, {}, Dependence::Given).sizes() : shape;
  if (pointInto(site[1], given)) shape = given;
  if (differ(given, shape)) {
    throw site
        .error(
            "the indices may point into {} or into the output_shape {}, and ONNX's tests and ONNX Runtime "
            "disagree on which",
            shape.str(), given.str())
        .hint("take the indices straight from a MaxPool, or leave out the output_shape and pad the result");
  }
  const Term places = checkedIndices(site, site[1], {shape.product()}, Negative::IsError).reshape({x.count()});
  return call("scatter_elements", {full(x.scalar(0), {shape.product()}), places, x.reshape({x.count()})})
      .reshape(given);
}

Term convertCol2Im(Site& site) {
  const Shape kernel = site.integersOf(2);
  const Attrs attrs{{"image_size", IntegerList(site, 1, {}, Dependence::Given).sizes()},
                    {"kernel_size", kernel},
                    {"strides", perAxis(site, "strides", Shape(kernel.size(), 1), 1)},
                    {"padding", perAxis(site, "pads", Shape(2 * kernel.size(), 0), 0)},
                    {"dilation", perAxis(site, "dilations", Shape(kernel.size(), 1), 1)}};
  return call("nn.col2im", {site[0]}, attrs);
}

/// The patches are the channels of a convolution whose window is one pixel.
Term convertDeformConv(Site& site) {
  const Term x = site[0], w = site[1];
  if (x.rank() != 4) throw site.error("the data must have 2 spatial axes, but is {}", x.type());
  const Window window = declaredWindow(site, x, w);
  Terms operands{x, site[2]};
  if (site.has(4)) operands.push_back(site[4]);
  const Attrs attrs{{"kernel_size", window.kernel},
                    {"strides", window.strides},
                    {"padding", window.pads},
                    {"dilation", window.dilations},
                    {"deformable_groups", site.integer("offset_group", 1)}};
  const Term patches = call("nn.deformed_patches", operands, attrs);
  const Term y =
      call("nn.conv2d",
           {patches.reshape({x.extent(0), patches.extents(1, 4).product(), patches.extent(4), patches.extent(5)}),
            w.reshape({w.extent(0), w.extents(1, 4).product(), 1, 1})},
           {{"groups", site.integer("group", 1)}});
  return site.has(3) ? call("nn.bias_add", {y, site[3]}) : y;
}

Term convertFusedConv(Site& site) {
  Term y = site.has(3) ? convertConv(site) + site[3] : convertConv(site);
  if (!site.has("activation")) return y;
  const std::vector<double> given =
      site.has("activation_params") ? site.reals("activation_params") : std::vector<double>();
  ActivationParameters parameters;
  if (!given.empty()) parameters.alphas = {given[0]};
  if (given.size() > 1) parameters.betas = {given[1]};
  return activationCalled(site, site.text("activation"), parameters)(y);
}

Term globalPool(Site& site, std::string_view planeOp, std::string_view reduction) {
  const Term x = site.withRank(0, 2);
  if (x.rank() == 4) return call(planeOp, {x});
  const Shape axes = iota(x.rank());
  return reduce(reduction, x, {axes.begin() + 2, axes.end()}, true);
}

}  // namespace

std::string spatialOp(const Site& site, std::string_view stem, const Term& x) {
  if (x.rank() < 3 || x.rank() > 5) throw site.error("the data must have 1 to 3 spatial axes, but is {}", x.type());
  return fmt::format("{}{}d", stem, x.rank() - 2);
}

Attrs convolutionAttrs(Site& site, const Term& x, const Term& w) {
  const Window window = slidingWindow(site, x, w);
  return {{"strides", window.strides},          {"padding", window.pads}, {"dilation", window.dilations},
          {"groups", site.integer("group", 1)}, {"channels", w.dim(0)},   {"kernel_size", window.kernel}};
}

Term averagePool(Site& site, const Term& x) {
  return pool(site, "nn.avg_pool", x, {{"count_include_pad", site.flag("count_include_pad")}});
}

void addWindows(Converters& table) {
  table["AveragePool"] = [](Site& site) { return averagePool(site, site[0]); };
  table["Col2Im"] = convertCol2Im;
  table["Conv"] = convertConv;
  table["ConvTranspose"] = convertConvTranspose;
  table["DeformConv"] = roundedOnce(convertDeformConv);
  table["GlobalAveragePool"] = [](Site& site) { return globalPool(site, "nn.global_avg_pool2d", "mean"); };
  table["GlobalMaxPool"] = [](Site& site) { return globalPool(site, "nn.global_max_pool2d", "max"); };
  table["GlobalLpPool"] = roundedOnce([](Site& site) {
    return lpPool(site, [](const Term& x) {
      const Shape axes = iota(x.rank());
      return reduce("sum", x, {axes.begin() + 2, axes.end()}, true);
    });
  });
  table["LpPool"] = roundedOnce(convertLpPool);
  table["MaxPool"] = convertMaxPool;
  table["MaxUnpool"] = convertMaxUnpool;
  table["com.microsoft::FusedConv"] = roundedOnce(convertFusedConv);
}

}  // namespace irc::onnx
