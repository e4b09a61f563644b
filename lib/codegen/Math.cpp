#include <llvm/IR/PatternMatch.h>

#include <cmath>
#include <numbers>
#include <stdexcept>

#include "Operations.h"

// Float32 math as straight vector code. Coefficients are listed lowest power first. Unless they are a Taylor series,
// they minimise the largest relative error of the whole function (Lawson's iteration), rounded to float32 one at a time
// with the rest fitted again.
namespace irc::codegen {
namespace {

using std::numbers::ln2;
using std::numbers::log2e;
using te::Op;

/// (e^r - 1) / r for |r| <= ln(2) / 2.
constexpr double kExp[] = {0.999999702, 0.499991477, 0.166676491, 0.0418981574, 0.00828962028};
/// (2^f - 1) / f for |f| <= 1/2.
constexpr double kExp2[] = {0.693147182, 0.240226492, 0.0555036739, 0.00961830746, 0.00133873895, 0.000153836547};
/// (log(1 + f) - f) / f^2 for 1 + f from sqrt(1/2) to sqrt(2).
constexpr double kLog[] = {-0.499999911, 0.333339483, -0.250017852, 0.199621558,
                           -0.165700272, 0.149167836, -0.143099159, 0.0874053612};
/// sin(r) / r, in r^2, for |r| <= 1.6.
constexpr double kSin[] = {1, -0.166666582, 0.00833303016, -0.000198068417, 2.59946614e-06};
/// log2(1 - erf(x)) / x for x from 0 to `kErfIsOne`.
constexpr double kErf[] = {-1.62790704,     -0.918444693,   -0.148321569,   0.0278522093,
                           -0.000265111215, -0.00182816724, 0.000557353895, -5.9753871e-05};
constexpr double kErfIsOne = 3.95;
/// Taylor series for pow: atanh(s) / s in s^2, and e^z.
constexpr double kAtanh[] = {1, 1. / 3, 1. / 5, 1. / 7, 1. / 9, 1. / 11, 1. / 13};
constexpr double kExpSeries[] = {1, 1, 1. / 2, 1. / 6, 1. / 24, 1. / 120, 1. / 720, 1. / 5040, 1. / 40320};

/// Constants in two parts. The first is short, so that its product with a small integer is exact even without FMA.
constexpr double kLn2High = 0x1.62e4p-1;
constexpr double kLn2Low = ln2 - kLn2High;
constexpr double kPiHigh = 0x1.921fb544p+1;
constexpr double kPiLow = 0x1.0b4611a626331p-33;

/// Adding one of these rounds a float to an integer, and leaves that integer in the low bits.
constexpr double kRounder = 0x1.8p23;
constexpr double kDoubleRounder = 0x1.8p52;

class MathEmitter {
 public:
  explicit MathEmitter(VectorBuilder& builder) : b_(builder) {}

  LlvmValue exp(LlvmValue x) { return expWithoutOverflow(atMost(b_, x, 89)); }

  LlvmValue sigmoid(LlvmValue x) {
    // 1 / (1 + exp(-x)) would overflow where the result is a denormal.
    LlvmValue small = expWithoutOverflow(b_.CreateFNeg(abs(x)));
    return b_.CreateFDiv(b_.CreateSelect(isNegative(x), small, b_.real(x, 1)), plus(small, 1));
  }

  LlvmValue tanh(LlvmValue x) {
    LlvmValue grown = exp2MinusOne(atMost(b_, abs(x), 10), b_.real(x, 2 * log2e));
    return b_.CreateCopySign(b_.CreateFDiv(grown, plus(grown, 2)), x);
  }

  LlvmValue erf(LlvmValue x) {
    LlvmValue size = atMost(b_, abs(x), kErfIsOne);
    return b_.CreateCopySign(exp2MinusOne(size, polynomial(size, kErf)), x);
  }

