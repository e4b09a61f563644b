#include <llvm/IR/PatternMatch.h>

#include <algorithm>
#include <cmath>

#include "Operations.h"

// The conversions of 16-bit floats are written out, because without the newer instructions LLVM calls a library
// routine for each lane, and bfloat16's own instruction flushes denormals.
namespace irc::codegen {
namespace {

bool convertsFloat16(const VectorBuilder& b) { return b.isa.has("f16c") || b.isa.isArm(); }

LlvmValue toInteger(VectorBuilder& b, int bits, LlvmValue x) {
  return b.CreateZExtOrTrunc(x, b.shapedLike(x, b.getIntNTy(bits)));
}

LlvmValue widenHalf(VectorBuilder& b, DType dtype, LlvmValue half) {
  if (dtype == DType::F16 && convertsFloat16(b)) {
    return b.CreateFPExt(b.as(b.getHalfTy(), half), b.shapedLike(half, b.getFloatTy()));
  }
  LlvmValue bits = toInteger(b, 32, half);
  if (dtype == DType::BF16) return b.as(b.getFloatTy(), b.CreateShl(bits, 16));
  LlvmValue size = b.CreateAnd(bits, 0x7fff);
  // The multiplication corrects the exponent's bias, and normalises denormals.
  LlvmValue unscaled = b.as(b.getFloatTy(), b.CreateShl(size, 13));
  LlvmValue result = b.asIntegers(b.CreateFMul(unscaled, b.real(unscaled, 0x1p112)));
  LlvmValue nonFinite = b.CreateICmpSGE(size, b.integer(size, 0x7c00));
  result = b.CreateOr(result, b.CreateSelect(nonFinite, b.integer(size, 0x7f800000), b.integer(size, 0)));
  return b.as(b.getFloatTy(), b.CreateOr(result, b.CreateShl(b.CreateAnd(bits, 0x8000), 16)));
}

/// Shifts right by `dropped` bits, rounding ties to even.
LlvmValue shiftRounding(VectorBuilder& b, LlvmValue bits, int dropped) {
  LlvmValue odd = b.CreateAnd(b.CreateLShr(bits, dropped), 1);
  LlvmValue belowHalf = b.integer(bits, (int64_t{1} << (dropped - 1)) - 1);
  return b.CreateLShr(b.CreateAdd(b.CreateAdd(bits, belowHalf), odd), dropped);
}

LlvmValue narrowToHalf(VectorBuilder& b, DType dtype, LlvmValue x) {
  if (dtype == DType::F16 && convertsFloat16(b))
    return b.asIntegers(b.CreateFPTrunc(x, b.shapedLike(x, b.getHalfTy())));
  LlvmValue bits = b.asIntegers(x);
  LlvmValue isNan = b.CreateFCmpUNO(x, x);
  if (dtype == DType::BF16) {
    return toInteger(b, 16, b.CreateSelect(isNan, b.integer(bits, 0x7fc0), shiftRounding(b, bits, 16)));
  }
  LlvmValue size = atMost(b, b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x), 0x1p16);
  LlvmValue normal = shiftRounding(b, b.CreateSub(b.asIntegers(size), b.integer(bits, (127 - 15) << 23)), 13);
  // Floats from one half up are as far apart as float16's denormals, so the addition does the rounding.
  LlvmValue half = b.real(x, 0.5);
  LlvmValue denormal = b.CreateSub(b.asIntegers(b.CreateFAdd(size, half)), b.asIntegers(half));
  LlvmValue result = b.CreateSelect(b.CreateFCmpOLT(size, b.real(x, 0x1p-14)), denormal, normal);
  result = b.CreateSelect(isNan, b.integer(bits, 0x7e00), result);
  return toInteger(b, 16, b.CreateOr(result, b.CreateAnd(b.CreateLShr(bits, 16), 0x8000)));
}

/// A float64 as the float32 toward zero, with the last bit set if that lost anything. Rounding this to fewer bits
/// gives what rounding the original would.
LlvmValue narrowToOdd(VectorBuilder& b, LlvmValue x) {
  LlvmValue nearest = b.CreateFPTrunc(x, b.shapedLike(x, b.getFloatTy()));
  LlvmValue size = b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, x);
  LlvmValue nearestSize = b.CreateUnaryIntrinsic(llvm::Intrinsic::fabs, b.CreateFPExt(nearest, x->getType()));
  LlvmValue bits = b.asIntegers(nearest);
  bits = b.CreateAdd(bits, b.CreateSExt(b.CreateFCmpOGT(nearestSize, size), bits->getType()));
  return b.as(b.getFloatTy(), b.CreateOr(bits, b.CreateZExt(b.CreateFCmpONE(nearestSize, size), bits->getType())));
}

