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

/// Truncates and saturates; NaN gives 0.
LlvmValue floatToInteger(VectorBuilder& b, DType to, LlvmValue x) {
  namespace id = llvm::Intrinsic;
  const int bits = 8 * byteSize(to);
  const bool sign = isSigned(to);
  llvm::Type* type = b.shapedLike(x, b.getIntNTy(bits));
  // On x86, LLVM does these lane by lane.
  if (b.isa.isArm()) return b.CreateIntrinsic(sign ? id::fptosi_sat : id::fptoui_sat, {type, x->getType()}, {x});

  const double end = std::ldexp(1.0, sign ? bits - 1 : bits);
  LlvmValue zero = b.real(x, 0);
  x = sign ? atLeast(b, b.CreateSelect(b.CreateFCmpORD(x, x), x, zero), -end)
           : b.CreateSelect(b.CreateFCmpOGT(x, zero), x, zero);
  if (bits >= 32) {
    LlvmValue converted = sign ? b.CreateFPToSI(x, type) : b.CreateFPToUI(x, type);
    const llvm::APInt highest = sign ? llvm::APInt::getSignedMaxValue(bits) : llvm::APInt::getMaxValue(bits);
    return b.CreateSelect(b.CreateFCmpOGE(x, b.real(x, end)), llvm::ConstantInt::get(type, highest), converted);
  }
  LlvmValue word = b.CreateFPToSI(atMost(b, x, end - 1), b.shapedLike(x, b.getInt32Ty()));
  if (lanesOf(x) > 1 && !b.isa.has("avx512bw")) {
    // These change nothing, but LLVM turns them and the truncation into saturating packs.
    word = b.CreateBinaryIntrinsic(id::smax, word, b.integer(word, sign ? -static_cast<int64_t>(end) : 0));
    word = b.CreateBinaryIntrinsic(id::smin, word, b.integer(word, static_cast<int64_t>(end) - 1));
  }
  return b.CreateTrunc(word, type);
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
  if (!isFloat(to)) return b.CreateIntCast(value, type, isSigned(from));
  if (from == DType::Bool) return b.CreateSelect(value, llvm::ConstantFP::get(type, 1), llvm::ConstantFP::get(type, 0));
  return isSigned(from) ? b.CreateSIToFP(value, type) : b.CreateUIToFP(value, type);
}

}  // namespace irc::codegen