  LlvmValue log(LlvmValue x) {
    const auto [mantissa, n] = decompose(x);
    LlvmValue f = plus(mantissa, -1);
    LlvmValue result = timesPlus(n, ln2, b_.mulAdd(b_.CreateFMul(f, f), polynomial(f, kLog), f));
    return b_.CreateSelect(b_.CreateFCmpOLT(x, b_.real(x, 0)), b_.real(x, NAN), result);
  }

  LlvmValue sinOrCos(Op op, LlvmValue x) {
    LlvmValue large = b_.CreateFCmpOGT(abs(x), b_.real(x, 0x1p15));
    LlvmValue near = sinOrCosOfSmall(op, x);
    // Only the large lanes take libm's value, so that a result does not depend on its neighbours.
    const auto withLibm = [&] { return b_.CreateSelect(large, b_.libm(op == Op::Sin ? "sin" : "cos", x), near); };
    return b_.unlessRare(b_.anyLane(large), [&] { return near; }, withLibm);
  }

  LlvmValue pow(LlvmValue x, LlvmValue y) {
    if (LlvmValue simple = powByConstant(x, y)) return simple;
    LlvmValue size = abs(x);
    LlvmValue result = powOfPositive(size, y);
    const auto isWhole = [&](LlvmValue v) { return b_.CreateFCmpOEQ(emitApply(b_, Op::Trunc, DType::F32, v), v); };
    LlvmValue whole = isWhole(y);
    LlvmValue odd = b_.CreateAnd(whole, b_.CreateNot(isWhole(times(y, 0.5))));
    result = b_.CreateSelect(odd, b_.CreateCopySign(result, x), result);
    LlvmValue one = b_.CreateOr(equals(y, 0), b_.CreateAnd(equals(size, 1), equals(abs(y), INFINITY)));
    result = b_.CreateSelect(b_.CreateOr(one, equals(x, 1)), b_.real(x, 1), result);
    LlvmValue negative = b_.CreateAnd(b_.CreateFCmpOLT(x, b_.real(x, 0)), b_.CreateFCmpOGT(x, b_.real(x, -INFINITY)));
    return b_.CreateSelect(b_.CreateAnd(negative, b_.CreateNot(whole)), b_.real(x, NAN), result);
  }

 private:
  LlvmValue abs(LlvmValue x) { return b_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x); }
  LlvmValue plus(LlvmValue x, double c) { return b_.CreateFAdd(x, b_.real(x, c)); }
  LlvmValue times(LlvmValue x, double c) { return b_.CreateFMul(x, b_.real(x, c)); }
  LlvmValue timesPlus(LlvmValue x, double c, LlvmValue y) { return b_.mulAdd(x, b_.real(x, c), y); }
  LlvmValue equals(LlvmValue x, double c) { return b_.CreateFCmpOEQ(x, b_.real(x, c)); }
  LlvmValue isNegative(LlvmValue x) { return b_.CreateIsNeg(b_.asIntegers(x)); }
  LlvmValue toDouble(LlvmValue x) { return emitCast(b_, DType::F32, DType::F64, x); }
  LlvmValue toFloat(LlvmValue x) { return emitCast(b_, DType::F64, DType::F32, x); }

  LlvmValue polynomial(LlvmValue x, llvm::ArrayRef<double> coefficients) {
    LlvmValue sum = b_.real(x, coefficients.back());
    for (const double c : llvm::reverse(coefficients.drop_back())) sum = b_.mulAdd(sum, x, b_.real(x, c));
    return sum;
  }

  /// The float whose exponent field holds the low bits of `biased`.
  LlvmValue powerOfTwo(LlvmValue biased) {
    const bool single = laneBits(biased) == 32;
    return b_.as(single ? b_.getFloatTy() : b_.getDoubleTy(), b_.CreateShl(b_.asIntegers(biased), single ? 23 : 52));
  }

