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
  Expr logarithm = te::apply(Op::Log, sum);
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
  Expr power = te::apply(Op::Exp, x);
  return te::surrogate(te::select(x > 0.5, power - 1, small), [&] { return power; });
}

/// The angle from 0 to pi/2 whose tangent is `rise / run`. Neither is negative, and they are not both 0 or infinite.
Expr acuteAngle(const Expr& rise, const Expr& run) {
  const Expr isSteep = rise > run;
  const Expr reduced = te::select(isSteep, run, rise) / te::select(isSteep, rise, run);
  // Halving the angle leaves a tangent below 0.42, so that each term of the series gains over 2.5 bits.
  const Expr t = reduced / (1 + root(1 + reduced * reduced));
  Expr series = te::like(rise, 0);
  for (int k = rise.dtype() == DType::F64 ? 20 : 8; k >= 0; --k) series = 1.0 / (2 * k + 1) - t * t * series;
  const Expr angle = 2 * t * series;
  return te::select(isSteep, std::numbers::pi / 2 - angle, angle);
}

Expr arcTangent(const Expr& x) { return odd(x, acuteAngle(magnitude(x), te::like(x, 1))); }

Expr angleOf(const Expr& y, const Expr& x) {
  const auto hasSign = [](const Expr& e) {
    return te::reinterpret(e.dtype() == DType::F64 ? DType::I64 : DType::I32, e) < 0;
  };
  // Two zeros and two infinities have no quotient.
  const Expr diagonal = te::select(te::eq(y, 0), te::like(y, 0), te::like(y, std::numbers::pi / 4));
  const Expr acute = te::select(te::eq(magnitude(y), magnitude(x)), diagonal, acuteAngle(magnitude(y), magnitude(x)));
  const Expr angle = te::select(hasSign(x), std::numbers::pi - acute, acute);
  return te::surrogate(te::select(hasSign(y), -angle, angle), [&] {
    // These differ from the angle by constants, and have no kink on the axes.
    const Expr flat = te::select(te::eq(x, 0), te::like(x, 0), arcTangent(y / x));
    return te::select(magnitude(y) > magnitude(x), -arcTangent(x / y), flat);
  });
}

/// Adds neighbouring counts of 1, 2, 4 bits and so on, each in the bits that it takes.
Expr countBits(const Expr& value) {
  const int bits = 8 * byteSize(value.dtype());
  const DType dtype = bits == 8 ? DType::U8 : bits == 16 ? DType::U16 : bits == 32 ? DType::U32 : DType::U64;
  const auto inEachByte = [&](const Expr& e, int64_t mask) {
    return te::apply(Op::And, e, te::integer(dtype, mask * 0x0101010101010101));
  };
  Expr counts = te::cast(dtype, value);
  counts = counts - inEachByte(counts >> 1, 0x55);
  counts = inEachByte(counts, 0x33) + inEachByte(counts >> 2, 0x33);
  counts = inEachByte(counts + (counts >> 4), 0x0f);
  for (int shift = 8; shift < bits; shift *= 2) counts = counts + (counts >> shift);
  return te::cast(value.dtype(), te::apply(Op::And, counts, te::integer(dtype, 2 * bits - 1)));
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
  define(ops,
         binary("atan2", "The angle from -pi to pi of the point whose y is `lhs` and whose x is `rhs`.", kFloats,
                [](const Expr& y, const Expr& x) { return te::cast(y.dtype(), angleOf(widened(y), widened(x))); }));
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
  defineFunction(ops, "nn.silu", "`x * sigmoid(x)`.", [](const Expr& x) { return x * te::apply(Op::Sigmoid, x); });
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
  define(ops, binary("integer_power", "`lhs` to the power of `rhs`, for integers. It wraps, and a fraction truncates.",
                     kIntegers, integerPower));
  define(ops, unary("popcount", "The number of bits that are set.", kIntegers,
                    [](const Expr& x, const Call&) { return countBits(x); }));
}

}  // namespace irc::ops