/// A float32 on its way to a small integer, as `round(real) + offset`. A quantizer ends in these steps, and the
/// conversion can do each of them for less.
struct Level {
  LlvmValue real;
  bool roundsToEven = false;
  int offset = 0;
  bool nanIsHighest = false;
};

Level asLevel(LlvmValue x, double highest) {
  using namespace llvm::PatternMatch;
  namespace id = llvm::Intrinsic;
  Level level{x};
  LlvmValue inner = nullptr;
  llvm::FCmpInst::Predicate order{};
  const auto top = m_SpecificFP(highest);
  if (match(x, m_Select(m_FCmp(order, m_Value(inner), top), m_Deferred(inner), top)) &&
      order == llvm::FCmpInst::FCMP_OLT) {
    level = {.real = inner, .nanIsHighest = true};
  }
  LlvmValue rounded = level.real;
  double offset = 0;
  if (const llvm::APFloat* term = nullptr; match(rounded, m_c_FAdd(m_Value(inner), m_APFloat(term)))) {
    offset = term->convertToDouble();
    if (!term->isInteger() || std::abs(offset) > highest + 1) return level;
    rounded = inner;
  }
  const bool toEven = match(rounded, m_Intrinsic<id::roundeven>(m_Value(inner)));
  if (!toEven && !match(rounded, m_Intrinsic<id::trunc>(m_Value(inner)))) return level;
  return {inner, toEven, static_cast<int>(offset), level.nanIsHighest};
}

/// x86's conversion to int32, which gives the lowest value for NaN and for whatever does not fit.
LlvmValue convertOnX86(VectorBuilder& b, LlvmValue x, bool roundsToEven) {
  const int lanes = std::clamp(lanesOf(x), 4, b.isa.registerBytes() / 4);
  const char* kind = roundsToEven ? "cvt" : "cvtt";
  return b.inParts(x, lanes, [&](LlvmArgs part) {
    if (lanes == 4) return b.instruction(fmt::format("x86.sse2.{}ps2dq", kind), part);
    if (lanes == 8) return b.instruction(fmt::format("x86.avx.{}.ps2dq.256", kind), part);
    return b.instruction(fmt::format("x86.avx512.mask.{}ps2dq.512", kind),
                         {part[0], b.real(part[0], 0), b.getInt16(0xffff), b.getInt32(kCurrentRounding)});
  });
}

/// Narrows signed integers, in the form that LLVM turns into saturating packs.
LlvmValue saturate(VectorBuilder& b, DType to, LlvmValue x) {
  x = b.CreateBinaryIntrinsic(llvm::Intrinsic::smax, x, b.integer(x, te::lowest(to).integer()));
  x = b.CreateBinaryIntrinsic(llvm::Intrinsic::smin, x, b.integer(x, te::highest(to).integer()));
  return toInteger(b, 8 * byteSize(to), x);
}

/// Whether `x` is known to be from 0 to `limit`, because it adds up bools with constant weights as a search does.
/// LLVM's own analysis does not look deep enough.
bool isCountUpTo(LlvmValue x, uint64_t limit) {
  using namespace llvm::PatternMatch;
  LlvmValue flag = nullptr;
  LlvmValue rest = nullptr;
  const llvm::APInt* factor = nullptr;
  if (limit == 0) return false;
  if (match(x, m_ZExt(m_Value(flag)))) return laneBits(flag) == 1;
  if (match(x, m_c_Mul(m_Value(rest), m_APInt(factor))) && factor->ugt(1)) {
    return isCountUpTo(rest, limit / factor->getZExtValue());
  }
  return match(x, m_c_Add(m_Value(rest), m_ZExt(m_Value(flag)))) && laneBits(flag) == 1 && isCountUpTo(rest, limit - 1);
}

