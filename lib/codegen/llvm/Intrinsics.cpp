#include <stdexcept>

#include "Operations.h"

namespace irc::codegen {
namespace {

/// An instruction on 32-bit lanes.
struct DotInstruction {
  Intrinsic intrinsic;
  const char* feature;
  int lanes;
  const char* name;
  /// It takes (sum, a, b). Otherwise it takes (a, b), and the sum is added after it.
  bool accumulates;
};

// The first row that the CPU has and the vector fills is used; the last such row pads a shorter vector.
// LLVM selects the AVX-VNNI encodings from the intrinsics that are named after AVX-512.
constexpr DotInstruction kDotInstructions[] = {
    {Intrinsic::DotBytes, "avx512vnni", 16, "x86.avx512.vpdpbusd.512", true},
    {Intrinsic::DotBytes, "avx512vnni", 8, "x86.avx512.vpdpbusd.256", true},
    {Intrinsic::DotBytes, "avx512vnni", 4, "x86.avx512.vpdpbusd.128", true},
    {Intrinsic::DotBytes, "avxvnni", 8, "x86.avx512.vpdpbusd.256", true},
    {Intrinsic::DotBytes, "avxvnni", 4, "x86.avx512.vpdpbusd.128", true},

    {Intrinsic::DotShorts, "avx512vnni", 16, "x86.avx512.vpdpwssd.512", true},
    {Intrinsic::DotShorts, "avx512bw", 16, "x86.avx512.pmaddw.d.512", false},
    {Intrinsic::DotShorts, "avx512vnni", 8, "x86.avx512.vpdpwssd.256", true},
    {Intrinsic::DotShorts, "avxvnni", 8, "x86.avx512.vpdpwssd.256", true},
    {Intrinsic::DotShorts, "avx2", 8, "x86.avx2.pmadd.wd", false},
    {Intrinsic::DotShorts, "sse2", 4, "x86.sse2.pmadd.wd", false},

    {Intrinsic::PairBytes, "avx512bw", 16, "x86.avx512.pmaddubs.w.512", false},
    {Intrinsic::PairBytes, "avx2", 8, "x86.avx2.pmadd.ub.sw", false},
    {Intrinsic::PairBytes, "ssse3", 4, "x86.ssse3.pmadd.ub.sw.128", false},

    {Intrinsic::DotBfloats, "avx512bf16", 16, "x86.avx512bf16.dpbf16ps.512", true},
    {Intrinsic::DotBfloats, "avx512bf16", 8, "x86.avx512bf16.dpbf16ps.256", true},
    {Intrinsic::DotBfloats, "avx512bf16", 4, "x86.avx512bf16.dpbf16ps.128", true},
};

const DotInstruction* findInstruction(const Isa& isa, Intrinsic intrinsic, int lanes) {
  const DotInstruction* found = nullptr;
  for (const DotInstruction& row : kDotInstructions) {
    if (row.intrinsic != intrinsic || !isa.has(row.feature)) continue;
    found = &row;
    if (row.lanes <= lanes) break;
  }
  return found;
}

LlvmValue applyInstruction(VectorBuilder& b, const DotInstruction& row, LlvmArgs args) {
  return b.inParts(args, row.lanes, [&](LlvmArgs part) {
    if (row.accumulates) return b.instruction(row.name, part);
    LlvmValue products = b.instruction(row.name, part.drop_front());
    return b.as(b.getInt32Ty(), b.CreateAdd(b.CreateBitCast(part[0], products->getType()), products));
  });
}

/// The low and the high half of each lane, extended to the whole lane.
struct Halves {
  LlvmValue low;
  LlvmValue high;
};

Halves signedHalves(VectorBuilder& b, LlvmValue x) {
  const int half = laneBits(x) / 2;
  return {b.CreateAShr(b.CreateShl(x, half), half), b.CreateAShr(x, half)};
}

/// The even and the odd bytes of a's uint8 and b's int8 values, in 16-bit lanes.
std::pair<Halves, Halves> widenBytes(VectorBuilder& b, LlvmValue x, LlvmValue y) {
  LlvmValue pairs = b.as(b.getInt16Ty(), x);
  LlvmValue even = b.CreateAnd(pairs, 0xff);
  LlvmValue odd = b.CreateLShr(pairs, 8);
  return {{even, odd}, signedHalves(b, b.as(b.getInt16Ty(), y))};
}

LlvmValue addProducts(VectorBuilder& b, LlvmValue sum, Halves x, Halves y) {
  sum = b.CreateAdd(sum, b.CreateMul(x.low, y.low));
  return b.CreateAdd(sum, b.CreateMul(x.high, y.high));
}

LlvmValue dotBytesOnArm(VectorBuilder& b, LlvmArgs args) {
  return b.inParts(args, 4, [&](LlvmArgs part) {
    llvm::Type* overloads[] = {part[0]->getType(), b.vectorOf(b.getInt8Ty(), 16)};
    if (b.isa.has("i8mm")) return b.instruction("aarch64.neon.usdot", part, overloads);
    // Both operands must be signed: a * b = (a - 128) * b - (-128) * b.
    LlvmValue minus128 = b.integer(part[0], 0x80808080);
    LlvmValue sum = b.instruction("aarch64.neon.sdot", {part[0], b.CreateXor(part[1], minus128), part[2]}, overloads);
    return b.CreateSub(sum, b.instruction("aarch64.neon.sdot", {b.integer(sum, 0), minus128, part[2]}, overloads));
  });
}

LlvmValue dotBytesByShorts(VectorBuilder& b, LlvmArgs args) {
  // vpmaddubsw would be shorter, but it saturates each pair at int16, and 2 * 255 * 127 does not fit.
  const auto [x, y] = widenBytes(b, args[1], args[2]);
  const auto dot = [&](LlvmValue sum, LlvmValue p, LlvmValue q) {
    return emitIntrinsic(b, Intrinsic::DotShorts, DType::I32, {sum, b.as(b.getInt32Ty(), p), b.as(b.getInt32Ty(), q)});
  };
  return dot(dot(args[0], x.low, y.low), x.high, y.high);
}

LlvmValue dotBfloats(VectorBuilder& b, LlvmArgs args) {
  const auto low = [&](LlvmValue word) { return b.as(b.getFloatTy(), b.CreateShl(word, 16)); };
  const auto high = [&](LlvmValue word) { return b.as(b.getFloatTy(), b.CreateAnd(word, 0xffff0000)); };
  // The high pair comes first, as in vdpbf16ps.
  LlvmValue sum = b.mulAdd(high(args[1]), high(args[2]), args[0]);
  return b.mulAdd(low(args[1]), low(args[2]), sum);
}

LlvmValue mulAdd(VectorBuilder& b, DType dtype, LlvmArgs args) {
  const DType wide = isHalf(dtype) ? DType::F32 : dtype;
  LlvmValues operands;
  for (LlvmValue arg : args) operands.push_back(emitCast(b, dtype, wide, arg));
  return emitCast(b, wide, dtype, b.mulAdd(operands[1], operands[2], operands[0]));
}

}  // namespace

LlvmValue emitIntrinsic(VectorBuilder& b, Intrinsic intrinsic, DType dtype, LlvmArgs args) {
  if (intrinsic == Intrinsic::DotShorts && laneBits(args[2]) == 16) {
    LlvmValue bytes = b.as(b.getInt8Ty(), args[2]);
    LlvmValue shorts = b.CreateSExt(bytes, b.shapedLike(bytes, b.getInt16Ty()));
    return emitIntrinsic(b, intrinsic, dtype, {args[0], args[1], b.as(b.getInt32Ty(), shorts)});
  }
  if (const DotInstruction* row = findInstruction(b.isa, intrinsic, lanesOf(args[0]))) {
    return applyInstruction(b, *row, args);
  }
  switch (intrinsic) {
    case Intrinsic::DotBytes:
      return b.isa.has("i8mm") || b.isa.has("dotprod") ? dotBytesOnArm(b, args) : dotBytesByShorts(b, args);
    case Intrinsic::DotShorts: return addProducts(b, args[0], signedHalves(b, args[1]), signedHalves(b, args[2]));
    case Intrinsic::DotBfloats: return dotBfloats(b, args);
    case Intrinsic::PairBytes: {
      const auto [x, y] = widenBytes(b, args[1], args[2]);
      return b.as(b.getInt32Ty(), addProducts(b, b.as(b.getInt16Ty(), args[0]), x, y));
    }
    case Intrinsic::AddHalves:
      return emitIntrinsic(b, Intrinsic::DotShorts, dtype,
                           {b.integer(args[0], 0), args[0], b.integer(args[0], 0x10001)});
    case Intrinsic::MulAdd: return mulAdd(b, dtype, args);
    case Intrinsic::Word:
    case Intrinsic::CrossedPair:
    case Intrinsic::AnyInTile:
    case Intrinsic::ZeroUnless: break;
  }
  throw std::logic_error("unknown intrinsic");
}

}  // namespace irc::codegen
