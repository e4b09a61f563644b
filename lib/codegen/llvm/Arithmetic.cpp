#include <llvm/IR/PatternMatch.h>

#include <cmath>
#include <stdexcept>

#include "Operations.h"

namespace irc::codegen {
namespace {

using te::Op;
namespace match = llvm::PatternMatch;

[[noreturn]] void unsupported(Op op, DType dtype) {
  throw std::logic_error(fmt::format("no code for operation {} on {}", static_cast<int>(op), dtype));
}

/// Rounds toward zero. The divisor is not 0, and the quotient does not overflow.
LlvmValue quotient(VectorBuilder& b, bool isSigned, LlvmValue x, LlvmValue y) {
  if (lanesOf(x) == 1 || laneBits(x) == 64 || llvm::isa<llvm::Constant>(y)) {
    return isSigned ? b.CreateSDiv(x, y) : b.CreateUDiv(x, y);
  }
  // There is no vector instruction for integers, but a float with spare bits never rounds up to the next integer.
  llvm::Type* real = b.shapedLike(x, laneBits(x) == 32 ? b.getDoubleTy() : b.getFloatTy());
  const auto toReal = [&](LlvmValue v) { return isSigned ? b.CreateSIToFP(v, real) : b.CreateUIToFP(v, real); };
  LlvmValue dividend = toReal(x);
  LlvmValue exact = b.CreateFDiv(dividend, toReal(y));
  return isSigned ? b.CreateFPToSI(exact, x->getType()) : b.CreateFPToUI(exact, x->getType());
}

LlvmValue divide(VectorBuilder& b, Op op, bool isSigned, LlvmValue x, LlvmValue y) {
  const bool wantsQuotient = op == Op::Div || op == Op::FloorDiv;
  const bool roundsDown = op == Op::FloorDiv || op == Op::FloorMod;
  const llvm::APInt* constant = nullptr;
  const bool byPositive = match::match(y, match::m_APInt(constant)) && constant->isStrictlyPositive();
  if (byPositive && (roundsDown || !isSigned) && constant->isPowerOf2()) {
    if (!wantsQuotient) return b.CreateAnd(x, *constant - 1);
    return isSigned ? b.CreateAShr(x, constant->logBase2()) : b.CreateLShr(x, constant->logBase2());
  }

  LlvmValue zero = b.integer(x, 0);
  // Spare lanes may be undefined, and an undefined divisor could be taken for zero.
  if (!byPositive && lanesOf(y) > 1) y = b.CreateFreeze(y);
  LlvmValue byZero = b.CreateICmpEQ(y, zero);
  LlvmValue byMinusOne = isSigned ? b.CreateICmpEQ(y, b.integer(y, -1)) : byZero;
  LlvmValue q = quotient(b, isSigned, x, b.CreateSelect(b.CreateOr(byZero, byMinusOne), b.integer(y, 1), y));
  // Masking -x with the divisor gives the quotient by -1 and by 0. Unsigned, only 0 is special.
  if (!byPositive) q = b.CreateSelect(b.CreateOr(byZero, byMinusOne), b.CreateAnd(b.CreateNeg(x), y), q);
  if (op == Op::Div || (wantsQuotient && !isSigned)) return q;
  LlvmValue r = b.CreateSub(x, b.CreateMul(q, y));
  if (!roundsDown || !isSigned) return r;

  LlvmValue overshot = byPositive ? b.CreateICmpSLT(r, zero)
                                  : b.CreateAnd(b.CreateAnd(b.CreateICmpNE(r, zero), b.CreateNot(byZero)),
                                                b.CreateICmpSLT(b.CreateXor(r, y), zero));
  LlvmValue minusOne = b.CreateSExt(overshot, x->getType());
  return wantsQuotient ? b.CreateAdd(q, minusOne) : b.CreateAdd(r, b.CreateAnd(y, minusOne));
}

LlvmValue shift(VectorBuilder& b, Op op, bool isSigned, LlvmValue x, LlvmValue count) {
  LlvmValue last = b.integer(x, laneBits(x) - 1);
  LlvmValue fits = b.CreateICmpULE(count, last);
  if (op == Op::ShiftRight && isSigned) return b.CreateAShr(x, b.CreateSelect(fits, count, last));
  LlvmValue shifted = op == Op::ShiftLeft ? b.CreateShl(x, count) : b.CreateLShr(x, count);
  return b.CreateSelect(fits, shifted, b.integer(x, 0));
}

LlvmValue add(VectorBuilder& b, LlvmValue x, LlvmValue y) {
  // Counting a comparison is one masked addition on AVX-512, but LLVM would first turn the mask into a vector.
  const auto* widened = llvm::dyn_cast<llvm::ZExtInst>(y);
  if (widened != nullptr && widened->getSrcTy()->isIntOrIntVectorTy(1) && lanesOf(x) > 1 && b.isa.has("avx512bw"))
    return b.CreateSelect(widened->getOperand(0), b.CreateAdd(x, b.integer(x, 1)), x);
  return b.CreateAdd(x, y);
}

LlvmValue applyToIntegers(VectorBuilder& b, Op op, DType dtype, LlvmValue x, LlvmValue y) {
  namespace id = llvm::Intrinsic;
  const bool sign = isSigned(dtype);
  const bool logical = dtype == DType::Bool;
  switch (op) {
    case Op::Add: return add(b, x, y);
    case Op::Sub: return b.CreateSub(x, y);
    case Op::Mul: return b.CreateMul(x, y);
    case Op::Div:
    case Op::Mod:
    case Op::FloorDiv:
    case Op::FloorMod: return divide(b, op, sign, x, y);
    case Op::Min: return logical ? b.CreateAnd(x, y) : b.CreateBinaryIntrinsic(sign ? id::smin : id::umin, x, y);
    case Op::Max: return logical ? b.CreateOr(x, y) : b.CreateBinaryIntrinsic(sign ? id::smax : id::umax, x, y);
    case Op::ShiftLeft:
    case Op::ShiftRight: return shift(b, op, sign, x, y);
    case Op::And: return b.CreateAnd(x, y);
    case Op::Or: return b.CreateOr(x, y);
    case Op::Xor: return b.CreateXor(x, y);
    case Op::Eq: return b.CreateICmpEQ(x, y);
    case Op::Ne: return b.CreateICmpNE(x, y);
    case Op::Lt: return sign ? b.CreateICmpSLT(x, y) : b.CreateICmpULT(x, y);
    case Op::Le: return sign ? b.CreateICmpSLE(x, y) : b.CreateICmpULE(x, y);
    case Op::Neg: return b.CreateNeg(x);
    case Op::Abs: return sign ? b.CreateBinaryIntrinsic(id::abs, x, b.getFalse()) : x;
    case Op::Not: return b.CreateNot(x);
    default: unsupported(op, dtype);
  }
}

bool isNeverNan(LlvmValue x) {
  return match::match(x, match::m_NonNaN()) || llvm::isa<llvm::SIToFPInst, llvm::UIToFPInst>(x);
}

LlvmValue extremum(VectorBuilder& b, Op op, LlvmValue x, LlvmValue y) {
  if (b.isa.isArm()) return op == Op::Min ? b.CreateMinimum(x, y) : b.CreateMaximum(x, y);
  if (isNeverNan(y)) std::swap(x, y);
  // One instruction on x86, which gives y if either is NaN.
  LlvmValue picked = b.CreateSelect(op == Op::Min ? b.CreateFCmpOLT(x, y) : b.CreateFCmpOGT(x, y), x, y);
  if (isNeverNan(x)) return picked;
  if (b.isa.has("avx512f")) return b.CreateSelect(b.CreateFCmpORD(x, x), picked, x);
  return nanWhere(b, b.CreateFCmpUNO(x, x), picked);
}

LlvmValue magnitude(VectorBuilder& b, LlvmValue x) { return b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x); }

/// Floor, Ceil, Trunc or RoundEven.
LlvmValue roundToInteger(VectorBuilder& b, Op op, LlvmValue x) {
  namespace id = llvm::Intrinsic;
  if (b.isa.has("sse4.1") || b.isa.isArm()) {
    return b.CreateUnaryIntrinsic(op == Op::Floor   ? id::floor
                                  : op == Op::Ceil  ? id::ceil
                                  : op == Op::Trunc ? id::trunc
                                                    : id::roundeven,
                                  x);
  }
  // LLVM would call libm for each lane. From `whole` up, floats are integers, so adding it rounds to even.
  LlvmValue whole = b.real(x, laneBits(x) == 32 ? 0x1p23 : 0x1p52);
  LlvmValue size = magnitude(b, x);
  LlvmValue rounded =
      b.CreateSelect(b.CreateFCmpOLT(size, whole), b.CreateFSub(b.CreateFAdd(size, whole), whole), size);
  const auto oneIf = [&](LlvmValue condition) { return b.CreateSelect(condition, b.real(x, 1), b.real(x, 0)); };
  if (op == Op::Trunc) rounded = b.CreateFSub(rounded, oneIf(b.CreateFCmpOGT(rounded, size)));
  rounded = b.CreateCopySign(rounded, x);
  if (op == Op::Floor) return b.CreateFSub(rounded, oneIf(b.CreateFCmpOGT(rounded, x)));
  if (op == Op::Ceil) return b.CreateCopySign(b.CreateFAdd(rounded, oneIf(b.CreateFCmpOLT(rounded, x))), x);
  return rounded;
}

LlvmValue roundTiesAway(VectorBuilder& b, LlvmValue x) {
  if (b.isa.isArm()) return b.CreateUnaryIntrinsic(llvm::Intrinsic::round, x);
  // With a full half, the largest float below one half would round up to 1.
  const double nearlyHalf = laneBits(x) == 32 ? std::nextafter(0.5F, 0.0F) : std::nextafter(0.5, 0.0);
  return roundToInteger(b, Op::Trunc, b.CreateFAdd(x, b.CreateCopySign(b.real(x, nearlyHalf), x)));
}

LlvmValue applyToFloats(VectorBuilder& b, Op op, LlvmArgs args) {
  LlvmValue x = args.front();
  LlvmValue y = args.back();
  switch (op) {
    case Op::Add: return b.CreateFAdd(x, y);
    case Op::Sub: return b.CreateFSub(x, y);
    case Op::Mul: return b.CreateFMul(x, y);
    case Op::Div: return b.CreateFDiv(x, y);
    case Op::Mod: return b.libm("fmod", args);
    case Op::FloorDiv: return roundToInteger(b, Op::Floor, b.CreateFDiv(x, y));
    case Op::FloorMod: return b.CreateFSub(x, b.CreateFMul(applyToFloats(b, Op::FloorDiv, args), y));
    case Op::Min:
    case Op::Max: return extremum(b, op, x, y);
    case Op::Eq: return b.CreateFCmpOEQ(x, y);
    case Op::Ne: return b.CreateFCmpUNE(x, y);
    case Op::Lt: return b.CreateFCmpOLT(x, y);
    case Op::Le: return b.CreateFCmpOLE(x, y);
    case Op::Neg: return b.CreateFNeg(x);
    case Op::Abs: return magnitude(b, x);
    case Op::Sqrt: return b.CreateUnaryIntrinsic(llvm::Intrinsic::sqrt, x);
    case Op::Floor:
    case Op::Ceil:
    case Op::Trunc:
    case Op::RoundEven: return roundToInteger(b, op, x);
    case Op::Round: return roundTiesAway(b, x);
    default: return emitMath(b, op, args);
  }
}

}  // namespace