  /// A non-negative x as mantissa * 2^exponent, with the mantissa from sqrt(1/2) to sqrt(2). For 0, infinity and NaN,
  /// the exponent is the logarithm.
  std::pair<LlvmValue, LlvmValue> decompose(LlvmValue x) {
    LlvmValue rootHalf = b_.asIntegers(b_.real(x, std::numbers::sqrt2 / 2));
    LlvmValue denormal = b_.CreateFCmpOLT(x, b_.real(x, 0x1p-126));
    LlvmValue bits = b_.CreateSub(b_.asIntegers(b_.CreateSelect(denormal, times(x, 0x1p23), x)), rootHalf);
    LlvmValue mantissa = b_.as(b_.getFloatTy(), b_.CreateAdd(b_.CreateAnd(bits, 0x7fffff), rootHalf));
    LlvmValue exponent = b_.CreateSIToFP(b_.CreateAShr(bits, 23), x->getType());
    exponent = b_.CreateFSub(exponent, b_.CreateSelect(denormal, b_.real(x, 23), b_.real(x, 0)));
    exponent = b_.CreateSelect(b_.CreateFCmpOLT(x, b_.real(x, INFINITY)), exponent, x);
    return {mantissa, b_.CreateSelect(equals(x, 0), b_.real(x, -INFINITY), exponent)};
  }

  /// For x up to 89.
  LlvmValue expWithoutOverflow(LlvmValue x) {
    const bool scales = b_.isa.has("avx512f") && lanesOf(x) >= 16;
    // At this bound both factors below are exactly zero. A product that underflows is very slow on some CPUs, and
    // masked attention scores would meet one in every lane.
    if (!scales) x = atLeast(b_, x, -176);
    const double rounder = kRounder + 2 * 127;
    LlvmValue biased = timesPlus(x, log2e, b_.real(x, rounder));
    LlvmValue n = plus(biased, -rounder);
    LlvmValue r = timesPlus(n, -kLn2Low, timesPlus(n, -kLn2High, x));
    LlvmValue mantissa = b_.mulAdd(r, polynomial(r, kExp), b_.real(x, 1));
    if (scales) {
      LlvmValue nonZero = b_.CreateFCmpUGE(x, b_.real(x, -104));
      return b_.inParts({mantissa, n, nonZero}, 16, [&](LlvmArgs part) {
        LlvmValue currentRounding = b_.getInt32(4);
        return b_.instruction("x86.avx512.mask.scalef.ps.512",
                              {part[0], part[1], b_.real(part[0], 0), part[2], currentRounding});
      });
    }
    // 2^n in two factors, since n may be beyond the exponents of normal floats.
    LlvmValue first = b_.CreateLShr(b_.asIntegers(biased), 1);
    LlvmValue second = b_.CreateSub(b_.asIntegers(biased), first);
    return b_.CreateFMul(b_.CreateFMul(mantissa, powerOfTwo(first)), powerOfTwo(second));
  }

  /// 2^(u * v) - 1, accurate near zero too, for products well within the range of exponents.
  LlvmValue exp2MinusOne(LlvmValue u, LlvmValue v) {
    LlvmValue rounder = b_.real(u, kRounder + 127);
    LlvmValue biased = b_.mulAdd(u, v, rounder);
    LlvmValue f = b_.mulAdd(u, v, b_.CreateFSub(rounder, biased));
    LlvmValue scale = powerOfTwo(biased);
    return b_.mulAdd(b_.CreateFMul(scale, f), polynomial(f, kExp2), plus(scale, -1));
  }

  /// With x = k * pi + r, where k is whole for the sine and half-way for the cosine, both are sin(r) but for the sign.
  LlvmValue sinOrCosOfSmall(Op op, LlvmValue x) {
    const double offset = op == Op::Sin ? 0 : 0.5;
    LlvmValue rounded = plus(timesPlus(x, std::numbers::inv_pi, b_.real(x, offset)), kRounder);
    LlvmValue k = toDouble(plus(plus(rounded, -kRounder), -offset));
    LlvmValue r = toFloat(timesPlus(k, -kPiLow, timesPlus(k, -kPiHigh, toDouble(x))));
    LlvmValue sine = b_.CreateFMul(r, polynomial(b_.CreateFMul(r, r), kSin));
    sine = atLeast(b_, atMost(b_, sine, 1), -1);
    return b_.as(b_.getFloatTy(), b_.CreateXor(b_.asIntegers(sine), b_.CreateShl(b_.asIntegers(rounded), 31)));
  }

