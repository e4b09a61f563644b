#include "Operations.h"

namespace irc::codegen {
namespace {

constexpr llvm::Align kAnyAlignment;
/// No system has smaller pages.
constexpr int kPageBytes = 4096;

int bytesOf(llvm::Type* type) { return lanesOf(type) * static_cast<int>(type->getScalarSizeInBits()) / 8; }

llvm::Instruction* tagged(Address address, llvm::Instruction* access) {
  access->setMetadata(llvm::LLVMContext::MD_tbaa, address.tag);
  return access;
}

LlvmValue load(VectorBuilder& b, Address from, llvm::Type* type) {
  return tagged(from, b.CreateAlignedLoad(type, from.pointer, kAnyAlignment));
}

llvm::Instruction* store(VectorBuilder& b, Address to, LlvmValue value) {
  return tagged(to, b.CreateAlignedStore(value, to.pointer, kAnyAlignment));
}

Address elementAt(VectorBuilder& b, Address start, llvm::Type* element, LlvmValue index) {
  return {b.CreateGEP(element, start.pointer, index), start.tag};
}

LlvmValue firstLanes(VectorBuilder& b, int lanes, int active) {
  return b.sequence(b.vectorOf(b.getInt1Ty(), lanes), [&](int i) { return i < active ? 1 : 0; });
}

bool hasMaskedLoad(const Isa& isa, llvm::Type* type) {
  return lanesOf(type) > 1 && (isa.has("avx512bw") || (isa.has("avx") && type->getScalarSizeInBits() >= 32));
}

LlvmValue maskedLoad(VectorBuilder& b, Address from, llvm::Type* type, LlvmValue mask) {
  return tagged(from, b.CreateMaskedLoad(type, from.pointer, kAnyAlignment, mask, llvm::Constant::getNullValue(type)));
}

/// LLVM would branch on every lane. But a page can be read as a whole if any of it can, so one plain load serves
/// unless it reaches into a second page with some lanes left out.
LlvmValue emulateMaskedLoad(VectorBuilder& b, Address from, llvm::Type* type, LlvmValue mask) {
  llvm::Type* element = type->getScalarType();
  LlvmValue harmless = b.stackSlot(type);
  // The stand-in is on the stack, so these loads cannot carry the buffer's tag.
  const Address start{b.CreateSelect(b.anyLane(mask), from.pointer, harmless)};
  if (lanesOf(type) == 1) return load(b, start, type);
  LlvmValue inPage = b.CreateAnd(b.CreatePtrToInt(from.pointer, b.getInt64Ty()), kPageBytes - 1);
  LlvmValue straddles = b.CreateICmpSGT(inPage, b.getInt64(kPageBytes - bytesOf(type)));
  const auto eachLane = [&] {
    return b.laneByLane(type, b.boolsToBytes(mask), [&](LlvmArgs wanted, LlvmValue lane) {
      LlvmValue pointer = elementAt(b, from, element, lane).pointer;
      return load(b, {b.CreateSelect(b.CreateIsNotNull(wanted[0]), pointer, harmless)}, element);
    });
  };
  return b.unlessRare(straddles, [&] { return load(b, start, type); }, eachLane);
}

/// Whether the first `active` lanes are whole registers and at most one narrower access.
bool isPlainAccess(const Isa& isa, llvm::Type* type, int active) {
  const int rest = active * static_cast<int>(type->getScalarSizeInBits()) / 8 % isa.registerBytes();
  return (rest & (rest - 1)) == 0;
}

/// Calls `each(first, lanes)` for runs of a power of two of lanes that together are the first `active`.
void forEachRun(int active, llvm::function_ref<void(int, int)> each) {
  for (int first = 0; first < active;) {
    const int lanes = static_cast<int>(llvm::bit_floor(static_cast<unsigned>(active - first)));
    each(first, lanes);
    first += lanes;
  }
}

}  // namespace

LlvmValue emitLoad(VectorBuilder& b, Address from, llvm::Type* type, int active, LlvmValue mask) {
  const int lanes = lanesOf(type);
  if (mask) {
    if (lanesOf(mask) == 1) mask = b.splat(mask, lanes);
    if (active < lanes) mask = b.CreateAnd(mask, firstLanes(b, lanes, active));
    return hasMaskedLoad(b.isa, type) ? maskedLoad(b, from, type, mask) : emulateMaskedLoad(b, from, type, mask);
  }
  if (active == lanes) {
    // Otherwise instruction selection gathers neighbouring vector loads into one place, and spills what they load.
    const bool keepsItsPlace = lanes > 1 && b.isa.isX86();
    return tagged(from, b.CreateAlignedLoad(type, from.pointer, kAnyAlignment, keepsItsPlace));
  }
  if (hasMaskedLoad(b.isa, type) && !isPlainAccess(b.isa, type, active)) {
    return maskedLoad(b, from, type, firstLanes(b, lanes, active));
  }
  // The other lanes are zeros, since leftover bits could be denormals, which are slow.
  llvm::Type* element = type->getScalarType();
  LlvmValue result = llvm::Constant::getNullValue(type);
  forEachRun(active, [&](int first, int count) {
    LlvmValue run = load(b, elementAt(b, from, element, b.getInt64(first)), b.vectorOf(element, count));
    llvm::SmallVector<int, 64> pattern;
    for (int i = 0; i < lanes; ++i) pattern.push_back(i >= first && i < first + count ? lanes + i - first : i);
    result = b.shuffle(result, b.slice(run, 0, lanes), pattern);
  });
  return result;
}

void emitStore(VectorBuilder& b, Address to, LlvmValue value, int active) {
  // AVX2 has masked stores too, but on AMD they are slower than three narrow ones.
  if (b.isa.has("avx512bw") && !isPlainAccess(b.isa, value->getType(), active)) {
    tagged(to, b.CreateMaskedStore(value, to.pointer, kAnyAlignment, firstLanes(b, lanesOf(value), active)));
    return;
  }
  llvm::Type* element = value->getType()->getScalarType();
  forEachRun(active, [&](int first, int count) {
    store(b, elementAt(b, to, element, b.getInt64(first)), b.slice(value, first, count));
  });
}

void emitMaskedStore(VectorBuilder& b, Address to, LlvmValue value, LlvmValue mask) {
  const auto masked = [&] { tagged(to, b.CreateMaskedStore(value, to.pointer, kAnyAlignment, mask)); };
  if (b.isa.has("avx512bw")) return masked();
  // Elsewhere that is slow, and only the last vector of a remainder needs it.
  b.ifElse(b.allLanes(mask), [&] { store(b, to, value); }, masked);
}

void emitStreamingStore(VectorBuilder& b, Address to, LlvmValue value) {
  const int alignment = std::min(bytesOf(value->getType()), b.isa.registerBytes());
  if (!b.isa.isX86() || alignment < 16) {
    store(b, to, value);
    return;
  }
  const auto stream = [&] {
    llvm::Instruction* access = tagged(to, b.CreateAlignedStore(value, to.pointer, llvm::Align(alignment)));
    access->setMetadata(llvm::LLVMContext::MD_nontemporal,
                        llvm::MDNode::get(b.getContext(), llvm::ConstantAsMetadata::get(b.getInt32(1))));
  };
  LlvmValue aligned = b.CreateIsNull(b.CreateAnd(b.CreatePtrToInt(to.pointer, b.getInt64Ty()), alignment - 1));
  b.ifElse(aligned, stream, [&] { store(b, to, value); });
}

void emitStreamFence(VectorBuilder& b) {
  if (b.isa.isX86()) b.instruction("x86.sse.sfence", {});
}

LlvmValue emitGather(VectorBuilder& b, Address from, llvm::Type* element, LlvmValue indices, int active) {
  const int lanes = lanesOf(indices);
  llvm::Type* type = b.vectorOf(element, lanes);
  LlvmValue result = llvm::Constant::getNullValue(type);
  if (b.fastGather && active >= 8 && element->getScalarSizeInBits() >= 32) {
    LlvmValue pointers = elementAt(b, from, element, indices).pointer;
    return tagged(from, b.CreateMaskedGather(type, pointers, kAnyAlignment, firstLanes(b, lanes, active), result));
  }
  for (int i = 0; i < active; ++i) {
    result = b.withLane(result, i, load(b, elementAt(b, from, element, b.lane(indices, i)), element));
  }
  return result;
}

void emitScatter(VectorBuilder& b, Address to, LlvmValue indices, LlvmValue value, int active) {
  llvm::Type* element = value->getType()->getScalarType();
  for (int i = 0; i < active; ++i) store(b, elementAt(b, to, element, b.lane(indices, i)), b.lane(value, i));
}

}  // namespace irc::codegen
