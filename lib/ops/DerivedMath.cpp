#include <numbers>

#include "Elementwise.h"
#include "Families.h"
#include "Surrogates.h"

namespace irc::ops {
namespace {

using te::Op;

Expr magnitude(const Expr& x) { return te::apply(Op::Abs, x); }
Expr root(const Expr& x) { return te::apply(Op::Sqrt, x); }
/// An odd function of `x`, given its value for the magnitude.
Expr odd(const Expr& x, const Expr& positive) { return te::select(x < 0, -positive, te::select(x > 0, positive, x)); }

/// `log(1 + x)`. Where the sum rounds away much of `x`, the quotient makes up for it.
Expr logOnePlus(const Expr& x) {
  const Expr sum = 1 + x;
  const Expr logarithm = te::apply(Op::Log, sum);
  const Expr exact = te::select(te::eq(sum, 1), x, te::select(sum < 2, logarithm * (x / (sum - 1)), logarithm));
  return te::surrogate(exact, [&] { return logarithm; });
}

/// `exp(x) - 1`, which for `x` up to 0 is one `tanh` and has no cancellation.
Expr expMinusOneBelowZero(const Expr& x) {
  const Expr t = te::apply(Op::Tanh, x * 0.5);
  return 2 * t / (1 - t);
}

Expr expMinusOne(const Expr& x) {
  // Half of the smallest subnormal is 0.
  const Expr small = te::select(te::eq(1 + x, 1), x, expMinusOneBelowZero(x));
  const Expr power = te::apply(Op::Exp, x);
  return te::surrogate(te::select(x > 0.5, power - 1, small), [&] { return power; });
}

Expr arcTangent(const Expr& x) {
  const Expr size = magnitude(x);
  const Expr reduced = te::select(size > 1, 1 / size, size);
  // Halving the angle leaves a tangent below 0.42, so that each term of the series gains over 2.5 bits.
  const Expr t = reduced / (1 + root(1 + reduced * reduced));
  Expr series = te::like(x, 0);
  for (int k = x.dtype() == DType::F64 ? 20 : 8; k >= 0; --k) series = 1.0 / (2 * k + 1) - t * t * series;
  const Expr angle = 2 * t * series;
  return odd(x, te::select(size > 1, std::numbers::pi / 2 - angle, angle));
}

/// By halves, because `exp` overflows before the result does.
Expr hyperbolicCosine(const Expr& x) {
  const Expr half = te::apply(Op::Exp, magnitude(x) * 0.5);
  return 0.5 * half * half + 0.5 / half / half;
}

/// `log(x + sqrt(x*x ± 1))`, given what that sum is above 1. The square of a large `x` would overflow.
Expr areaFunction(const Expr& x, const Expr& aboveOne) {
  return te::select(x > 1e9, te::apply(Op::Log, x) + std::numbers::ln2, logOnePlus(aboveOne));
}

Expr softplus(const Expr& x) { return te::maximum(x, 0) + logOnePlus(te::apply(Op::Exp, -magnitude(x))); }

Expr integerPower(const Expr& base, const Expr& exponent) {
  Expr result = te::like(base, 1);
  Expr square = base;
  for (int bit = 0; bit < 8 * byteSize(base.dtype()); ++bit) {
    const Expr isSet = te::ne(te::apply(Op::And, exponent >> bit, te::like(exponent, 1)), 0);
    result = result * te::select(isSet, square, te::like(base, 1));
    square = square * square;
  }
  return te::select(exponent < 0 && te::ne(magnitude(base), 1), te::like(base, 0), result);
}

/// A function of floats whose 16-bit results are rounded once.
void defineFunction(Registry& ops, const char* name, const char* summary, const Formula& formula,
                    std::vector<AttrDef> attrs = {}) {
  const auto roundedOnce = [formula](const Expr& x, const Call& c) {
    return te::cast(x.dtype(), formula(widened(x), c));
  };
  define(ops, unary(name, summary, kFloats, roundedOnce, std::move(attrs)));
}

void defineFunction(Registry& ops, const char* name, const char* summary, Expr (*formula)(const Expr&)) {
  defineFunction(ops, name, summary, [formula](const Expr& x, const Call&) { return formula(x); });
}

void defineTrigonometry(Registry& ops) {
  defineFunction(ops, "tan", "Tangent.", [](const Expr& x) { return te::apply(Op::Sin, x) / te::apply(Op::Cos, x); });
  defineFunction(ops, "atan", "Inverse tangent.", arcTangent);
  defineFunction(ops, "asin", "Inverse sine.",
                 [](const Expr& x) { return 2 * arcTangent(x / (1 + root((1 - x) * (1 + x)))); });
  defineFunction(ops, "acos", "Inverse cosine.", [](const Expr& x) { return 2 * arcTangent(root((1 - x) / (1 + x))); });
  defineFunction(ops, "cosh", "Hyperbolic cosine.", hyperbolicCosine);
  defineFunction(ops, "sinh", "Hyperbolic sine.",
                 [](const Expr& x) { return te::apply(Op::Tanh, x) * hyperbolicCosine(x); });
  defineFunction(ops, "asinh", "Inverse hyperbolic sine.", [](const Expr& x) {
    return odd(x, areaFunction(magnitude(x), magnitude(x) + x * x / (1 + root(1 + x * x))));
  });
  defineFunction(ops, "acosh", "Inverse hyperbolic cosine.",
                 [](const Expr& x) { return areaFunction(x, x - 1 + root(x - 1) * root(x + 1)); });
  defineFunction(ops, "atanh", "Inverse hyperbolic tangent.",
                 [](const Expr& x) { return odd(x, 0.5 * logOnePlus(2 * magnitude(x) / (1 - magnitude(x)))); });
}

void defineActivations(Registry& ops) {
  defineFunction(ops, "nn.elu", "`x > 0 ? x : alpha * (exp(x) - 1)`.",
                 [](const Expr& x, const Call& c) {
                   return te::select(x > 0, x, c.attr("alpha").real() * expMinusOneBelowZero(x));
                 },
                 {{"alpha", Kind::Real, 1.0}});
  defineFunction(
      ops, "nn.hard_sigmoid", "`alpha * x + beta`, clipped to the range from 0 to 1.",
      [](const Expr& x, const Call& c) { return clamped(c.attr("alpha").real() * x + c.attr("beta").real(), 0, 1); },
      {{"alpha", Kind::Real, 0.2}, {"beta", Kind::Real, 0.5}});
  defineFunction(ops, "nn.hard_swish", "`x * clip(x/6 + 1/2, 0, 1)`.",
                 [](const Expr& x) { return x * clamped(x * (1.0 / 6) + 0.5, 0, 1); });
  defineFunction(ops, "nn.softplus", "`log(1 + exp(x))`, without overflow.", softplus);
  defineFunction(ops, "nn.softsign", "`x / (1 + abs(x))`.", [](const Expr& x) { return x / (1 + magnitude(x)); });
  defineFunction(ops, "nn.mish", "`x * tanh(nn.softplus(x))`.",
                 [](const Expr& x) { return x * te::apply(Op::Tanh, softplus(x)); });
}

}  // namespace

void defineDerivedMath(Registry& ops) {
  defineFunction(ops, "log1p", "`log(1 + x)`, accurate for small `x` too.", logOnePlus);
  defineFunction(ops, "expm1", "`exp(x) - 1`, accurate for small `x` too.", expMinusOne);
  defineTrigonometry(ops);
  defineActivations(ops);
  define(ops,
         {.name = "integer_power",
          .summary =
              "`lhs` to the power of `rhs`, for integers. It wraps, and a fraction truncates. The operands broadcast.",
          .inputs = {"lhs", "rhs"},
          .infer =
              [](const Call& c) {
                const Type& exponent = requireSameDType(c, 1, 0);
                const Type& base = requireDType(c, 0, kIntegers);
                return Type(base.dtype(), broadcastShapes(c, base.extents(), exponent.extents()));
              },
          .compute = [](const Call& c,
                        const Exprs& i) { return integerPower(broadcastInput(c, 0, i), broadcastInput(c, 1, i)); }});
}

}  // namespace irc::ops