LlvmValue atMost(VectorBuilder& b, LlvmValue x, double bound) { return extremum(b, Op::Min, b.real(x, bound), x); }
LlvmValue atLeast(VectorBuilder& b, LlvmValue x, double bound) { return extremum(b, Op::Max, b.real(x, bound), x); }

LlvmValue nanWhere(VectorBuilder& b, LlvmValue condition, LlvmValue otherwise) {
  if (b.isa.has("avx512f") || lanesOf(otherwise) == 1) {
    return b.CreateSelect(condition, b.real(otherwise, NAN), otherwise);
  }
  // All ones is a NaN, and `or` is cheaper than a blend.
  LlvmValue bits = b.asIntegers(otherwise);
  return b.CreateBitCast(b.CreateOr(bits, b.CreateSExt(condition, bits->getType())), otherwise->getType());
}

LlvmValue emitApply(VectorBuilder& b, Op op, DType dtype, LlvmArgs args) {
  if (!isFloat(dtype)) return applyToIntegers(b, op, dtype, args.front(), args.back());
  if (!isHalf(dtype)) return applyToFloats(b, op, args);
  LlvmValues wide;
  for (LlvmValue arg : args) wide.push_back(emitCast(b, dtype, DType::F32, arg));
  LlvmValue result = applyToFloats(b, op, wide);
  return laneBits(result) == 1 ? result : emitCast(b, DType::F32, dtype, result);
}

