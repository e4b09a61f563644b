#include <algorithm>

#include "Contraction.h"
#include "Families.h"
#include "Layout.h"
#include "Window.h"

namespace irc::ops {
namespace {

/// A call of a convolution, checked. Its logical shapes are (N, C, spatial...) and (O, I, spatial...).
struct Convolution {
  Convolution(const Call& c, int spatialAxes, bool transposed)
      : letters(spatialLetters(spatialAxes)),
        dataLayout(Layout::of(c, "data_layout", "NC" + letters)),
        weightLayout(Layout::of(c, "kernel_layout", "OI" + letters)),
        outLayout(Layout::of(c, "out_layout", "NC" + letters, "data_layout")),
        data(dataLayout.logicalShape(c, 0)),
        weight(weightLayout.logicalShape(c, 1).values()),
        inputs(data[1].value()),
        groups(integerIn(c, "groups", 1)),
        windows(windowsOf(c, slice(weight, 2))) {
    if (inputs % groups != 0) throw c.error("groups={} does not divide the {} input channels", groups, inputs);
    multiplierForm = !transposed && groups > 1 && groups == inputs && groups == weight[0] && weight[1] != 1;
    channels = multiplierForm || transposed ? checkedProduct(c, groups, weight[transposed ? 0 : 1]).value() : weight[0];
    if (channels % groups != 0) throw c.error("groups={} does not divide the {} output channels", groups, channels);
    if (const int64_t wanted = transposed ? inputs : inputs / groups; !multiplierForm && weight[1] != wanted) {
      throw c
          .error("data {} has {} channels and groups={}, so axis I of weight {} in layout {} must be {}, not {}",
                 c.type(0).extents().str(), inputs, groups, c.type(1).extents().str(), c.attr("kernel_layout").text(),
                 wanted, weight[1])
          .hint(fmt::format("data is read as data_layout={}; name another if its channels are elsewhere",
                            c.attr("data_layout").str()));
    }
    checkDeclaredSizes(c);
  }

  void checkDeclaredSizes(const Call& c) const {
    if (const Attr& declared = c.attr("channels"); !declared.isNone() && declared.integer() != channels) {
      throw c.error("channels={}, but weight {} gives {}", declared.str(), c.type(1).extents().str(), channels);
    }
    if (!c.attr("kernel_size").isNone() && perAxis(c, "kernel_size", windows.size(), 1).values() != slice(weight, 2)) {
      throw c.error("kernel_size={}, but weight {} in layout {} has {}", c.attr("kernel_size").str(),
                    c.type(1).extents().str(), c.attr("kernel_layout").text(), shapeText(slice(weight, 2)));
    }
  }

  Type resultType(const Call& c, const Extents& spatial) const {
    return {contractionDType(c), outLayout.shape(c, joined({data[0], channels}, spatial))};
  }

  /// The input channel that is number `k` in the group of the output channel `out`.
  Expr inputChannel(const Expr& out, const Expr& k) const {
    if (groups == 1) return k;
    const Expr group = channels == groups ? out : te::floorDiv(out, channels / groups);
    return inputs == groups ? group : group * (inputs / groups) + k;
  }

  /// The number of the output channel `out` within its group.
  Expr placeInGroup(const Expr& out) const { return groups == 1 ? out : te::floorMod(out, channels / groups); }

