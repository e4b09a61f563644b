#include <llvm/IR/PatternMatch.h>

#include <bit>

#include "Operations.h"

namespace irc::codegen {

/// An instruction that picks each lane from a small table in registers.
struct LookupEmitter::Permute {
  enum Form : uint8_t {
    /// (table, index), where the index is taken modulo `entries`. A table shorter than the register is repeated.
    OneRegister,
    /// (first half, index, second half), modulo `entries`.
    TwoRegisters,
    /// pshufb: 16 entries, repeated; a negative index gives zero. Up to four of them make one look-up.
    ZeroingChain,
    /// NEON's tbl: (16 entries..., index); an index past them gives zero.
    RegisterList,
  };

  const char* feature;
  int entryBytes;
  int lanes;
  int entries;
  Form form;
  const char* name;
};

namespace {

using Permute = LookupEmitter::Permute;

// Of two rows that would need as many instructions of one width, the first is cheaper.
constexpr Permute kPermutes[] = {
    {"avx512vbmi", 1, 64, 64, Permute::OneRegister, "x86.avx512.permvar.qi.512"},
    {"avx512vbmi", 1, 64, 128, Permute::TwoRegisters, "x86.avx512.vpermi2var.qi.512"},
    {"avx512bw", 1, 64, 64, Permute::ZeroingChain, "x86.avx512.pshuf.b.512"},
    {"avx2", 1, 32, 64, Permute::ZeroingChain, "x86.avx2.pshuf.b"},
    {"ssse3", 1, 16, 64, Permute::ZeroingChain, "x86.ssse3.pshuf.b.128"},
    {"neon", 1, 16, 16, Permute::RegisterList, "aarch64.neon.tbl1"},
    {"neon", 1, 16, 32, Permute::RegisterList, "aarch64.neon.tbl2"},
    {"neon", 1, 16, 64, Permute::RegisterList, "aarch64.neon.tbl4"},

    {"avx512bw", 2, 32, 32, Permute::OneRegister, "x86.avx512.permvar.hi.512"},
    {"avx512bw", 2, 32, 64, Permute::TwoRegisters, "x86.avx512.vpermi2var.hi.512"},

    {"avx512f", 4, 16, 16, Permute::OneRegister, "x86.avx512.permvar.sf.512"},
    {"avx512f", 4, 16, 32, Permute::TwoRegisters, "x86.avx512.vpermi2var.ps.512"},
    {"avx", 4, 8, 4, Permute::OneRegister, "x86.avx.vpermilvar.ps.256"},
    {"avx2", 4, 8, 8, Permute::OneRegister, "x86.avx2.permps"},

    {"avx512f", 8, 8, 8, Permute::OneRegister, "x86.avx512.permvar.df.512"},
    {"avx512f", 8, 8, 16, Permute::TwoRegisters, "x86.avx512.vpermi2var.pd.512"},
};

/// Past this many permutes and their blends, loads from memory are faster.
constexpr int kMostPermutes = 4;
constexpr int kMostSelects = 4;
/// Wider entries are looked up byte by byte in a table of up to this size.
constexpr int kMostBytesOfWideEntries = 128;

/// How many entries one table operand of `permute` holds.
int entriesPerRegister(const Permute& permute) {
  if (permute.form == Permute::OneRegister) return permute.entries;
  return permute.form == Permute::TwoRegisters ? permute.entries / 2 : 16;
}

/// The row that needs the fewest instructions, and of those the narrowest. Null if none is worth using.
const Permute* choosePermute(const Isa& isa, int entryBytes, int entries, int lanes) {
  const auto cost = [&](const Permute& row) {
    const int perInstruction = row.form == Permute::ZeroingChain ? 16 : row.entries;
    return std::pair(std::max(entries / perInstruction, 1) * std::max(lanes / row.lanes, 1), row.lanes);
  };
  const Permute* best = nullptr;
  for (const Permute& row : kPermutes) {
    if (row.entryBytes != entryBytes || entries > kMostPermutes * row.entries || !isa.has(row.feature)) continue;
    if (!best || cost(row) < cost(*best)) best = &row;
  }
  return best;
}

LlvmValues tableRegisters(VectorBuilder& b, const Permute& permute, LlvmValue table) {
  const int step = entriesPerRegister(permute);
  const int entries = lanesOf(table);
  LlvmValues registers;
  for (int first = 0; first < entries; first += step) {
    llvm::SmallVector<int, 64> pattern;
    for (int i = 0; i < permute.lanes; ++i) pattern.push_back((first + i % step) % entries);
    registers.push_back(b.shuffle(table, nullptr, pattern));
  }
  if (permute.form == Permute::ZeroingChain) {
    // Link k of a chain answers for all indices from 16 k up, so it must cancel what the link before it gives.
    for (int k = static_cast<int>(registers.size()) - 1; k > 0; --k) {
      if (k % (permute.entries / step) != 0) registers[k] = b.CreateXor(registers[k], registers[k - 1]);
    }
  }
  return registers;
}

/// One look-up in at most `permute.entries` entries.
LlvmValue permuteOnce(VectorBuilder& b, const Permute& permute, LlvmArgs registers, LlvmValue index) {
  if (permute.form == Permute::OneRegister) return b.instruction(permute.name, {registers[0], index});
  if (permute.form == Permute::TwoRegisters) return b.instruction(permute.name, {registers[0], index, registers[1]});
  if (permute.form == Permute::RegisterList) {
    LlvmValues args(registers);
    args.push_back(index);
    return b.instruction(permute.name, args, {index->getType()});
  }
  LlvmValue result = b.instruction(permute.name, {registers[0], index});
  for (LlvmValue link : registers.drop_front()) {
    // Saturating, so that LLVM keeps the one constant and does not make a different one for each link.
    index = b.CreateBinaryIntrinsic(llvm::Intrinsic::ssub_sat, index, b.integer(index, 16));
    result = b.CreateXor(result, b.instruction(permute.name, {link, index}));
  }
  return result;
}

/// The bools that `index` was widened from, or null.
LlvmValue asFlag(LlvmValue index) {
  namespace match = llvm::PatternMatch;
  LlvmValue flag = nullptr;
  return match::match(index, match::m_ZExt(match::m_Value(flag))) && laneBits(flag) == 1 ? flag : nullptr;
}

LlvmValue hasBit(VectorBuilder& b, LlvmValue index, int bit) {
  if (LlvmValue flag = asFlag(index); flag && bit == 0) return flag;
  const int top = laneBits(index) - 1;
  if (bit != top && (b.isa.has("avx512bw") || !b.isa.isX86() || lanesOf(index) == 1)) {
    return b.CreateIsNotNull(b.CreateAnd(index, uint64_t{1} << bit));
  }
  // A blend looks at the top bit only. Bytes have no shift, but what a wider one moves across them does no harm.
  LlvmValue shiftable = laneBits(index) == 8 && bit != top ? b.as(b.getInt16Ty(), index) : index;
  return b.CreateIsNeg(b.CreateBitCast(b.CreateShl(shiftable, top - bit), index->getType()));
}

/// Picks among `count` candidates, from `first` on, by the bits of `index` from `lowestBit` up. It goes depth first,
/// which keeps few values alive.
LlvmValue blendTree(VectorBuilder& b, LlvmValue index, int lowestBit, int first, int count,
                    llvm::function_ref<LlvmValue(int)> candidate) {
  if (count == 1) return candidate(first);
  const int half = count / 2;
  LlvmValue low = blendTree(b, index, lowestBit, first, half, candidate);
  LlvmValue high = blendTree(b, index, lowestBit, first + half, half, candidate);
  return b.CreateSelect(hasBit(b, index, lowestBit + std::countr_zero(static_cast<unsigned>(half))), high, low);
}

}  // namespace

LlvmValues LookupEmitter::prepared(LlvmValue table, const void* purpose, llvm::function_ref<LlvmValues()> make) {
  LlvmValues& values = prepared_[{table, purpose}];
  if (values.empty()) {
    const llvm::IRBuilderBase::InsertPointGuard guard(b_);
    auto* definition = llvm::dyn_cast<llvm::Instruction>(table);
    llvm::BasicBlock* block = definition ? definition->getParent() : &b_.GetInsertBlock()->getParent()->getEntryBlock();
    b_.SetInsertPoint(block, block->getTerminator() ? block->getTerminator()->getIterator() : block->end());
    values = make();
  }
  return values;
}

LlvmValue LookupEmitter::byPermutes(const Permute& permute, LlvmValue table, LlvmValue index) {
  const LlvmValues registers = prepared(table, &permute, [&] { return tableRegisters(b_, permute, table); });
  const int groups = std::max(lanesOf(table) / permute.entries, 1);
  const size_t perGroup = registers.size() / groups;
  const bool wraps = permute.form == Permute::OneRegister || permute.form == Permute::TwoRegisters;
  LlvmValue result = b_.inParts(index, permute.lanes, [&](LlvmArgs part) {
    LlvmValue low = groups > 1 && !wraps ? b_.CreateAnd(part[0], permute.entries - 1) : part[0];
    return blendTree(b_, part[0], std::countr_zero(static_cast<unsigned>(permute.entries)), 0, groups, [&](int group) {
      return permuteOnce(b_, permute, LlvmArgs(registers).slice(group * perGroup, perGroup), low);
    });
  });
  return b_.as(table->getType()->getScalarType(), result);
}

LlvmValue LookupEmitter::byBytes(LlvmValue table, LlvmValue index) {
  static constexpr char kPurpose = 0;
  LlvmValue bytes = prepared(table, &kPurpose, [&] { return LlvmValues{b_.as(b_.getInt8Ty(), table)}; })[0];
  const int size = laneBits(table) / 8;
  LlvmValue starts = b_.as(b_.getInt8Ty(), b_.CreateShl(index, std::countr_zero(static_cast<unsigned>(size))));
  llvm::SmallVector<int, 64> lowestBytes;
  for (int i = 0; i < lanesOf(starts); ++i) lowestBytes.push_back(i - i % size);
  LlvmValue within = b_.sequence(starts->getType(), [&](int i) { return i % size; });
  LlvmValue positions = b_.CreateOr(b_.shuffle(starts, nullptr, lowestBytes), within);
  return b_.as(table->getType()->getScalarType(), lookup(bytes, positions));
}

LlvmValue LookupEmitter::bySelects(LlvmValue table, LlvmValue index) {
  return blendTree(b_, index, 0, 0, lanesOf(table), [&](int i) { return b_.splat(b_.lane(table, i), lanesOf(index)); });
}

LlvmValue LookupEmitter::fromMemory(LlvmValue table, LlvmValue index) {
  LlvmValue copy = prepared(table, nullptr, [&] { return LlvmValues{b_.spill(table)}; })[0];
  LlvmValue inside = b_.CreateZExtOrTrunc(b_.CreateFreeze(index), b_.shapedLike(index, b_.getInt32Ty()));
  inside = b_.CreateAnd(inside, lanesOf(table) - 1);
  return emitGather(b_, {copy}, table->getType()->getScalarType(), inside, lanesOf(index));
}

LlvmValue LookupEmitter::lookup(LlvmValue table, LlvmValue index) {
  if (laneBits(table) == 1) {
    static constexpr char kPurpose = 0;
    LlvmValue bytes = prepared(table, &kPurpose, [&] { return LlvmValues{b_.boolsToBytes(table)}; })[0];
    return b_.CreateIsNotNull(lookup(bytes, index));
  }
  const int entries = lanesOf(table);
  const int size = laneBits(table) / 8;
  // A comparison can drive a blend as it is, and sooner than a permute.
  if (entries == 1 || (entries == 2 && asFlag(index))) return bySelects(table, index);
  if (lanesOf(index) == 1 || (size == 1 && entries > 256)) return fromMemory(table, index);
  index = b_.CreateZExtOrTrunc(index, b_.shapedLike(index, b_.getIntNTy(8 * size)));
  if (const Permute* permute = choosePermute(b_.isa, size, entries, lanesOf(index))) {
    return byPermutes(*permute, table, index);
  }
  if (size > 1 && entries > 2 && entries * size <= kMostBytesOfWideEntries && choosePermute(b_.isa, 1, 16, 16)) {
    return byBytes(table, index);
  }
  return entries <= kMostSelects ? bySelects(table, index) : fromMemory(table, index);
}

}  // namespace irc::codegen