LlvmValue emitSelect(VectorBuilder& b, LlvmValue condition, LlvmValue then, LlvmValue otherwise) {
  llvm::FCmpInst::Predicate order{};
  const llvm::APFloat* slope = nullptr;
  const bool leaks = match::match(condition, match::m_FCmp(order, match::m_AnyZeroFP(), match::m_Specific(then))) &&
                     order == llvm::FCmpInst::FCMP_OLT &&
                     match::match(otherwise, match::m_c_FMul(match::m_Specific(then), match::m_APFloat(slope)));
  // With such a slope, `x > 0 ? x : slope * x` picks the larger side, which is one instruction on x86.
  if (leaks && slope->convertToDouble() > 0 && slope->convertToDouble() <= 1)
    condition = b.CreateFCmpOGT(then, otherwise);
  return b.CreateSelect(condition, then, otherwise);
}

LlvmValue emitFold(VectorBuilder& b, Op op, loop::Type type, LlvmValue vector) {
  if (type.lanes < lanesOf(vector)) {
    // Spare lanes get a value that changes nothing: for most operations, a copy of the first lane.
    LlvmValue neutral = vector;
    if (op == Op::Add || op == Op::Xor || op == Op::Mul) {
      LlvmValue number = llvm::ConstantFP::get(b.shapedLike(vector, b.getFloatTy()), op == Op::Mul ? 1.0 : -0.0);
      neutral = emitCast(b, DType::F32, type.dtype, number);
    }
    llvm::SmallVector<int, 64> pattern;
    for (int i = 0; i < lanesOf(vector); ++i) pattern.push_back(i < type.lanes ? i : lanesOf(vector));
    vector = b.shuffle(vector, neutral, pattern);
  }
  if (type.dtype == DType::Bool && (op == Op::Or || op == Op::Max)) return b.anyLane(vector);
  if (type.dtype == DType::Bool && (op == Op::And || op == Op::Min)) return b.allLanes(vector);
  // Below the smallest register, the upper lanes just come along.
  const int fewestLanes = 16 / byteSize(type.dtype);
  for (int half = lanesOf(vector) / 2; half > 0; half /= 2) {
    const int lanes = std::min(std::max(half, fewestLanes), lanesOf(vector));
    llvm::SmallVector<int, 64> upper;
    for (int i = 0; i < lanes; ++i) upper.push_back(half + i % half);
    vector = emitApply(b, op, type.dtype, {b.slice(vector, 0, lanes), b.shuffle(vector, nullptr, upper)});
  }
  return b.lane(vector, 0);
}

}  // namespace irc::codegen
