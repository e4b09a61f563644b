#include <algorithm>

#include "Contraction.h"
#include "Families.h"
#include "IntegerSum.h"
#include "Layout.h"
#include "Quantization.h"
#include "Slicing.h"

namespace irc::ops {
namespace {

constexpr DTypes kBytes{[](DType t) { return t == DType::I8 || t == DType::U8; }, "int8 or uint8"};

std::vector<std::string> oneInput() {
  return {"data", "input_scale", "input_zero_point", "output_scale", "output_zero_point"};
}

Term scalar(Builder& b, Value value) { return Term(b, value).reshape({}); }

void defineFunction(Registry& ops, const std::string& name, std::function<Term(const Term&)> function = {}) {
  if (!function) function = [name](const Term& x) { return x.call(name); };
  define(ops, {.name = "qnn." + name,
               .summary = fmt::format("`quantize({}(dequantize(data)))` on int8 or uint8.", name),
               .inputs = oneInput(),
               .infer =
                   [](const Call& c) {
                     const Type& data = requireDType(c, 0, kBytes);
                     checkParameters(c, 1, ScaleUse::Factor);
                     checkParameters(c, 3, ScaleUse::Divisor);
                     return data;
                   },
               .expand = [function = std::move(function)](Builder& b, const Call& c) -> Value {
                 const Term real = Term(b, c[0]).with("qnn.dequantize", {c[1], c[2]});
                 return function(real).with("qnn.quantize", {c[3], c[4]}, {{"out_dtype", c.result().dtype()}});
               }});
}

// The operands of the binary operators: the two sides, then a scale and a zero point for each and for the result.
constexpr size_t kResultScale = 6;
constexpr size_t kResultZero = 7;
size_t scaleOf(size_t side) { return 2 + 2 * side; }

int checkSide(const Call& c, size_t side) {
  requireDType(c, side, kQuantized);
  return checkParameters(c, scaleOf(side), ScaleUse::Factor, side, side == 0 ? "lhs_axis" : "rhs_axis");
}

Type inferBinary(const Call& c) {
  oneOf(c, "rounding", {"None", "TONEAREST", "TOEVEN"});
  checkSide(c, 0);
  checkSide(c, 1);
  checkParameters(c, kResultScale, ScaleUse::Divisor);
  return {c.type(0).dtype(), broadcastShapes(c, c.type(0).extents(), c.type(1).extents())};
}

struct Side {
  Term steps;
  Term scale;
};

Side sideOf(Builder& b, const Call& c, size_t side) {
  const auto along = [&](size_t operand) { return Term(b, c[operand]).along(checkSide(c, side), c.type(side).rank()); };
  return {centred({b, c[side]}, along(scaleOf(side) + 1)), along(scaleOf(side))};
}

/// The float32 product of two scales; a constant if both are, so that the multiplier is found at compile time.
Term productOf(const Term& a, const Term& b) {
  const Tensor x = a.constant();
  const Tensor y = b.constant();
  if (!x.defined() || !y.defined() || (x.size() != 1 && y.size() != 1 && x.shape() != y.shape())) return a * b;
  const Tensor product(DType::F32, x.size() == 1 ? y.shape() : x.shape());
  for (int64_t k = 0; k < product.size(); ++k) {
    product.elements<float>()[k] = static_cast<float>(x.real(k % x.size()) * y.real(k % y.size()));
  }
  return {a.builder(), a.builder().constant(product)};
}

/// Empty unless `dtype` has 8 bits, and the operand `scale` and the zero point after it are single constants.
std::optional<QuantizedByte> asQuantizedByte(const Call& c, DType dtype, size_t scale) {
  const Tensor* step = c.constant(scale);
  const Tensor* zero = c.constant(scale + 1);
  if (byteSize(dtype) != 1 || !step || !zero || step->size() != 1 || zero->size() != 1) return std::nullopt;
  return QuantizedByte{dtype, static_cast<float>(step->real(0)), static_cast<int64_t>(zero->real(0))};
}

/// The bits of `roundedOnce` for a sum or a difference, in a third of the time, where `findIntegerSum` succeeds.
std::optional<Term> summedInIntegers(Builder& b, const Call& c, bool subtracts) {
  const std::optional<QuantizedByte> lhs = asQuantizedByte(c, c.type(0).dtype(), scaleOf(0));
  std::optional<QuantizedByte> rhs = asQuantizedByte(c, c.type(1).dtype(), scaleOf(1));
  const std::optional<QuantizedByte> result = asQuantizedByte(c, c.result().dtype(), kResultScale);
  if (!lhs || !rhs || !result) return std::nullopt;
  if (subtracts) rhs->scale = -rhs->scale;
  const std::optional<IntegerSum> sum = findIntegerSum(*lhs, *rhs, *result, c.attr("rounding") == "TOEVEN");
  if (!sum) return std::nullopt;
  const auto product = [&](size_t side) { return Term(b, c[side]).cast(DType::I32) * sum->multipliers[side]; };
  const Term first = product(0);
  const Term total = first + product(1) + sum->offset;
  return saturated(total.with("right_shift", {total.scalar(sum->shift)}), result->dtype);
}

/// `quantize(plain(dequantize(lhs), dequantize(rhs)))`.
Value roundedOnce(Builder& b, const Call& c, std::string_view plain) {
  if (plain != "multiply") {
    if (const std::optional<Term> sum = summedInIntegers(b, c, plain == "subtract")) return *sum;
  }
  const auto real = [&](size_t side) {
    return b.call("qnn.dequantize", {c[side], c[scaleOf(side)], c[scaleOf(side) + 1]}, {{"axis", checkSide(c, side)}});
  };
  return b.call("qnn.quantize", {b.call(plain, {real(0), real(1)}), c[kResultScale], c[kResultZero]},
                {{"out_dtype", c.result().dtype()}, {"rounding", c.attr("rounding")}});
}

void defineBinary(Registry& ops, const char* name, const char* plain, const char* summary,
                  Term (*combine)(const Side&, const Side&, const Term& scale)) {
  define(ops, {.name = name,
               .summary = fmt::format(
                   "{} With a `rounding`, it is `{}` in float32 between `qnn.dequantize` and a `qnn.quantize` "
                   "with that rounding.",
                   summary, plain),
               .inputs = {"lhs", "rhs", "lhs_scale", "lhs_zero_point", "rhs_scale", "rhs_zero_point", "output_scale",
                          "output_zero_point"},
               .attrs = {{"lhs_axis", Kind::Int, -1}, {"rhs_axis", Kind::Int, -1}, {"rounding", Kind::String, "None"}},
               .infer = inferBinary,
               .expand = [=](Builder& b, const Call& c) -> Value {
                 if (c.attr("rounding") != "None") return roundedOnce(b, c, plain);
                 const Side lhs = sideOf(b, c, 0);
                 const Side rhs = sideOf(b, c, 1);
                 const Term steps = combine(lhs, rhs, scalar(b, c[kResultScale]));
                 return saturated(steps + scalar(b, c[kResultZero]), c.result().dtype());
               }});
}

Term inScale(const Side& side, const Term& scale) { return rescaled(side.steps, side.scale, scale); }

/// Where the weight's zero point and scale may vary, for one kind of contraction.
struct WeightChannels {
  std::function<std::optional<Extent>(const Call&)> count;
  /// Shapes a vector over those channels to broadcast against the weight.
  std::function<Term(const Call&, const Term&)> align;
};

/// The quantized form of the operator `nn.<name>`, which gives it its attributes and its shape rule.
void defineContraction(Registry& ops, const std::string& name, const WeightChannels& channels) {
  const OpRef plain = ops.findBuiltin("nn." + name).front();
  OpDef def{
      .name = "qnn." + name,
      .summary = fmt::format("The exact int32 `{}` of `data - input_zero_point` and `weight - kernel_zero_point`. "
                             "The scales do not affect the result.",
                             plain->name),
      .inputs = {"data", "weight", "input_zero_point", "kernel_zero_point", "input_scale", "kernel_scale"},
      .attrs = plain->attrs,
      .operandType = plain->operandType};
  for (AttrDef& attr : def.attrs) {
    if (attr.name == "out_dtype") attr.fallback = DType::I32;
  }
  def.infer = [=](const Call& c) {
    requireDType(c, 0, kQuantized);
    requireDType(c, 1, kQuantized);
    const Extents shape = plain->infer(c).extents();
    checkZeroPoint(c, 2);
    checkZeroPoint(c, 3, channels.count(c));
    checkScale(c, 4, ScaleUse::Ignored, c.type(4).count());
    checkScale(c, 5, ScaleUse::Ignored, channels.count(c));
    return Type(dtypeIn(c, "out_dtype", kIntegers, DType::I32), shape);
  };
  def.expand = [=](Builder& b, const Call& c) -> Value {
    const Term data = centred({b, c[0]}, scalar(b, c[2]));
    const Term weight = centred({b, c[1]}, c.type(3).count() == 1 ? scalar(b, c[3]) : channels.align(c, {b, c[3]}));
    const DType dtype = c.result().dtype();
    return data.with(plain->name, {weight}, Attrs(c.attrs()).set("out_dtype", dtype));
  };
  define(ops, std::move(def));
}

WeightChannels convolutionChannels(bool transposed) {
  return {[=](const Call& c) { return elementCount(convolutionWeightShapes(c, 2, transposed).perChannel); },
          [=](const Call& c, const Term& vector) {
            const WeightShapes shapes = convolutionWeightShapes(c, 2, transposed);
            Term logical = vector.reshape(shapes.perChannel);
            if (c.attr("kernel_layout").text() == shapes.order) return logical;
            if (Layout::of(c, "kernel_layout", shapes.order).isBlocked()) {
              logical = logical.call("broadcast_to", {{"shape", shapes.weight}});
            }
            return logical.call("layout_transform",
                                {{"src_layout", shapes.order}, {"dst_layout", c.attr("kernel_layout")}});
          }};
}

Type inferQuantizedConcatenate(const Call& c) {
  Type result = inferConcatenate(c);
  if (!kQuantized.contains(result.dtype())) {
    throw c.error("data must be {}, but is {}", kQuantized.description, result.dtype());
  }
  const size_t count = c.type(0).fields().size();
  for (const size_t operand : {1, 2}) {
    const DType dtype = operand == 1 ? DType::F32 : DType::I32;
    const std::vector<Type>& fields = c.type(operand).fields();
    const auto fits = [&](const Type& field) {
      return field.isTensor() && field.dtype() == dtype && field.size() == 1;
    };
    if (fields.size() == count && std::all_of(fields.begin(), fields.end(), fits)) continue;
    throw c.error("{} must be a tuple of {} {} scalars, but is {}", operand == 1 ? "input_scales" : "input_zero_points",
                  count, dtype, c.type(operand));
  }
  checkParameters(c, 3, ScaleUse::Divisor);
  return result;
}

Value expandQuantizedConcatenate(Builder& b, const Call& c) {
  const auto same = [&](Value first, Value second) {
    const Tensor data = Term(b, first).constant();
    return first == second || (data.defined() && b[second].constant.defined() && data.identical(b[second].constant));
  };
  Values parts;
  for (int k = 0; k < static_cast<int>(c.type(0).fields().size()); ++k) {
    const Values own{b.field(c[0], k), b.field(c[1], k), b.field(c[2], k)};
    if (const Tensor& scale = b[own[1]].constant; scale.defined()) {
      checkScaleValues(c, fmt::format("input_scales[{}]", k), scale, ScaleUse::Factor);
    }
    parts.push_back(same(own[1], c[3]) && same(own[2], c[4]) ? own[0]
                                                             : b.call("qnn.requantize", joined(own, {c[3], c[4]})));
  }
  return b.call("concatenate", {b.tuple(std::move(parts))}, c.attrs());
}

void defineAveragePool(Registry& ops) {
  const OpRef plain = ops.findBuiltin("nn.avg_pool2d").front();
  define(ops, {.name = "qnn.avg_pool2d",
               .summary = "Requantizes to int32, takes the truncating `nn.avg_pool2d` and saturates.",
               .inputs = oneInput(),
               .attrs = plain->attrs,
               .infer =
                   [=](const Call& c) {
                     requireDType(c, 0, kQuantized);
                     checkParameters(c, 1, ScaleUse::Factor);
                     checkParameters(c, 3, ScaleUse::Divisor);
                     return plain->infer(c);
                   },
               .expand = [](Builder& b, const Call& c) -> Value {
                 const Term wide(b, b.call("qnn.requantize", c.operands(), {{"out_dtype", DType::I32}}));
                 return saturated(wide.call("nn.avg_pool2d", c.attrs()), c.result().dtype());
               }});
}

}  // namespace

void defineQuantizedOps(Registry& ops) {
  for (const char* name : {"sqrt", "rsqrt", "exp", "log", "erf", "tanh", "sigmoid", "abs"}) defineFunction(ops, name);
  defineFunction(ops, "hardswish",
                 [](const Term& x) { return x * (x + 3).call("clip", {{"a_min", 0}, {"a_max", 6}}) / 6; });

  defineBinary(ops, "qnn.add", "add", "Rounds each side to the output's scale, adds them and saturates.",
               [](const Side& lhs, const Side& rhs, const Term& scale) {
                 const Term first = inScale(lhs, scale);
                 return first + inScale(rhs, scale);
               });
  defineBinary(ops, "qnn.subtract", "subtract", "Rounds each side to the output's scale, subtracts and saturates.",
               [](const Side& lhs, const Side& rhs, const Term& scale) {
                 const Term first = inScale(lhs, scale);
                 return first - inScale(rhs, scale);
               });
  defineBinary(ops, "qnn.mul", "multiply", "Multiplies exactly, rounds to the output's scale and saturates.",
               [](const Side& lhs, const Side& rhs, const Term& scale) {
                 return inScale({lhs.steps * rhs.steps, productOf(lhs.scale, rhs.scale)}, scale);
               });

  defineContraction(ops, "conv2d", convolutionChannels(false));
  defineContraction(ops, "conv2d_transpose", convolutionChannels(true));
  defineContraction(
      ops, "dense",
      {[](const Call& c) { return c.type(1).extent(0); }, [](const Call&, const Term& v) { return v.along(0, 2); }});
  defineContraction(ops, "batch_matmul", {[](const Call&) { return std::nullopt; }, {}});
  defineAveragePool(ops);
  define(ops,
         {.name = "qnn.concatenate",
          .summary = "Requantizes the tensors whose parameters differ from the output's, and joins all along `axis`.",
          .inputs = {"data...", "input_scales...", "input_zero_points...", "output_scale", "output_zero_point"},
          .attrs = {{"axis", Kind::Int, 0}},
          .infer = inferQuantizedConcatenate,
          .expand = expandQuantizedConcatenate});
}

}  // namespace irc::ops
