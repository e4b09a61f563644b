#pragma once

#include <llvm/IR/IRBuilder.h>

#include "codegen/Isa.h"
#include "irc/loop/Ir.h"

namespace irc::codegen {

using LlvmValue = llvm::Value*;
using LlvmValues = llvm::SmallVector<LlvmValue, 4>;
using LlvmArgs = llvm::ArrayRef<LlvmValue>;

inline int lanesOf(const llvm::Type* type) {
  const auto* vector = llvm::dyn_cast<llvm::FixedVectorType>(type);
  return vector ? static_cast<int>(vector->getNumElements()) : 1;
}
inline int lanesOf(LlvmValue value) { return lanesOf(value->getType()); }
inline int laneBits(LlvmValue value) { return static_cast<int>(value->getType()->getScalarSizeInBits()); }

/// An IRBuilder that knows how the loop IR's values are held. One lane is a scalar. Other lane counts are rounded up
/// to a power of two, because LLVM takes odd vectors apart lane by lane; the extra lanes hold any value. A bool is an
/// i1, and a 16-bit float is an i16.
class VectorBuilder : public llvm::IRBuilder<> {
 public:
  VectorBuilder(llvm::LLVMContext& context, const Machine& target)
      : IRBuilder(context),
        isa(target),
        fastGather(hasFastGather(target)),
        broadcastTakesPort(target.broadcastTakesPort && isa.has("avx512f")) {}

  const Isa isa;
  const bool fastGather;
  const bool broadcastTakesPort;

  llvm::Type* typeOf(loop::Type type);
  static llvm::Type* vectorOf(llvm::Type* element, int lanes);
  /// `element` with the lanes of `value`.
  static llvm::Type* shapedLike(LlvmValue value, llvm::Type* element) { return vectorOf(element, lanesOf(value)); }
  /// A number in every lane of `like`'s type.
  static llvm::Constant* integer(LlvmValue like, int64_t value);
  static llvm::Constant* real(LlvmValue like, double value);
  /// An integer vector with `each(i)` in lane i.
  static llvm::Constant* sequence(llvm::Type* type, llvm::function_ref<int64_t(int)> each);

  /// The same bits, in lanes of another type.
  LlvmValue as(llvm::Type* element, LlvmValue value);
  LlvmValue asIntegers(LlvmValue value) { return as(getIntNTy(laneBits(value)), value); }
  /// Bools as they are in memory; other values stay as they are.
  LlvmValue boolsToBytes(LlvmValue value);

  LlvmValue lane(LlvmValue value, int index);
  LlvmValue withLane(LlvmValue vector, int index, LlvmValue element);
  LlvmValue splat(LlvmValue scalar, int lanes);
  /// Lanes of `a` followed by those of `b`, which may be null. -1 is any value.
  LlvmValue shuffle(LlvmValue a, LlvmValue b, llvm::ArrayRef<int> pattern);
  /// `lanes` lanes from `first` on, with zeros past the end of `value`.
  LlvmValue slice(LlvmValue value, int first, int lanes);
  /// Joins a power of two of values of one type.
  LlvmValue concat(LlvmValues parts);
  /// Applies `each` to parts of `args` that have exactly `lanes` lanes, and joins the results.
  LlvmValue inParts(LlvmArgs args, int lanes, llvm::function_ref<LlvmValue(LlvmArgs)> each);
  LlvmValue anyLane(LlvmValue mask) { return lanesOf(mask) == 1 ? mask : CreateOrReduce(mask); }
  LlvmValue allLanes(LlvmValue mask) { return lanesOf(mask) == 1 ? mask : CreateAndReduce(mask); }

  /// `a * b + c`, fused where the CPU can.
  LlvmValue mulAdd(LlvmValue a, LlvmValue b, LlvmValue c);
  /// Calls a target's intrinsic, reinterpreting `args` as its parameters. `overloads` are the types in its name.
  LlvmValue instruction(llvm::StringRef name, LlvmArgs args, llvm::ArrayRef<llvm::Type*> overloads = {});
  /// Calls a function of libm on each lane.
  LlvmValue libm(llvm::StringRef doubleName, LlvmArgs args);

  /// Memory in the function's frame.
  llvm::AllocaInst* stackSlot(llvm::Type* type);
  /// A copy of `value` in the function's frame.
  LlvmValue spill(LlvmValue value);
  void ifElse(LlvmValue condition, llvm::function_ref<void()> then, llvm::function_ref<void()> otherwise);
  /// Gives `usual` unless `isRare`; only then does `rare` run, out of line.
  LlvmValue unlessRare(LlvmValue isRare, llvm::function_ref<LlvmValue()> usual, llvm::function_ref<LlvmValue()> rare);
  void forRange(LlvmValue begin, LlvmValue end, const llvm::Twine& name, llvm::function_ref<void(LlvmValue)> body);
  /// A `type` whose lanes a loop computes one by one, from the lanes of `args` and the lane's number. It is slow, but
  /// small.
  LlvmValue laneByLane(llvm::Type* type, LlvmArgs args, llvm::function_ref<LlvmValue(LlvmArgs, LlvmValue)> each);

 private:
  llvm::BasicBlock* newBlock(const llvm::Twine& name);
};

}  // namespace irc::codegen
