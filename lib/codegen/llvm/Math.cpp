#include <llvm/IR/PatternMatch.h>

#include <cmath>
#include <numbers>
#include <stdexcept>

#include "Operations.h"

// Float32 math as straight vector code. Coefficients are listed lowest power first. They minimise
// the largest relative error of the whole function (Lawson's iteration), rounded to float32 one at a time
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
/// r * coth(r), in r^2, for |r| <= ln(2) / 4.
constexpr double kCoth[] = {1, 0.333332509, -0.0221337322};
/// r * coth(r / 2), in r^2, for |r| <= ln(2) / 2. With this as c, e^r is (c + r) / (c - r).
constexpr double kCothOfHalf[] = {2, 0.16666618, -0.00276600639};
/// From 0 to `kErfIsOne`, erf(x) is to 1 - erf(x) as x + x^2 * kErf(x) is to the square of kErfcRoot(x).
/// Without FMA the largest error is 3.96 ulp, so try every float after changing a digit.
constexpr double kErf[] = {-0.396686316,  0.195333064,   0.0170288701,    0.00789805781,
                           0.00172165595, 0.00244846079, -0.000205609031, 0.000229951111};
constexpr double kErfcRoot[] = {0.941396236, -0.7178455, 0.185850129, -0.0163208712};
constexpr double kErfIsOne = 4;
/// log2((1 + s) / (1 - s)) / s, in s^2, for |s| <= 0.172. These are float64.
constexpr double kLog2OfRatio[] = {2.88539008179018, 0.9617966732528, 0.577083599753697, 0.411671911504116,
                                   0.340744010697904};

/// Constants in two parts. The first is short, so that its product with a small integer is exact even without FMA.
constexpr double kLn2High = 0x1.62e4p-1;
constexpr double kLn2Low = ln2 - kLn2High;
constexpr double kPiHigh = 0x1.921fb544p+1;
constexpr double kPiLow = 0x1.0b4611a626331p-33;

/// Adding one of these rounds a float to an integer, and leaves that integer in the low bits.
constexpr double kRounder = 0x1.8p23;
constexpr double kDoubleRounder = 0x1.8p52;

/// Scaled up by 2^kLift, one power of two serves for denormal results too. At e^kLiftedIsZero its bits are all zeros.
constexpr int kLift = 32;
constexpr double kLiftedIsZero = -(127 + kLift) * ln2;

class MathEmitter {
 public:
  explicit MathEmitter(VectorBuilder& builder) : b_(builder) {}

  LlvmValue exp(LlvmValue x) {
    namespace match = llvm::PatternMatch;
    const bool neverPositive = match::match(x, match::m_FNeg(match::m_FAbs(match::m_Value())));
    if (neverPositive && !fillsAvx512(x)) return expOfNegative(x);
    if (!neverPositive) x = atMost(b_, x, 89);
    // At this bound both factors below are exactly zero. A product that underflows is very slow on some CPUs, and
    // masked attention scores would meet one in every lane.
    if (!fillsAvx512(x)) x = atLeast(b_, x, -176);
    const auto [biased, n, r] = reduceByLn2(x, 2 * 127);
    LlvmValue mantissa = b_.mulAdd(r, polynomial(r, kExp), b_.real(x, 1));
    if (fillsAvx512(x)) {
      LlvmValue nonZero = b_.CreateFCmpUGE(x, b_.real(x, -104));
      return b_.inParts({mantissa, n, nonZero}, 16, [&](LlvmArgs part) {
        return b_.instruction("x86.avx512.mask.scalef.ps.512",
                              {part[0], part[1], b_.real(part[0], 0), part[2], b_.getInt32(kCurrentRounding)});
      });
    }
    // 2^n in two factors, since n may be beyond the exponents of normal floats.
    LlvmValue first = b_.CreateLShr(b_.asIntegers(biased), 1);
    LlvmValue second = b_.CreateSub(b_.asIntegers(biased), first);
    return b_.CreateFMul(b_.CreateFMul(mantissa, powerOfTwo(first)), powerOfTwo(second));
  }

  /// e^x / (e^x + 1). Taking e^x as a fraction too needs a far shorter polynomial, and no second division.
  LlvmValue sigmoid(LlvmValue x) {
    const auto [biased, n, r] = reduceByLn2(atLeast(b_, atMost(b_, x, 20), kLiftedIsZero), 127 + kLift);
    LlvmValue c = polynomial(square(r), kCothOfHalf);
    LlvmValue numerator = b_.CreateFMul(b_.CreateFAdd(c, r), powerOfTwo(biased));
    return b_.CreateFDiv(numerator, timesPlus(b_.CreateFSub(c, r), std::ldexp(1.0, kLift), numerator));
  }