  std::string letters;
  Layout dataLayout;
  Layout weightLayout;
  Layout outLayout;
  Extents data;
  Shape weight;
  /// The number of input channels.
  int64_t inputs;
  int64_t groups;
  std::vector<Window> windows;
  /// A depthwise weight of shape (channels, multiplier, ...), as TFLite's models have it.
  bool multiplierForm = false;
  int64_t channels = 0;
};

Expr computeConvolution(const Call& c, const Convolution& conv, const Exprs& i) {
  const Exprs out = conv.outLayout.logicalIndex(i);
  const Exprs cells = cellAxes(conv.windows);
  const Expr k = te::axis("c", conv.inputs / conv.groups);
  Exprs at{out[0], conv.inputChannel(out[1], k)};
  for (size_t d = 0; d < cells.size(); ++d) at.push_back(conv.windows[d].inputIndex(out[d + 2], cells[d]));
  const Expr x = te::padded(c.input(0), conv.dataLayout.index(at), te::integer(c.type(0).dtype(), 0));
  const Exprs filter = conv.multiplierForm ? Exprs{at[1], conv.placeInGroup(out[1])} : Exprs{out[1], k};
  const Expr w = c.input(1)(conv.weightLayout.index(joined(filter, cells)));
  return te::cast(c.result().dtype(), contract(c.result().dtype(), joined(cells, {k}), x, w));
}

Type inferTransposed(const Call& c, const Convolution& conv) {
  const Extents extra = perAxis(c, "output_padding", conv.windows.size(), 0);
  Extents spatial;
  for (const Window& window : conv.windows) {
    const size_t d = spatial.size();
    const Extent full = checkedProduct(c, window.stride, conv.data[d + 2]) - window.stride + window.span() + extra[d];
    c.require(Condition::atMost(window.before + window.after, full),
              "padding={} cuts more than the {} elements of spatial axis {}", c.attr("padding").str(), full, d);
    spatial.push_back(full - window.before - window.after);
  }
  return conv.resultType(c, spatial);
}

/// With a stride s, only every s-th cell of the window meets an input. Without dilation the sum runs over just those.
/// The taps go forwards through the input, as those of a convolution do, and so backwards through the weight.
Expr computeTransposed(const Call& c, const Convolution& conv, const Exprs& i) {
  const Exprs out = conv.outLayout.logicalIndex(i);
  Exprs taps = cellAxes(conv.windows);
  Exprs cells = taps;
  const Expr k = te::axis("c", conv.inputs / conv.groups);
  Exprs at{out[0], conv.inputChannel(out[1], k)};
  Expr meets = te::integer(DType::Bool, 1);
  for (size_t d = 0; d < taps.size(); ++d) {
    const Window& window = conv.windows[d];
    const Expr position = out[d + 2] + window.before;
    if (window.dilation == 1) {
      // Any stride describes a lone input, and this one leaves a single tap.
      const int64_t stride = conv.data[d + 2] == 1 ? std::max(window.stride, window.size) : window.stride;
      taps[d] = te::axis(taps[d].name(), (window.size + stride - 1) / stride);
      const Expr back = taps[d].extent() - 1 - taps[d];
      const Expr cell = te::floorMod(position, stride) + back * stride;
      at.push_back(te::floorDiv(position, stride) - back);
      meets = meets && cell < window.size;
      cells[d] = te::minimum(cell, window.size - 1);
    } else {
      cells[d] = window.size - 1 - taps[d];
      const Expr spread = position - cells[d] * window.dilation;
      at.push_back(te::floorDiv(spread, window.stride));
      meets = meets && te::eq(te::floorMod(spread, window.stride), 0);
    }
  }
  const DType dtype = c.result().dtype();
  const Expr x = te::padded(c.input(0), conv.dataLayout.index(at), te::integer(c.type(0).dtype(), 0));
  const Expr w = c.input(1)(conv.weightLayout.index(joined({conv.placeInGroup(out[1]), at[1]}, cells)));
  // The guard is around the product, so that an infinite weight stays out of the results that it has no part in.
  const Expr term = contractionTerm(dtype, x, w);
  return te::cast(dtype, te::sum(joined(taps, {k}), te::select(meets, term, te::integer(term.dtype(), 0))));
}

std::optional<Type> weightType(const Type& data, const Attrs& attrs, int spatialAxes, bool transposed) {
  const std::string letters = spatialLetters(spatialAxes);
  const auto layout = [&](const char* name, const std::string& order, const std::string& otherwise) {
    const Attr* text = attrs.find(name);
    return Layout::parse(text && text->is<std::string>() ? text->text() : otherwise + letters, order + letters);
  };
  const std::optional<Layout> dataLayout = layout("data_layout", "NC", "NC");
  const std::optional<Layout> weightLayout = layout("kernel_layout", "OI", transposed ? "IO" : "OI");
  const std::optional<Extents> logical = dataLayout ? dataLayout->logicalShape(data.extents()) : std::nullopt;
  const Ints channels = writtenIntegers(attrs, "channels");
  const int64_t groups = joined(writtenIntegers(attrs, "groups"), {1})[0];
  Ints kernel = writtenIntegers(attrs, "kernel_size");
  if (kernel.size() == 1) kernel.resize(spatialAxes, kernel[0]);
  if (!logical || !weightLayout || channels.size() != 1 || groups < 1 || kernel.size() != letters.size()) return {};
  const int64_t inputs = (*logical)[1].value();
  const Shape weight =
      joined(transposed ? Shape{channels[0] / groups, inputs} : Shape{channels[0], inputs / groups}, kernel);
  for (const int64_t extent : weight) {
    if (extent < 0 || extent > kMaxExtent) return {};
  }
  return Type(data.dtype(), weightLayout->paddedShape(weight));
}

std::vector<AttrDef> convolutionAttrs(int spatialAxes, bool transposed) {
  const std::string letters = spatialLetters(spatialAxes);
  const AttrDef strides{"strides", Kind::Ints, Ints(spatialAxes, 1)};
  const std::vector<AttrDef> declared{{"channels", Kind::Int, Attr()}, {"kernel_size", Kind::Ints, Attr()}};
  const std::vector<AttrDef> window{{"padding", Kind::Ints, Ints(spatialAxes == 3 ? 3 : 2, 0)},
                                    {"dilation", Kind::Ints, Ints(spatialAxes, 1)},
                                    {"groups", Kind::Int, 1}};
  const std::vector<AttrDef> layouts{{"data_layout", Kind::String, "NC" + letters},
                                     {"kernel_layout", Kind::String, (transposed ? "IO" : "OI") + letters},
                                     {"out_layout", Kind::String, ""},
                                     {"out_dtype", Kind::DType, ""}};
  if (!transposed) return joined(joined(joined({strides}, window), declared), layouts);
  const AttrDef extra{"output_padding", Kind::Ints, Ints(spatialAxes, 0)};
  return joined(joined(joined(declared, {strides, extra}), window), layouts);
}

OpDef convolution(int spatialAxes, bool transposed) {
  return {
      .name = fmt::format("nn.conv{}d{}", spatialAxes, transposed ? "_transpose" : ""),
      .summary = transposed
                     ? "The transpose of a convolution. Axis I of `weight` has all input channels, and axis O the "
                       "output channels of one group."
                     : "Cross-correlation with zero padding. Axis O of `weight` has all output channels, and axis "
                       "I the input channels of one group; a depthwise weight may also be (channels, multiplier).",
      .inputs = {"data", "weight"},
      .attrs = convolutionAttrs(spatialAxes, transposed),
      .infer =
          [=](const Call& c) {
            const Convolution conv(c, spatialAxes, transposed);
            if (transposed) return inferTransposed(c, conv);
            return conv.resultType(c, windowCounts(c, conv.windows, slice(conv.data, 2), false));
          },
      .compute =
          [=](const Call& c, const Exprs& i) {
            return (transposed ? computeTransposed : computeConvolution)(c, {c, spatialAxes, transposed}, i);
          },
      .operandType =
          [=](std::span<const Type> earlier, const Attrs& attrs) {
            return earlier.size() == 1 ? weightType(earlier[0], attrs, spatialAxes, transposed) : std::nullopt;
          },
  };
}

}  // namespace

WeightShapes convolutionWeightShapes(const Call& call, int spatialAxes, bool transposed) {
  const Convolution conv(call, spatialAxes, transposed);
  Shape perChannel = replaced(Shape(conv.weight.size(), 1), 0, conv.weight[0]);
  if (conv.multiplierForm) perChannel[1] = conv.weight[1];
  return {"OI" + conv.letters, conv.weight, perChannel};
}

void defineConvolutions(Registry& ops) {
  for (const int spatialAxes : {1, 2, 3}) {
    define(ops, convolution(spatialAxes, false));
    define(ops, convolution(spatialAxes, true));
  }
}

}  // namespace irc::ops
