#include "Quantization.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "Families.h"

namespace irc::ops {
namespace {

constexpr int kFractionBits = 31;
/// A product of two int32 values that is shifted this far has rounded to 0, as it would for any larger count.
constexpr int kMaxShift = 63;

void checkParameter(const Call& c, size_t operand, DType dtype, const std::optional<Extent>& channels) {
  const Type& type = c.type(operand);
  const std::string& name = c.op().inputs[operand];
  if (type.dtype() != dtype) {
    throw c.error("{} must be {}, but is {}", name, dtype, type)
        .hint(fmt::format("scales are float32 and zero points int32, and the order is {}",
                          fmt::join(c.op().inputs, ", ")));
  }
  if (!channels) {
    requireOneElement(c, operand);
  } else if (type.count() != 1) {
    requireEqual(c, type.extents(), {*channels}, [&] {
      return fmt::format("{} must have one element or one for each of {} channels, but has shape {}", name, *channels,
                         type.extents().str());
    });
  }
}

/// A ratio as `multiplier * 2^(left - right)`, with `half` being `2^(right - 1)`. All are int64.
struct FixedPoint {
  Term multiplier;
  Term left;
  Term right;
  Term half;
};

/// The ratios `multipliers * 2^(exponents - 31)`.
FixedPoint fixedPoint(Builder& b, const Shape& shape, const Ints& multipliers, const Ints& exponents) {
  Ints left;
  Ints right;
  Ints half;
  for (const int64_t exponent : exponents) {
    left.push_back(std::max<int64_t>(exponent, 0));
    right.push_back(std::clamp<int64_t>(kFractionBits - exponent, kFractionBits, kMaxShift));
    half.push_back(int64_t{1} << (right.back() - 1));
  }
  const auto constant = [&](const Ints& values) {
    return Term(b, b.constant(Tensor::fromIntegers(DType::I64, shape, values)));
  };
  return {constant(multipliers), constant(left), constant(right), constant(half)};
}

FixedPoint constantRatio(Builder& b, const Tensor& from, double to) {
  Ints multipliers;
  Ints exponents;
  for (int64_t k = 0; k < from.size(); ++k) {
    int exponent = 0;
    const double fraction = std::frexp(from.real(k) / to, &exponent);
    const int64_t magnitude = std::llround(std::ldexp(std::abs(fraction), kFractionBits));
    const int64_t carry = magnitude >> kFractionBits;
    multipliers.push_back((magnitude >> carry) * (fraction < 0 ? -1 : 1));
    exponents.push_back(exponent + carry);
  }
  return fixedPoint(b, from.shape(), multipliers, exponents);
}

/// What `constantRatio` gives, read off the bits of the float64 ratio.
FixedPoint runTimeRatio(const Term& from, const Term& to) {
  const Term numerator = from.cast(DType::F64);
  const Term ratio = numerator / to.cast(DType::F64);
  const Term bits = ratio.call("abs").call("reinterpret", {{"dtype", DType::I64}});
  const auto apply = [](const Term& x, const char* op, double number) { return x.with(op, {x.scalar(number)}); };
  // Rounding the 52 fraction bits to 30 carries into the exponent by itself.
  const Term rounded = apply(bits + 0x1p21, "right_shift", 22);
  const Term magnitude = apply(rounded, "bitwise_and", 0x1p30 - 1) + 0x1p30;
  const Term multiplier = magnitude * ratio.call("sign").cast(DType::I64);
  const Term exponent = apply(apply(rounded, "right_shift", 30), "subtract", 1022);
  const Term left = apply(exponent, "maximum", 0);
  const Term right = apply(left - exponent + kFractionBits, "minimum", kMaxShift);
  return {multiplier, left, right, bits.scalar(1).with("left_shift", {apply(right, "subtract", 1)})};
}

Term multiplied(const Term& value, const FixedPoint& ratio, bool tiesAwayFromZero) {
  Term product = value.cast(DType::I64) * ratio.multiplier;
  if (!isConstantZero(ratio.left)) product = product.with("left_shift", {ratio.left});
  if (tiesAwayFromZero) product = product + product.with("right_shift", {product.scalar(kMaxShift)});
  return (product + ratio.half).with("right_shift", {ratio.right}).cast(DType::I32);
}

/// An operand, shaped to broadcast along the attribute `axis` of the first one.
Term parameter(Builder& b, const Call& c, size_t operand) {
  return Term(b, c[operand]).along(c.type(operand).count() == 1 ? 0 : axisOf(c), c.type(0).rank());
}

/// The whole float `steps` plus the zero point, saturated to `dtype`. NaN gives the maximum.
Term shifted(const Term& steps, const Term& zeroPoint, DType dtype) {
  const Term level = isConstantZero(zeroPoint) ? steps : steps + zeroPoint.cast(steps.dtype());
  // The cast saturates by itself, but would send NaN to 0.
  const Term top = level.scalar(te::highest(dtype).real());
  return level.with("less", {top}).with("where", {level, top}).cast(dtype);
}

Type inferQuantize(const Call& c) {
  oneOf(c, "rounding", {"TONEAREST", "TOEVEN"});
  const Type& data = requireDType(c, 0, kFloats);
  checkParameters(c, 1, ScaleUse::Divisor, 0, "axis");
  return {dtypeIn(c, "out_dtype", kQuantized), data.extents()};
}

Value expandQuantize(Builder& b, const Call& c) {
  const DType dtype = c.result().dtype();
  const Term real = Term(b, c[0]).cast(DType::F32);
  // Multiplying by 1 / scale rounds twice, which can push a value near a tie to the wrong integer.
  return shifted((real / parameter(b, c, 1)).call("round", {{"rounding", c.attr("rounding")}}), parameter(b, c, 2),
                 dtype);
}

Type inferDequantize(const Call& c) {
  const Type& data = requireDType(c, 0, kQuantized);
  checkParameters(c, 1, ScaleUse::Factor, 0, "axis");
  return {dtypeIn(c, "out_dtype", kFloats, DType::F32), data.extents()};
}

Value expandDequantize(Builder& b, const Call& c) {
  const Term steps = centred({b, c[0]}, parameter(b, c, 2)).cast(DType::F32);
  const Term real = steps * parameter(b, c, 1);
  const DType dtype = c.result().dtype();
  if (dtype != DType::F16) return real.cast(dtype);
  return real.call("clip", {{"a_min", te::lowest(dtype).real()}, {"a_max", te::highest(dtype).real()}}).cast(dtype);
}

Type inferRequantize(const Call& c) {
  oneOf(c, "rounding", {"None", "UPWARD", "TONEAREST", "TOEVEN"});
  oneOf(c, "compute_dtype", {"None", "int64", "float32", "float64"});
  if (c.attr("rounding") == "TOEVEN" && !c.attr("compute_dtype").text().starts_with("float")) {
    throw c.error("rounding=\"TOEVEN\" needs a float compute_dtype, not {}", c.attr("compute_dtype").str());
  }
  const Type& data = requireDType(c, 0, kQuantized);
  checkParameters(c, 1, ScaleUse::Factor, 0, "axis");
  checkParameters(c, 3, ScaleUse::Divisor);
  return {dtypeIn(c, "out_dtype", kQuantized, data.dtype()), data.extents()};
}

Value expandRequantize(Builder& b, const Call& c) {
  const bool tiesAway = c.attr("rounding").text() == "TONEAREST";
  const std::optional<DType> working = parseDType(c.attr("compute_dtype").text());
  const Term q(b, c[0]);
  const Term from = parameter(b, c, 1);
  const Term zero = parameter(b, c, 2);
  const Term to = parameter(b, c, 3);
  const Term outZero = parameter(b, c, 4);
  if (!working || !isFloat(*working)) {
    const Term steps = rescaled(centred(q, zero), from, to, tiesAway);
    return saturated(isConstantZero(outZero) ? steps : steps + outZero, c.result().dtype());
  }
  const Term ratio = (from.cast(DType::F64) / to.cast(DType::F64)).cast(*working);
  const Term steps = (q.cast(*working) - zero.cast(*working)) * ratio;
  if (c.attr("rounding") == "TOEVEN") {
    return shifted(steps.call("round", {{"rounding", "TOEVEN"}}), outZero, c.result().dtype());
  }
  const Term level = steps + outZero.cast(*working);
  return (tiesAway ? level.call("round") : (level + 0.5).call("floor")).cast(c.result().dtype());
}

Type inferFixedPointMultiply(const Call& c) {
  integerIn(c, "multiplier", INT32_MIN, INT32_MAX);
  integerIn(c, "shift", -kMaxShift, kMaxShift);
  return requireDType(c, 0, {[](DType t) { return t == DType::I32; }, "int32"});
}

}  // namespace

void checkScale(const Call& call, size_t operand, ScaleUse use, const std::optional<Extent>& channels) {
  checkParameter(call, operand, DType::F32, channels);
  if (const Tensor* data = call.constant(operand)) checkScaleValues(call, call.op().inputs[operand], *data, use);
}

void checkScaleValues(const Call& call, std::string_view name, const Tensor& data, ScaleUse use) {
  if (use == ScaleUse::Ignored) return;
  for (int64_t k = 0; k < data.size(); ++k) {
    const auto scale = static_cast<float>(data.real(k));
    if (std::isfinite(scale) && (scale != 0 || use != ScaleUse::Divisor)) continue;
    const std::string element = data.size() == 1 ? std::string(name) : fmt::format("{}[{}]", name, k);
    throw scale == 0 ? call.error("{} is 0, and quantizing divides by it", element)
                     : call.error("{} must be finite, but is {}", element, scale);
  }
}

void checkZeroPoint(const Call& call, size_t operand, const std::optional<Extent>& channels) {
  checkParameter(call, operand, DType::I32, channels);
}

int checkParameters(const Call& call, size_t operand, ScaleUse use, size_t data, std::string_view axisName) {
  if (call.type(operand).count() == 1 && call.type(operand + 1).count() == 1) {
    checkParameters(call, operand, use);
    return 0;
  }
  const int axis = checkedAxis(call, call.attr(axisName).integer(), call.type(data).rank());
  checkScale(call, operand, use, call.type(data).extent(axis));
  checkZeroPoint(call, operand + 1, call.type(data).extent(axis));
  return axis;
}

void checkParameters(const Call& call, size_t operand, ScaleUse use) {
  checkScale(call, operand, use);
  checkZeroPoint(call, operand + 1);
}

bool isConstantZero(const Term& term) {
  const Tensor data = term.constant();
  if (!data.defined()) return false;
  for (int64_t k = 0; k < data.size(); ++k) {
    if (data.real(k) != 0) return false;
  }
  return true;
}

Term centred(const Term& q, const Term& zeroPoint) {
  const Term wide = q.cast(DType::I32);
  return isConstantZero(zeroPoint) ? wide : wide - zeroPoint;
}

Term saturated(const Term& value, DType dtype) {
  if (dtype == DType::I32) return value;
  return value.call("clip", {{"a_min", te::lowest(dtype).real()}, {"a_max", te::highest(dtype).real()}}).cast(dtype);
}

Term rescaled(const Term& value, const Term& from, const Term& to, bool tiesAwayFromZero) {
  const Tensor source = from.constant();
  const Tensor target = to.constant();
  if (!source.defined() || !target.defined()) return multiplied(value, runTimeRatio(from, to), tiesAwayFromZero);
  if (source.identical(target)) return value;
  return multiplied(value, constantRatio(value.builder(), source, target.real(0)), tiesAwayFromZero);
}

void defineQuantization(Registry& ops) {
  const AttrDef axis{"axis", Kind::Int, -1};
  define(ops,
         {.name = "qnn.quantize",
          .summary = "`round(data / scale) + zero_point` in float32, saturated; NaN gives the maximum. Ties go away "
                     "from zero, or to even with `TOEVEN`. The parameters may run along `axis`.",
          .inputs = {"data", "scale", "zero_point"},
          .attrs = {{"out_dtype", Kind::DType}, axis, {"rounding", Kind::String, "TONEAREST"}},
          .infer = inferQuantize,
          .expand = expandQuantize});
  define(ops, {.name = "qnn.dequantize",
               .summary = "`float32(data - zero_point) * scale`. The parameters may run along `axis`.",
               .inputs = {"data", "scale", "zero_point"},
               .attrs = {{"out_dtype", Kind::DType, DType::F32}, axis},
               .infer = inferDequantize,
               .expand = expandDequantize});
  define(ops,
         {.name = "qnn.requantize",
          .summary = "Moves `data` to other parameters in fixed point, or in a float `compute_dtype`, and saturates. "
                     "Ties go up, or away from zero with `TONEAREST`; in float, `TOEVEN` rounds as ONNX does. "
                     "The input's parameters may run along `axis`.",
          .inputs = {"data", "input_scale", "input_zero_point", "output_scale", "output_zero_point"},
          .attrs = {axis,
                    {"rounding", Kind::String, "None"},
                    {"compute_dtype", Kind::String, "None"},
                    {"out_dtype", Kind::DType, ""}},
          .infer = inferRequantize,
          .expand = expandRequantize});
  define(ops, {.name = "fixed_point_multiply",
               .summary = "The int32 `data * multiplier * 2^(shift - 31)`, with ties rounded up.",
               .inputs = {"data"},
               .attrs = {{"multiplier", Kind::Int}, {"shift", Kind::Int}},
               .infer = inferFixedPointMultiply,
               .expand = [](Builder& b, const Call& c) -> Value {
                 const FixedPoint ratio =
                     fixedPoint(b, {}, c.attr("multiplier").integers(), c.attr("shift").integers());
                 return multiplied({b, c[0]}, ratio, false);
               }});
}

}  // namespace irc::ops