  /// With e^2x = 2^n * (c + r) / (c - r) and h = (2^n - 1) / 2, this is (h * (c + r) + r) / (h * (c + r) + c).
  LlvmValue tanh(LlvmValue x) {
    LlvmValue sign = signOf(x);
    LlvmValue size = atMost(b_, abs(x), 10);
    const double rounder = kRounder + 126;
    LlvmValue biased = timesPlus(size, 2 * log2e, b_.real(x, rounder));
    LlvmValue r = timesPlus(plus(biased, -rounder), -ln2 / 2, size);
    LlvmValue c = polynomial(square(r), kCoth);
    LlvmValue h = plus(powerOfTwo(biased), -0.5);
    LlvmValue sum = b_.CreateFAdd(c, r);
    LlvmValue numerator = b_.mulAdd(h, sum, r);
    return withSign(sign, b_.CreateFDiv(numerator, b_.mulAdd(h, sum, c)));
  }

  /// Unlike a plain ratio of polynomials, this form never passes 1, and damps their rounding errors as it nears 1.
  LlvmValue erf(LlvmValue x) {
    LlvmValue sign = signOf(x);
    LlvmValue size = atMost(b_, abs(x), kErfIsOne);
    LlvmValue squared = square(size);
    LlvmValue part = b_.mulAdd(squared, polynomialInPairs(size, squared, kErf), size);
    LlvmValue root = polynomial(size, kErfcRoot);
    return withSign(sign, b_.CreateFDiv(part, b_.mulAdd(root, root, part)));
  }

  LlvmValue log(LlvmValue x) {
    const auto [mantissa, n] = decompose(x);
    LlvmValue f = plus(mantissa, -1);
    LlvmValue squared = square(f);
    LlvmValue result = timesPlus(n, ln2, b_.mulAdd(squared, polynomialInPairs(f, squared, kLog), f));
    return nanWhere(b_, b_.CreateFCmpOLT(x, b_.real(x, 0)), result);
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
    return nanWhere(b_, b_.CreateAnd(negative, b_.CreateNot(whole)), result);
  }