/// `floatToInteger` from a vector of float32 to 8 or 16 bits.
LlvmValue floatsToSmallIntegersOnX86(VectorBuilder& b, DType to, LlvmValue x) {
  const double highest = te::highest(to).real();
  const Level level = asLevel(x, highest);
  x = level.real;
  LlvmValue top = b.real(x, highest - level.offset);
  // Packs supply the lower bound, also for what the conversion cannot hold. AVX-512 narrows faster without them.
  const bool packs = !b.isa.has("avx512bw");
  const bool boundedLater = packs && (byteSize(to) == 1 || level.offset == 0);
  if (level.nanIsHighest) {
    x = b.CreateSelect(b.CreateFCmpOLT(x, top), x, top);
  } else {
    if (isSigned(to)) x = b.CreateSelect(b.CreateFCmpORD(x, x), x, b.real(x, -level.offset));
    x = atMost(b, x, highest - level.offset);
  }
  if (!boundedLater) {
    LlvmValue bottom = b.real(x, te::lowest(to).real() - level.offset);
    x = b.CreateSelect(b.CreateFCmpOGT(x, bottom), x, bottom);
  }
  LlvmValue steps = convertOnX86(b, x, level.roundsToEven);
  if (level.offset != 0) {
    if (boundedLater) steps = saturate(b, DType::I16, steps);
    LlvmValue offset = b.integer(steps, level.offset);
    steps =
        boundedLater ? b.CreateBinaryIntrinsic(llvm::Intrinsic::sadd_sat, steps, offset) : b.CreateAdd(steps, offset);
  }
  return packs ? saturate(b, to, steps) : toInteger(b, 8 * byteSize(to), steps);
}

/// Truncates and saturates; NaN gives 0.
LlvmValue floatToInteger(VectorBuilder& b, DType to, LlvmValue x) {
  namespace id = llvm::Intrinsic;
  const int bits = 8 * byteSize(to);
  const bool sign = isSigned(to);
  llvm::Type* type = b.shapedLike(x, b.getIntNTy(bits));
  // On x86, LLVM does these lane by lane.
  if (b.isa.isArm()) return b.CreateIntrinsic(sign ? id::fptosi_sat : id::fptoui_sat, {type, x->getType()}, {x});
  if (b.isa.isX86() && bits < 32 && laneBits(x) == 32 && lanesOf(x) > 1) return floatsToSmallIntegersOnX86(b, to, x);

  const double end = std::ldexp(1.0, sign ? bits - 1 : bits);
  LlvmValue zero = b.real(x, 0);
  x = sign ? atLeast(b, b.CreateSelect(b.CreateFCmpORD(x, x), x, zero), -end)
           : b.CreateSelect(b.CreateFCmpOGT(x, zero), x, zero);
  if (bits >= 32) {
    LlvmValue converted = sign ? b.CreateFPToSI(x, type) : b.CreateFPToUI(x, type);
    const llvm::APInt highest = sign ? llvm::APInt::getSignedMaxValue(bits) : llvm::APInt::getMaxValue(bits);
    return b.CreateSelect(b.CreateFCmpOGE(x, b.real(x, end)), llvm::ConstantInt::get(type, highest), converted);
  }
  return b.CreateTrunc(b.CreateFPToSI(atMost(b, x, end - 1), b.shapedLike(x, b.getInt32Ty())), type);
}

}  // namespace

LlvmValue emitCast(VectorBuilder& b, DType from, DType to, LlvmValue value) {
  if (from == to) return value;
  if (isHalf(from)) return emitCast(b, DType::F32, to, widenHalf(b, from, value));
  if (isHalf(to)) {
    const bool fitsFloat32 = from == DType::F32 || byteSize(from) < 4;
    LlvmValue wide = emitCast(b, from, fitsFloat32 ? DType::F32 : DType::F64, value);
    return narrowToHalf(b, to, fitsFloat32 ? wide : narrowToOdd(b, wide));
  }
  if (to == DType::Bool) return isFloat(from) ? b.CreateFCmpUNE(value, b.real(value, 0)) : b.CreateIsNotNull(value);
  llvm::Type* type = b.typeOf({to, lanesOf(value)});
  if (isFloat(from)) return isFloat(to) ? b.CreateFPCast(value, type) : floatToInteger(b, to, value);
  // Widening straight from memory saves the shuffles that spread a register, but LLVM splits no volatile load.
  auto* load = llvm::dyn_cast<llvm::LoadInst>(value);
  if (load && byteSize(to) >= 4 * byteSize(from) && lanesOf(value) * byteSize(to) > b.isa.registerBytes()) {
    load->setVolatile(false);
  }
  // Before AVX-512, x86 narrows with saturation in half the instructions that wrapping takes.
  const bool packs = b.isa.isX86() && !b.isa.has("avx512bw") && lanesOf(value) > 1 && from == DType::I32;
  if (packs && to == DType::U8 && isCountUpTo(value, UINT8_MAX)) return saturate(b, to, value);
  if (!isFloat(to)) return b.CreateIntCast(value, type, isSigned(from));
  if (from == DType::Bool) return b.CreateSelect(value, llvm::ConstantFP::get(type, 1), llvm::ConstantFP::get(type, 0));
  return isSigned(from) ? b.CreateSIToFP(value, type) : b.CreateUIToFP(value, type);
}

}  // namespace irc::codegen
