#pragma once

#include <llvm/ADT/DenseMap.h>

#include "VectorBuilder.h"
#include "target/Intrinsics.h"

/// The loop IR's operations as LLVM IR, by the rules of docs/numerics.md.
namespace irc::codegen {

/// The operand of an AVX-512 intrinsic that asks for no special rounding.
inline constexpr int kCurrentRounding = 4;

/// An operation other than Select, Cast and Reinterpret, on operands of `dtype`.
LlvmValue emitApply(VectorBuilder& b, te::Op op, DType dtype, LlvmArgs args);
LlvmValue emitSelect(VectorBuilder& b, LlvmValue condition, LlvmValue then, LlvmValue otherwise);
/// Combines the `type.lanes` lanes of `vector`.
LlvmValue emitFold(VectorBuilder& b, te::Op op, loop::Type type, LlvmValue vector);
/// The smaller or larger of `x` and `bound`, and NaN if `x` is.
LlvmValue atMost(VectorBuilder& b, LlvmValue x, double bound);
LlvmValue atLeast(VectorBuilder& b, LlvmValue x, double bound);
LlvmValue nanWhere(VectorBuilder& b, LlvmValue condition, LlvmValue otherwise);

LlvmValue emitCast(VectorBuilder& b, DType from, DType to, LlvmValue value);

/// Exp, Log, Erf, Tanh, Sigmoid, Sin, Cos or Pow, in float32 or float64.
LlvmValue emitMath(VectorBuilder& b, te::Op op, LlvmArgs args);

LlvmValue emitIntrinsic(VectorBuilder& b, Intrinsic intrinsic, DType dtype, LlvmArgs args);

/// A place in a buffer, and the alias tag of that buffer. Values in memory are never i1.
struct Address {
  LlvmValue pointer;
  llvm::MDNode* tag = nullptr;
};

/// Reads the first `active` lanes, and of those only the ones in `mask` if there is one.
LlvmValue emitLoad(VectorBuilder& b, Address from, llvm::Type* type, int active, LlvmValue mask);
void emitStore(VectorBuilder& b, Address to, LlvmValue value, int active);
/// Writes only the lanes in `mask`.
void emitMaskedStore(VectorBuilder& b, Address to, LlvmValue value, LlvmValue mask);
/// Bypasses the cache where the CPU can and `to` is aligned. `emitStreamFence` must follow before the kernel returns.
void emitStreamingStore(VectorBuilder& b, Address to, LlvmValue value);
void emitStreamFence(VectorBuilder& b);
/// `indices` are int32 or int64.
LlvmValue emitGather(VectorBuilder& b, Address from, llvm::Type* element, LlvmValue indices, int active);
void emitScatter(VectorBuilder& b, Address to, LlvmValue indices, LlvmValue value, int active);

/// Emits the look-ups of one kernel. A table is rearranged once, where it is defined, and so outside of the loops.
class LookupEmitter {
 public:
  explicit LookupEmitter(VectorBuilder& builder) : b_(builder) {}

  LlvmValue lookup(LlvmValue table, LlvmValue index);

  struct Permute;

 private:
  LlvmValues prepared(LlvmValue table, const void* purpose, llvm::function_ref<LlvmValues()> make);
  LlvmValue byPermutes(const Permute& permute, LlvmValue table, LlvmValue index);
  LlvmValue byBytes(LlvmValue table, LlvmValue index);
  LlvmValue bySelects(LlvmValue table, LlvmValue index);
  LlvmValue fromMemory(LlvmValue table, LlvmValue index);

  VectorBuilder& b_;
  llvm::DenseMap<std::pair<LlvmValue, const void*>, LlvmValues> prepared_;
};

}  // namespace irc::codegen