  /// Null unless y is one of the usual exponents.
  LlvmValue powByConstant(LlvmValue x, LlvmValue y) {
    const auto is = [&](double c) { return llvm::PatternMatch::match(y, llvm::PatternMatch::m_SpecificFP(c)); };
    if (is(1)) return x;
    if (is(2)) return b_.CreateFMul(x, x);
    if (is(3)) return b_.CreateFMul(b_.CreateFMul(x, x), x);
    if (is(4)) return powByConstant(b_.CreateFMul(x, x), b_.real(x, 2));
    if (is(-1)) return b_.CreateFDiv(b_.real(x, 1), x);
    if (is(-0.5)) return b_.CreateFDiv(b_.real(x, 1), powByConstant(x, b_.real(x, 0.5)));
    if (!is(0.5)) return nullptr;
    LlvmValue root = abs(b_.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, x));
    return b_.CreateSelect(equals(x, -INFINITY), b_.real(x, INFINITY), root);
  }

  /// 2^(y * log2(x)) in float64, since the exponent's error is multiplied by up to 128.
  LlvmValue powOfPositive(LlvmValue x, LlvmValue y) {
    const auto [mantissa, exponent] = decompose(x);
    LlvmValue m = toDouble(mantissa);
    LlvmValue s = b_.CreateFDiv(plus(m, -1), plus(m, 1));
    LlvmValue log2 = b_.mulAdd(times(s, 2 * log2e), polynomial(b_.CreateFMul(s, s), kAtanh), toDouble(exponent));
    LlvmValue power = atLeast(b_, atMost(b_, b_.CreateFMul(log2, toDouble(y)), 200), -200);
    const double rounder = kDoubleRounder + 1023;
    LlvmValue biased = plus(power, rounder);
    LlvmValue z = times(b_.CreateFSub(power, plus(biased, -rounder)), ln2);
    return toFloat(b_.CreateFMul(polynomial(z, kExpSeries), powerOfTwo(biased)));
  }

  VectorBuilder& b_;
};

LlvmValue sigmoidOfDouble(VectorBuilder& b, LlvmValue x) {
  LlvmValue small = b.libm("exp", b.CreateFNeg(b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x)));
  LlvmValue one = b.real(x, 1);
  return b.CreateFDiv(b.CreateSelect(b.CreateFCmpOLT(x, b.real(x, 0)), small, one), b.CreateFAdd(small, one));
}

}  // namespace

LlvmValue emitMath(VectorBuilder& b, Op op, LlvmArgs args) {
  MathEmitter math(b);
  LlvmValue x = args[0];
  const bool single = laneBits(x) == 32;
  switch (op) {
    case Op::Exp: return single ? math.exp(x) : b.libm("exp", x);
    case Op::Log: return single ? math.log(x) : b.libm("log", x);
    case Op::Erf: return single ? math.erf(x) : b.libm("erf", x);
    case Op::Tanh: return single ? math.tanh(x) : b.libm("tanh", x);
    case Op::Sigmoid: return single ? math.sigmoid(x) : sigmoidOfDouble(b, x);
    case Op::Sin: return single ? math.sinOrCos(op, x) : b.libm("sin", x);
    case Op::Cos: return single ? math.sinOrCos(op, x) : b.libm("cos", x);
    case Op::Pow: return single ? math.pow(x, args[1]) : b.libm("pow", args);
    default: throw std::logic_error(fmt::format("no code for operation {} on floats", static_cast<int>(op)));
  }
}

}  // namespace irc::codegen
