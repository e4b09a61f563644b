// The operators of QONNX, which Brevitas, FINN and QKeras write.

#include <algorithm>
#include <cctype>
#include <cmath>

#include "Site.h"

namespace irc::onnx {
namespace {

/// QKeras's converter has also written the last.
constexpr std::string_view kDomains[] = {"qonnx.custom_op.general", "onnx.brevitas", "finn.custom_op.general", "qonnx"};

/// Files hold scales and zero points in any dtype, and a single one in any rank.
Term parameterAt(Site& site, size_t input) {
  const Term given = site[input];
  const bool isScalar = given.count() == 1 && given.rank() <= site[0].rank();
  return site.folded((isScalar ? given.reshape({}) : given).cast(DType::F32));
}

int64_t bitWidthAt(Site& site, size_t input) {
  const Tensor widths = site.valueOf(input);
  const double width = widths.size() > 0 ? widths.real(0) : 0;
  bool isValid = width >= 1 && width <= 64 && width == std::trunc(width);
  for (int64_t i = 1; i < widths.size(); ++i) isValid = isValid && widths.real(i) == width;
  if (isValid) return static_cast<int64_t>(width);
  throw site.error("input {} ('{}') is a bit width, so it must be one whole number from 1 to 64", input,
                   site.node().inputs[input]);
}

std::string roundingMode(Site& site, const char* fallback) {
  std::string mode = site.text("rounding_mode", fallback);
  std::ranges::transform(mode, mode.begin(), [](unsigned char c) { return static_cast<char>(std::toupper(c)); });
  return mode == "HALF_EVEN" ? "ROUND" : mode == "ROUND_TO_ZERO" ? "DOWN" : mode;
}

/// Calls `op` in float32 on the first input and the `parameters`.
Term quantizer(Site& site, std::string_view op, std::initializer_list<size_t> parameters, const Attrs& attrs) {
  Terms operands{site[0].cast(DType::F32)};
  for (const size_t input : parameters) operands.push_back(parameterAt(site, input));
  return call(op, operands, attrs).cast(isFloat(site[0].dtype()) ? site[0].dtype() : DType::F32);
}

Attrs levelAttrs(Site& site, size_t bitWidth, bool narrowByDefault, const char* defaultRounding) {
  return {{"bit_width", bitWidthAt(site, bitWidth)},
          {"signed", site.flag("signed", true)},
          {"narrow", site.flag("narrow", narrowByDefault)},
          {"rounding_mode", roundingMode(site, defaultRounding)}};
}

Term convertQuant(Site& site) { return quantizer(site, "qonnx.quant", {1, 2}, levelAttrs(site, 3, true, "ROUND")); }

Term convertFloatQuant(Site& site) {
  site.ignore({"has_subnormal"});  // As QONNX's reference does.
  const bool hasInf = site.flag("has_inf");
  const bool hasNan = site.flag("has_nan");
  const bool saturates = site.flag("saturation", true);
  if (!saturates && !hasInf && !hasNan) throw site.error("without saturation it needs has_inf or has_nan");
  return quantizer(site, "qonnx.float_quant", {1, 2, 3, 4, 5},
                   {{"rounding_mode", roundingMode(site, "ROUND")},
                    {"overflow", saturates ? "SATURATE"
                                 : hasInf  ? "INF"
                                           : "NAN"}});
}

/// Files do not all say which version they have, but the second has one more input.
Term convertTrunc(Site& site) {
  if (site.has(5)) {
    site.optional(3);  // The input's bit width has no effect.
    return quantizer(site, "qonnx.trunc", {1, 2, 4}, levelAttrs(site, 5, false, "FLOOR"));
  }
  return quantizer(site, "qonnx.trunc", {1, 2},
                   {{"input_bit_width", bitWidthAt(site, 3)},
                    {"bit_width", bitWidthAt(site, 4)},
                    {"rounding_mode", roundingMode(site, "FLOOR")}});
}

/// Without a layout, three axes are NWC. Old files say NCHW or NHWC whatever their rank.
int channelAxis(Site& site, int rank) {
  const std::string layout = site.text("data_layout", "");
  const size_t position = (layout.empty() && rank == 3 ? "NWC" : layout).find('C');
  return std::min(position == std::string::npos ? 1 : static_cast<int>(position), std::max(rank - 1, 0));
}

Term convertMultiThreshold(Site& site) {
  site.ignore({"out_dtype"});
  const Term x = site[0];
  const DType dtype = widestFloat({x, site.withRank(1, 2)});
  const Terms operands{x.cast(dtype), site[1].cast(dtype), site.scalar(dtype, site.real("out_scale", 1))};
  const Attrs attrs{{"axis", channelAxis(site, x.rank())}, {"inclusive", true}, {"bias", site.real("out_bias", 0)}};
  return call("ltq", operands, attrs).cast(isFloat(x.dtype()) ? x.dtype() : DType::F32);
}

/// The sum of each window of whole numbers, shifted right until the largest possible one has `obits` bits.
Term convertQuantAvgPool2d(Site& site) {
  site.ignore({"signed"});
  const int64_t side = site.integer("kernel");
  const int64_t stride = site.integer("stride");
  const Term average = call("nn.avg_pool2d", {site[0]},
                            {{"pool_size", Shape{side, side}},
                             {"strides", Shape{stride, stride}},
                             {"layout", site.choice("data_layout", {"NCHW", "NHWC"})}});
  const double cells = std::pow(static_cast<double>(side), 2);
  const double sumBits = std::floor(std::log2((std::exp2(site.real("ibits")) - 1) * cells)) + 1;
  const Term sums = call("round", {average * cells}, {{"rounding", "TOEVEN"}});
  return call("floor", {sums * std::exp2(-std::max(sumBits - site.real("obits"), 0.0))});
}

/// Counts the places where two vectors of zeros and ones agree.
Term convertXnorPopcountMatMul(Site& site) {
  const Term x = site.withRank(0, 1);
  const Term depth = number(site.builder(), x.extent(-1)).cast(x.dtype());
  return (matmul(x * 2 - 1, site[1] * 2 - 1) + depth) * 0.5;
}

}  // namespace

void addQonnx(Converters& table) {
  for (const std::string_view domain : kDomains) {
    const auto add = [&](std::string_view type, Converter convert) {
      table[fmt::format("{}::{}", domain, type)] = std::move(convert);
    };
    add("BipolarQuant", [](Site& site) { return quantizer(site, "qonnx.bipolar_quant", {1}, {}); });
    add("DebugMarker", [](Site& site) {
      site.ignore({"export_debug_name"});
      return site[0];
    });
    add("FloatQuant", convertFloatQuant);
    add("IntQuant", convertQuant);
    add("MultiThreshold", convertMultiThreshold);
    add("Quant", convertQuant);
    add("QuantAvgPool2d", convertQuantAvgPool2d);
    add("Trunc", convertTrunc);
    add("XnorPopcountMatMul", convertXnorPopcountMatMul);
  }
}

}  // namespace irc::onnx