 private:
  LlvmValue abs(LlvmValue x) { return b_.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x); }
  LlvmValue plus(LlvmValue x, double c) { return b_.CreateFAdd(x, b_.real(x, c)); }
  LlvmValue times(LlvmValue x, double c) { return b_.CreateFMul(x, b_.real(x, c)); }
  LlvmValue timesPlus(LlvmValue x, double c, LlvmValue y) { return b_.mulAdd(x, b_.real(x, c), y); }
  LlvmValue equals(LlvmValue x, double c) { return b_.CreateFCmpOEQ(x, b_.real(x, c)); }
  LlvmValue square(LlvmValue x) { return b_.CreateFMul(x, x); }
  LlvmValue toDouble(LlvmValue x) { return emitCast(b_, DType::F32, DType::F64, x); }
  LlvmValue toFloat(LlvmValue x) { return emitCast(b_, DType::F64, DType::F32, x); }

  bool fillsAvx512(LlvmValue x) const { return b_.isa.has("avx512f") && lanesOf(x) >= 16; }

  /// Together these are copysign for a `size` that is not negative, with an instruction and a live register less.
  LlvmValue signOf(LlvmValue x) { return b_.CreateXor(b_.asIntegers(x), b_.asIntegers(abs(x))); }
  LlvmValue withSign(LlvmValue sign, LlvmValue size) {
    return b_.as(b_.getFloatTy(), b_.CreateOr(b_.asIntegers(size), sign));
  }

  LlvmValue polynomial(LlvmValue x, llvm::ArrayRef<double> coefficients) {
    LlvmValue sum = b_.real(x, coefficients.back());
    for (const double c : llvm::reverse(coefficients.drop_back())) sum = b_.mulAdd(sum, x, b_.real(x, c));
    return sum;
  }

  /// For an even number of coefficients: as many operations as Horner's rule, in a chain half as long.
  LlvmValue polynomialInPairs(LlvmValue x, LlvmValue squared, llvm::ArrayRef<double> coefficients) {
    if (coefficients.size() == 2) return polynomial(x, coefficients);
    LlvmValue higher = polynomialInPairs(x, squared, coefficients.drop_front(2));
    return b_.mulAdd(higher, squared, polynomial(x, coefficients.take_front(2)));
  }

  /// The float whose exponent field holds the low bits of `biased`.
  LlvmValue powerOfTwo(LlvmValue biased) {
    const bool single = laneBits(biased) == 32;
    return b_.as(single ? b_.getFloatTy() : b_.getDoubleTy(), b_.CreateShl(b_.asIntegers(biased), single ? 23 : 52));
  }

  /// A non-negative x as mantissa * 2^exponent, with the mantissa from sqrt(1/2) to sqrt(2). For 0, infinity and NaN,
  /// the exponent is the logarithm.
  std::pair<LlvmValue, LlvmValue> decompose(LlvmValue x) {
    if (fillsAvx512(x)) return decomposeOnAvx512(x);
    // Converting a denormal's bits normalises it. From there on, `bits` runs as if the exponent had no lower limit.
    LlvmValue given = b_.asIntegers(x);
    LlvmValue low = b_.CreateBinaryIntrinsic(llvm::Intrinsic::smin, given, b_.integer(given, 1 << 23));
    LlvmValue bits = b_.CreateAdd(b_.asIntegers(b_.CreateSIToFP(low, x->getType())), b_.CreateSub(given, low));
    LlvmValue rootHalf = b_.asIntegers(b_.real(x, std::numbers::sqrt2 / 2));
    bits = b_.CreateSub(bits, b_.CreateAdd(rootHalf, b_.integer(bits, 149 << 23)));
    LlvmValue mantissa = b_.as(b_.getFloatTy(), b_.CreateAdd(b_.CreateAnd(bits, 0x7fffff), rootHalf));
    LlvmValue exponent = b_.CreateSIToFP(b_.CreateAShr(bits, 23), x->getType());
    exponent = b_.CreateSelect(b_.CreateFCmpOLT(x, b_.real(x, INFINITY)), exponent, x);
    return {mantissa, b_.CreateSelect(equals(x, 0), b_.real(x, -INFINITY), exponent)};
  }

  std::pair<LlvmValue, LlvmValue> decomposeOnAvx512(LlvmValue x) {
    const auto extract = [&](const char* name, LlvmArgs immediates) {
      return b_.inParts(x, 16, [&](LlvmArgs part) {
        LlvmValues args(part);
        llvm::append_range(args, immediates);
        args.append({b_.real(part[0], 0), b_.getInt16(0xffff), b_.getInt32(kCurrentRounding)});
        return b_.instruction(name, args);
      });
    };
    LlvmValue positiveFromOneToTwo = b_.getInt32(0b0100);
    LlvmValue mantissa = extract("x86.avx512.mask.getmant.ps.512", positiveFromOneToTwo);
    LlvmValue exponent = extract("x86.avx512.mask.getexp.ps.512", {});
    LlvmValue large = b_.CreateFCmpOGT(mantissa, b_.real(x, std::numbers::sqrt2));
    return {b_.CreateSelect(large, times(mantissa, 0.5), mantissa),
            b_.CreateSelect(large, plus(exponent, 1), exponent)};
  }

  /// x as n * ln(2) + r. The low bits of `biased` hold n plus a bias.
  struct Reduced {
    LlvmValue biased;
    LlvmValue n;
    LlvmValue r;
  };

  Reduced reduceByLn2(LlvmValue x, int bias) {
    LlvmValue biased = timesPlus(x, log2e, b_.real(x, kRounder + bias));
    LlvmValue n = plus(biased, -(kRounder + bias));
    return {biased, n, timesPlus(n, -kLn2Low, timesPlus(n, -kLn2High, x))};
  }

  LlvmValue expOfNegative(LlvmValue x) {
    const auto [biased, n, r] = reduceByLn2(atLeast(b_, x, kLiftedIsZero), 127 + kLift);
    llvm::SmallVector<double> lowered{std::ldexp(1.0, -kLift)};
    for (const double c : kExp) lowered.push_back(std::ldexp(c, -kLift));
    return b_.CreateFMul(polynomial(r, lowered), powerOfTwo(biased));
  }

  /// With x = k * pi + r, where k is whole for the sine and half-way for the cosine, both are sin(r) but for the sign.
  LlvmValue sinOrCosOfSmall(Op op, LlvmValue x) {
    const double offset = op == Op::Sin ? 0 : 0.5;
    LlvmValue rounded = plus(timesPlus(x, std::numbers::inv_pi, b_.real(x, offset)), kRounder);
    LlvmValue k = toDouble(plus(plus(rounded, -kRounder), -offset));
    LlvmValue r = toFloat(timesPlus(k, -kPiLow, timesPlus(k, -kPiHigh, toDouble(x))));
    LlvmValue sine = b_.CreateFMul(r, polynomial(square(r), kSin));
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
    LlvmValue log2 = b_.mulAdd(s, polynomial(square(s), kLog2OfRatio), toDouble(exponent));
    LlvmValue power = atLeast(b_, atMost(b_, b_.CreateFMul(log2, toDouble(y)), 200), -200);
    const double rounder = kDoubleRounder + 1023;
    LlvmValue biased = plus(power, rounder);
    LlvmValue f = b_.CreateFSub(power, plus(biased, -rounder));
    LlvmValue scale = powerOfTwo(biased);
    return toFloat(b_.CreateFMul(b_.mulAdd(f, polynomial(f, kExp2), b_.real(f, 1)), scale));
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
