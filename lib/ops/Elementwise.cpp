#include "Elementwise.h"

#include <numbers>

#include "Families.h"
#include "Surrogates.h"

namespace irc::ops {
namespace {

using te::Op;

Formula just(Op op) {
  return [op](const Expr& x, const Call&) { return te::apply(op, x); };
}

Expr rounded(Op op, const Expr& x) { return isFloat(x.dtype()) ? te::apply(op, x) : x; }

Expr unchanged(const Expr& x, const Call&) { return x; }

Expr binaryLogarithm(const Expr& value, const Call&) {
  const Expr x = widened(value);
  const Expr bits = te::reinterpret(bitsDType(x.dtype()), x);
  Expr scaled = te::apply(Op::Log, x) * std::numbers::log2e;
  // Powers of two have to give whole numbers, or floor(log2(x)) would be off by one.
  const Expr powerOfTwo = te::eq(bits << (x.dtype() == DType::F32 ? 9 : 12), 0);
  const Expr exact = te::select(powerOfTwo, te::apply(Op::RoundEven, scaled), scaled);
  return te::cast(value.dtype(), te::surrogate(exact, [&] { return scaled; }));
}

Expr isInfinite(const Expr& x) {
  if (!isFloat(x.dtype())) return te::integer(DType::Bool, 0);
  return te::apply(Op::Abs, x) > te::highest(x.dtype());
}

void defineMath(Registry& ops) {
  const auto math = [&](const char* name, const char* summary, Op op) {
    define(ops, unary(name, summary, kFloats, just(op)));
  };
  math("sqrt", "Square root.", Op::Sqrt);
  math("exp", "e to the power of each element.", Op::Exp);
  math("log", "Natural logarithm.", Op::Log);
  math("erf", "Gauss's error function.", Op::Erf);
  math("tanh", "Hyperbolic tangent.", Op::Tanh);
  math("sigmoid", "`1 / (1 + exp(-x))`.", Op::Sigmoid);
  math("sin", "Sine.", Op::Sin);
  math("cos", "Cosine.", Op::Cos);
  define(ops, unary("log2", "Logarithm to base 2.", kFloats, binaryLogarithm));
  define(ops, unary("rsqrt", "`1 / sqrt(x)`.", kFloats, [](const Expr& x, const Call&) {
           return te::cast(x.dtype(), 1 / te::apply(Op::Sqrt, widened(x)));
         }));
  define(ops, unary("negative", "`-x`.", kNumbers, just(Op::Neg)));
  define(ops, unary("abs", "Absolute value.", kNumbers, just(Op::Abs)));
  define(ops, unary("sign", "-1, 0 or 1; NaN stays NaN.", kNumbers, [](const Expr& x, const Call&) {
           const Expr notPositive = isUnsigned(x.dtype()) ? x : te::select(x < 0, te::like(x, -1), x);
           return te::surrogate(te::select(x > 0, te::like(x, 1), notPositive), [&] { return te::like(x, 0); });
         }));
  define(ops, unary("logical_not", "Logical negation.", kBools, just(Op::Not)));
  define(ops, unary("bitwise_not", "Inverts each bit.", kBits, just(Op::Not)));

  const auto test = [&](const char* name, const char* summary, Expr (*holds)(const Expr&)) {
    define(ops, unary(
                    name, summary, kNumbers, [holds](const Expr& x, const Call&) { return holds(x); }, {},
                    [](const Call&) { return DType::Bool; }));
  };
  test("isnan", "Whether each element is NaN.", [](const Expr& x) { return te::ne(x, x); });
  test("isinf", "Whether each element is an infinity.", isInfinite);
  test("isfinite", "Whether each element is neither NaN nor an infinity.",
       [](const Expr& x) { return te::eq(x, x) && !isInfinite(x); });
}

void defineRounding(Registry& ops) {
  const auto directed = [&](const char* name, const char* summary, Op op) {
    define(ops, unary(name, summary, kNumbers, [op](const Expr& x, const Call&) { return rounded(op, x); }));
  };
  directed("floor", "Rounds down.", Op::Floor);
  directed("ceil", "Rounds up.", Op::Ceil);
  directed("trunc", "Rounds toward zero.", Op::Trunc);
  define(ops, unary(
                  "round", "Rounds to the nearest integer: ties away from zero, or to even with `TOEVEN`.", kNumbers,
                  [](const Expr& x, const Call& c) {
                    return rounded(c.attr("rounding").text() == "TOEVEN" ? Op::RoundEven : Op::Round, x);
                  },
                  {{"rounding", Kind::String, "TONEAREST"}},
                  [](const Call& c) {
                    oneOf(c, "rounding", {"TONEAREST", "TOEVEN"});
                    return c.type(0).dtype();
                  }));
}

DType reinterpretedDType(const Call& c) {
  const DType from = c.type(0).dtype();
  const DType to = dtypeIn(c, "dtype", kNumbers);
  if (byteSize(from) != byteSize(to)) {
    throw c.error("{} has {} bytes and {} has {}", from, byteSize(from), to, byteSize(to))
        .hint("cast(...) converts the value");
  }
  return to;
}

void defineConversions(Registry& ops) {
  define(ops, unary(
                  "cast", "Converts to `dtype`: floats truncate and saturate, integers wrap, bool is `x != 0`.",
                  kAnyDType, [](const Expr& x, const Call& c) { return te::cast(c.result().dtype(), x); },
                  {{"dtype", Kind::DType}}, [](const Call& c) { return dtypeIn(c, "dtype", kAnyDType); }));
  define(ops, unary(
                  "reinterpret", "The same bits as a `dtype` of the same width.", kAnyDType,
                  [](const Expr& x, const Call& c) { return te::reinterpret(c.result().dtype(), x); },
                  {{"dtype", Kind::DType}}, reinterpretedDType));
  define(ops, {.name = "cast_like",
               .summary = "Converts to the dtype of `like`.",
               .inputs = {"data", "like"},
               .infer = [](const Call& c) { return Type(c.type(1).dtype(), c.type(0).extents()); },
               .expand = [](Builder& b, const Call& c) -> Value { return Term(b, c[0]).cast(c.result().dtype()); }});

  define(ops, unary("copy", "The operand, unchanged.", kAnyDType, unchanged));
  define(ops, unary("annotation.stop_fusion", "The operand; no kernel is fused across it.", kAnyDType, unchanged));
  define(ops, unary("annotation.checkpoint", "The operand; marks a gradient checkpoint.", kAnyDType, unchanged));
  define(ops, unary("annotation.cast_hint", "The operand; marks where TVM's quantizer would cast.", kAnyDType,
                    unchanged, {{"dtype", Kind::DType, ""}}));
  for (const std::string side : {"begin", "end"}) {
    define(ops, unary("annotation.compiler_" + side, "The operand; marks a border of a region for `compiler`.",
                      kAnyDType, unchanged, {{"compiler", Kind::String, "default"}}));
  }
}

enum class Order : uint8_t { Fixed, Commutes, Swapped };

void defineBinary(Registry& ops) {
  const auto binary = [&](const char* name, const char* summary, DTypes dtypes, Op op, Order order = Order::Fixed) {
    const auto formula = [=](const Expr& a, const Expr& b) {
      return order == Order::Swapped ? te::apply(op, b, a) : te::apply(op, a, b);
    };
    OpDef def = ops::binary(name, summary, dtypes, formula, op >= Op::Eq && op <= Op::Le);
    def.commutative = order == Order::Commutes;
    define(ops, std::move(def));
  };
  binary("add", "`lhs + rhs`.", kNumbers, Op::Add, Order::Commutes);
  binary("subtract", "`lhs - rhs`.", kNumbers, Op::Sub);
  binary("multiply", "`lhs * rhs`.", kNumbers, Op::Mul, Order::Commutes);
  binary("divide", "`lhs / rhs`; integers round toward zero.", kNumbers, Op::Div);
  binary("floor_divide", "The quotient, rounded down.", kNumbers, Op::FloorDiv);
  binary("mod", "The remainder, with the sign of `lhs`.", kNumbers, Op::Mod);
  binary("trunc_mod", "The same as `mod`.", kNumbers, Op::Mod);
  binary("floor_mod", "The remainder, with the sign of `rhs`.", kNumbers, Op::FloorMod);
  binary("power", "`lhs` to the power of `rhs`, for floats.", kFloats, Op::Pow);
  binary("maximum", "The larger operand, or NaN if either is.", kAnyDType, Op::Max, Order::Commutes);
  binary("minimum", "The smaller operand, or NaN if either is.", kAnyDType, Op::Min, Order::Commutes);
  binary("left_shift", "`lhs << rhs`.", kIntegers, Op::ShiftLeft);
  binary("right_shift", "`lhs >> rhs`, arithmetic on signed integers.", kIntegers, Op::ShiftRight);
  binary("bitwise_and", "`lhs & rhs`.", kBits, Op::And, Order::Commutes);
  binary("bitwise_or", "The bits that are set in either operand.", kBits, Op::Or, Order::Commutes);
  binary("bitwise_xor", "`lhs ^ rhs`.", kBits, Op::Xor, Order::Commutes);
  binary("logical_and", "Whether both are true.", kBools, Op::And, Order::Commutes);
  binary("logical_or", "Whether either is true.", kBools, Op::Or, Order::Commutes);
  binary("logical_xor", "Whether exactly one is true.", kBools, Op::Xor, Order::Commutes);
  binary("equal", "`lhs == rhs`.", kAnyDType, Op::Eq, Order::Commutes);
  binary("not_equal", "`lhs != rhs`; true for NaN.", kAnyDType, Op::Ne, Order::Commutes);
  binary("less", "`lhs < rhs`.", kAnyDType, Op::Lt);
  binary("less_equal", "`lhs <= rhs`.", kAnyDType, Op::Le);
  binary("greater", "`lhs > rhs`.", kAnyDType, Op::Lt, Order::Swapped);
  binary("greater_equal", "`lhs >= rhs`.", kAnyDType, Op::Le, Order::Swapped);

  define(ops, {.name = "trunc_divide",
               .summary = "The quotient, rounded toward zero. The operands broadcast.",
               .inputs = {"lhs", "rhs"},
               .infer = ops.findBuiltin("divide").front()->infer,
               .compute = [](const Call& c, const Exprs& i) {
                 return rounded(Op::Trunc, broadcastInput(c, 0, i) / broadcastInput(c, 1, i));
               }});
  define(ops, {.name = "where",
               .summary = "`x` where `condition` is true or not zero, and `y` elsewhere. All three broadcast.",
               .inputs = {"condition", "x", "y"},
               .infer =
                   [](const Call& c) {
                     const Type& y = requireSameDType(c, 2, 1);
                     const Extents sides = broadcastShapes(c, c.type(1).extents(), y.extents());
                     return Type(y.dtype(), broadcastShapes(c, c.type(0).extents(), sides));
                   },
               .compute =
                   [](const Call& c, const Exprs& i) {
                     return te::select(te::cast(DType::Bool, broadcastInput(c, 0, i)), broadcastInput(c, 1, i),
                                       broadcastInput(c, 2, i));
                   }});
}

/// `formula` of each element and the entry of a vector that runs along `axis`.
OpDef perChannel(const char* name, const char* summary, const char* vector, Expr (*formula)(const Expr&, const Expr&)) {
  return {
      .name = name,
      .summary = summary,
      .inputs = {"data", vector},
      .attrs = {{"axis", Kind::Int, 1}},
      .infer =
          [](const Call& c) {
            requireVectorAlong(c, 1, axisOf(c));
            return requireDType(c, 0, kNumbers);
          },
      .compute = [=](const Call& c, const Exprs& i) { return formula(c.input(0)(i), c.input(1)({i[axisOf(c)]})); },
      .operandType = vectorsAlongAxis(1),
  };
}

Expr rectified(const Expr& x, const Call&) {
  return te::surrogate(te::maximum(x, 0), [&] { return te::select(x <= 0, te::like(x, 0), x); });
}

Expr leaky(const Expr& x, const Expr& slope) { return te::select(x > 0, x, slope * x); }

Value expandGelu(Builder& b, const Call& c) {
  const DType dtype = c.result().dtype();
  const Term x = Term(b, c[0]).cast(workingDType(dtype));
  const auto curve = [&] {
    if (c.attr("approximate").text() == "none") return (x * (1 / std::numbers::sqrt2)).call("erf");
    return ((x + x * x * x * 0.044715) * (std::numbers::sqrt2 * std::numbers::inv_sqrtpi)).call("tanh");
  };
  const Term half = x * 0.5;
  return (half * (curve() + 1)).cast(dtype);
}

void defineActivations(Registry& ops) {
  define(ops, unary("nn.relu", "`maximum(x, 0)`.", kNumbers, rectified));
  define(ops, unary("nn.leaky_relu", "`x > 0 ? x : alpha * x`.", kFloats,
                    [](const Expr& x, const Call& c) { return leaky(x, te::like(x, c.attr("alpha").real())); },
                    {{"alpha", Kind::Real, 0.25}}));
  define(ops,
         unary("clip", "`maximum(minimum(x, a_max), a_min)`, with the bounds cast to the dtype of `x`.", kNumbers,
               [](const Expr& x, const Call& c) { return clamped(x, c.attr("a_min").real(), c.attr("a_max").real()); },
               {{"a_min", Kind::Real}, {"a_max", Kind::Real}}));
  define(ops,
         perChannel("nn.prelu", "`x > 0 ? x : slope * x`, with a slope for each index of `axis`.", "slope", leaky));
  define(ops, perChannel("nn.bias_add", "Adds a vector along `axis`.", "bias",
                         [](const Expr& x, const Expr& bias) { return x + bias; }));
  define(ops, {.name = "nn.gelu",
               .summary = "`x/2 * (1 + erf(x/sqrt(2)))`, or with `approximate=\"tanh\"` "
                          "`x/2 * (1 + tanh(sqrt(2/pi) * (x + 0.044715 * x^3)))`.",
               .inputs = {"data"},
               .attrs = {{"approximate", Kind::String, "none"}},
               .infer =
                   [](const Call& c) {
                     oneOf(c, "approximate", {"none", "tanh"});
                     return requireDType(c, 0, kFloats);
                   },
               .expand = expandGelu});
  define(ops, {.name = "nn.dropout",
               .summary = "As at inference: a pair of the operand, unchanged, and a mask of ones.",
               .inputs = {"data"},
               .attrs = {{"rate", Kind::Real, 0.5}},
               .infer = [](const Call& c) { return Type::tuple({c.type(0), c.type(0)}); },
               .expand = [](Builder& b, const Call& c) { return b.tuple({c[0], b.call("ones_like", {c[0]})}); }});
}

}  // namespace

OpDef unary(std::string name, std::string summary, DTypes dtypes, Formula formula, std::vector<AttrDef> attrs,
            std::function<DType(const Call&)> resultDType) {
  return {
      .name = std::move(name),
      .summary = std::move(summary),
      .inputs = {"data"},
      .attrs = std::move(attrs),
      .infer =
          [dtypes, resultDType = std::move(resultDType)](const Call& c) {
            const Type& data = requireDType(c, 0, dtypes);
            return Type(resultDType ? resultDType(c) : data.dtype(), data.extents());
          },
      .compute = [formula = std::move(formula)](const Call& c, const Exprs& i) { return formula(c.input(0)(i), c); },
  };
}

OpDef binary(std::string name, std::string_view summary, DTypes dtypes,
             std::function<Expr(const Expr&, const Expr&)> formula, bool compares) {
  return {.name = std::move(name),
          .summary = fmt::format("{} The operands broadcast.", summary),
          .inputs = {"lhs", "rhs"},
          .infer =
              [=](const Call& c) {
                const Type& rhs = requireSameDType(c, 1, 0);
                const Type& lhs = requireDType(c, 0, dtypes);
                return Type(compares ? DType::Bool : lhs.dtype(), broadcastShapes(c, lhs.extents(), rhs.extents()));
              },
          .compute = [formula = std::move(formula)](
                         const Call& c,
                         const Exprs& i) { return formula(broadcastInput(c, 0, i), broadcastInput(c, 1, i)); }};
}

void defineElementwise(Registry& ops) {
  defineMath(ops);
  defineRounding(ops);
  defineConversions(ops);
  defineBinary(ops);
  defineActivations(ops);
}

}  // namespace irc::ops
