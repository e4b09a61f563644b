// QONNX's quantizers, which take and give float32. The order of their float operations is that of QONNX's reference.

#include <cmath>

#include "Families.h"
#include "Quantization.h"
#include "Surrogates.h"

namespace irc::ops {
namespace {

constexpr DTypes kFloat32{[](DType t) { return t == DType::F32; }, "float32"};

Type inferBroadcast(const Call& c) {
  Extents shape;
  for (size_t operand = 0; operand < c.size(); ++operand)
    shape = broadcastShapes(c, shape, requireDType(c, operand, kFloat32).extents());
  return {DType::F32, shape};
}

Type inferRounding(const Call& c) {
  oneOf(c, "rounding_mode", {"ROUND", "CEIL", "FLOOR", "UP", "DOWN", "HALF_UP", "HALF_DOWN"});
  for (const char* name : {"bit_width", "input_bit_width"}) {
    if (c.attrs().find(name) != nullptr) integerIn(c, name, 1, 64);
  }
  return inferBroadcast(c);
}

Term straightThrough(const Term& value, const Term& x) {
  return surrogate(value, [&] { return x; });
}

Term roundedToEven(const Term& x) { return straightThrough(x.call("round", {{"rounding", "TOEVEN"}}), x); }

Term wholeNumber(const Call& c, const Term& x) {
  const std::string& mode = c.attr("rounding_mode").text();
  if (mode == "ROUND") return roundedToEven(x);
  if (mode == "CEIL") return x.call("ceil");
  if (mode == "FLOOR") return x.call("floor");
  if (mode == "DOWN") return x.call("trunc");
  const Term size = x.call("abs");
  const Term whole = mode == "HALF_UP" ? (size + 0.5).call("floor") : (mode == "UP" ? size : size - 0.5).call("ceil");
  return (x < 0).with("where", {whole.call("negative"), whole});
}

Term rounded(const Call& c, const Term& x) { return straightThrough(wholeNumber(c, x), x); }

/// `x` rounded and clamped to `bit_width`. Up to 16 bits it passes through integers, which a contraction can then read.
Term level(const Call& c, const Term& x) {
  const int bits = static_cast<int>(c.attr("bit_width").integer());
  const bool isSigned = c.attr("signed").flag();
  const double unused = c.attr("narrow").flag() ? 1 : 0;
  const double low = isSigned ? unused - std::ldexp(1, bits - 1) : 0;
  const double high = isSigned ? std::ldexp(1, bits - 1) - 1 : std::ldexp(1, bits) - 1 - unused;
  const auto smooth = [&] {
    const Term whole = rounded(c, x);
    return (whole < low).with("logical_or", {whole > high}).with("where", {x.scalar(0), whole});
  };
  if (bits > 16) {
    const Term whole = rounded(c, x);
    return surrogate((whole < high).with("where", {whole.with("maximum", {x.scalar(low)}), x.scalar(high)}), smooth);
  }
  const DType dtype = bits > 8 ? (isSigned ? DType::I16 : DType::U16) : (isSigned ? DType::I8 : DType::U8);
  const Term source = c.attr("rounding_mode") == "ROUND" ? x : rounded(c, x);
  const Term saturated = source.with("qnn.quantize", {x.scalar(1), x.builder().scalar(DType::I32, 0)},
                                     {{"out_dtype", dtype}, {"rounding", "TOEVEN"}});
  return surrogate(saturated.call("clip", {{"a_min", low}, {"a_max", high}}).cast(DType::I32).cast(DType::F32), smooth);
}

Term signOf(const Term& x) {
  const Term isPositive = x.with("greater_equal", {x.scalar(0)}).cast(DType::I32);
  return straightThrough((isPositive * 2 - 1).cast(DType::F32), x);
}

/// `data / scale + zero_point`.
Term inSteps(Builder& b, const Call& c) {
  const Term steps = Term(b, c[0]) / Term(b, c[1]);
  const Term zero(b, c[2]);
  return isConstantZero(zero) ? steps : steps + zero;
}

Value expandQuant(Builder& b, const Call& c) {
  const bool isBipolar = c.attr("bit_width").integer() == 1 && c.attr("signed").flag();
  const Term steps = inSteps(b, c);
  return ((isBipolar ? signOf(steps) : level(c, steps)) - Term(b, c[2])) * Term(b, c[1]);
}

Value expandTruncByBits(Builder& b, const Call& c) {
  const auto dropped = static_cast<int>(c.attr("input_bit_width").integer() - c.attr("bit_width").integer());
  return (rounded(c, roundedToEven(inSteps(b, c)) * std::ldexp(1, -dropped)) - Term(b, c[2])) * Term(b, c[1]);
}

constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;

/// Two to a whole `exponent`. It is built from its bits, since `power` may be inexact.
Term powerOfTwo(const Term& exponent) {
  const Term field = (exponent + kExponentBias).call("clip", {{"a_min", 0}, {"a_max", 255}}).cast(DType::I32);
  const Term bits = field.with("left_shift", {field.scalar(kMantissaBits)});
  return surrogate(bits.call("reinterpret", {{"dtype", DType::F32}}), [&] { return exponent.scalar(0); });
}

Value expandTruncToScale(Builder& b, const Call& c) {
  const Term outputScale(b, c[3]);
  const Term ratio = powerOfTwo(roundedToEven((outputScale / Term(b, c[1])).call("log2")));
  return (level(c, roundedToEven(inSteps(b, c)) / ratio) - Term(b, c[2]) / ratio) * outputScale;
}

Type inferFloatQuant(const Call& c) {
  oneOf(c, "overflow", {"SATURATE", "INF", "NAN"});
  return inferRounding(c);
}

Value expandFloatQuant(Builder& b, const Call& c) {
  const Term scale(b, c[1]);
  const Term mantissaBits(b, c[3]);
  const Term bias(b, c[4]);
  const Term x = Term(b, c[0]) / scale;
  const Term bits = x.call("abs").call("reinterpret", {{"dtype", DType::I32}});
  const Term exponent = bits.with("right_shift", {bits.scalar(kMantissaBits)}).cast(DType::F32) - kExponentBias;
  const Term step =
      powerOfTwo((exponent.with("maximum", {1 - bias}) - mantissaBits).with("maximum", {x.scalar(1 - kExponentBias)}));
  const Term value = rounded(c, x / step) * step;
  const Term topOfFormat = (2 - powerOfTwo(0 - mantissaBits)) * powerOfTwo(powerOfTwo({b, c[2]}) - 1 - bias);
  const Term top = topOfFormat.with("minimum", {c[5]});
  const Attr& overflow = c.attr("overflow");
  const Term beyond = overflow == "SATURATE" ? value.call("sign") * top : value * (overflow == "INF" ? INFINITY : NAN);
  return (value.call("abs") > top).with("where", {beyond, value}) * scale;
}

}  // namespace

void defineQonnx(Registry& ops) {
  const AttrDef bitWidth{"bit_width", Kind::Int};
  const AttrDef isSigned{"signed", Kind::Bool, true};
  const AttrDef narrow{"narrow", Kind::Bool, false};
  const AttrDef floor{"rounding_mode", Kind::String, "FLOOR"};
  define(ops, {.name = "qonnx.quant",
               .summary = "`(clamp(round(data / scale + zero_point)) - zero_point) * scale`, for the integers of "
                          "`bit_width`; `narrow` leaves out the one of the largest magnitude. NaN gives the highest. "
                          "One signed bit holds -1 and 1. The operands broadcast.",
               .inputs = {"data", "scale", "zero_point"},
               .attrs = {bitWidth, isSigned, narrow, {"rounding_mode", Kind::String, "ROUND"}},
               .infer = inferRounding,
               .expand = expandQuant});
  define(ops,
         {.name = "qonnx.float_quant",
          .summary = "`scale` times `data / scale` rounded to a float of the given format, with denormals. A magnitude "
                     "past the format or `max_value` becomes what `overflow` says. The operands broadcast.",
          .inputs = {"data", "scale", "exponent_bits", "mantissa_bits", "exponent_bias", "max_value"},
          .attrs = {{"rounding_mode", Kind::String, "ROUND"}, {"overflow", Kind::String, "SATURATE"}},
          .infer = inferFloatQuant,
          .expand = expandFloatQuant});
  define(ops, {.name = "qonnx.bipolar_quant",
               .summary = "`scale` where `data >= 0`, and `-scale` elsewhere.",
               .inputs = {"data", "scale"},
               .infer = inferBroadcast,
               .expand = [](Builder& b, const Call& c) -> Value { return signOf({b, c[0]}) * Term(b, c[1]); }});
  define(ops, {.name = "qonnx.trunc",
               .summary = "Takes the whole number nearest to `data / scale + zero_point` to steps of `output_scale`, "
                          "which is `scale` times a power of two, and rounds and clamps it as `qonnx.quant` does.",
               .inputs = {"data", "scale", "zero_point", "output_scale"},
               .attrs = {bitWidth, isSigned, narrow, floor},
               .infer = inferRounding,
               .expand = expandTruncToScale});
  define(ops, {.name = "qonnx.trunc",
               .summary = "QONNX's first version: drops the lowest `input_bit_width - bit_width` bits of that number, "
                          "and keeps `scale` and `zero_point`.",
               .inputs = {"data", "scale", "zero_point"},
               .attrs = {{"input_bit_width", Kind::Int}, bitWidth, floor},
               .infer = inferRounding,
               .expand = expandTruncByBits});
}

}  // namespace irc::ops
