#include "VectorBuilder.h"

#include <llvm/IR/MDBuilder.h>
#include <llvm/IR/Module.h>

#include <bit>
#include <stdexcept>

namespace irc::codegen {

llvm::Type* VectorBuilder::typeOf(loop::Type type) {
  llvm::Type* element = type.dtype == DType::F32 ? getFloatTy()
                        : type.dtype == DType::F64
                            ? getDoubleTy()
                            : getIntNTy(type.dtype == DType::Bool ? 1 : 8 * byteSize(type.dtype));
  return vectorOf(element, static_cast<int>(std::bit_ceil(static_cast<unsigned>(type.lanes))));
}

llvm::Type* VectorBuilder::vectorOf(llvm::Type* element, int lanes) {
  return lanes == 1 ? element : llvm::FixedVectorType::get(element, lanes);
}

llvm::Constant* VectorBuilder::integer(LlvmValue like, int64_t value) {
  return llvm::ConstantInt::get(like->getType(), llvm::APInt(64, value).trunc(laneBits(like)));
}

llvm::Constant* VectorBuilder::real(LlvmValue like, double value) {
  return llvm::ConstantFP::get(like->getType(), value);
}

llvm::Constant* VectorBuilder::sequence(llvm::Type* type, llvm::function_ref<int64_t(int)> each) {
  llvm::SmallVector<llvm::Constant*, 64> lanes;
  for (int i = 0; i < lanesOf(type); ++i) lanes.push_back(llvm::ConstantInt::get(type->getScalarType(), each(i)));
  return lanes.size() == 1 ? lanes[0] : llvm::ConstantVector::get(lanes);
}

LlvmValue VectorBuilder::as(llvm::Type* element, LlvmValue value) {
  const int lanes = lanesOf(value) * laneBits(value) / static_cast<int>(element->getScalarSizeInBits());
  return CreateBitCast(value, vectorOf(element, lanes));
}

LlvmValue VectorBuilder::boolsToBytes(LlvmValue value) {
  return laneBits(value) == 1 ? CreateZExt(value, shapedLike(value, getInt8Ty())) : value;
}

LlvmValue VectorBuilder::lane(LlvmValue value, int index) {
  return lanesOf(value) == 1 ? value : CreateExtractElement(value, index);
}

LlvmValue VectorBuilder::withLane(LlvmValue vector, int index, LlvmValue element) {
  return lanesOf(vector) == 1 ? element : CreateInsertElement(vector, element, index);
}

LlvmValue VectorBuilder::splat(LlvmValue scalar, int lanes) {
  return lanes == 1 ? scalar : CreateVectorSplat(lanes, scalar);
}

LlvmValue VectorBuilder::shuffle(LlvmValue a, LlvmValue b, llvm::ArrayRef<int> pattern) {
  const int lanes = lanesOf(a);
  if (pattern.size() == 1) return pattern[0] < lanes ? lane(a, std::max(pattern[0], 0)) : lane(b, pattern[0] - lanes);
  if (lanes == 1) return shuffle(withLane(splat(a, 2), 1, b ? b : a), nullptr, pattern);
  return b ? CreateShuffleVector(a, b, pattern) : CreateShuffleVector(a, pattern);
}

LlvmValue VectorBuilder::slice(LlvmValue value, int first, int lanes) {
  if (first == 0 && lanes == lanesOf(value)) return value;
  llvm::SmallVector<int, 64> pattern;
  for (int i = 0; i < lanes; ++i) pattern.push_back(std::min(first + i, lanesOf(value)));
  return shuffle(value, llvm::Constant::getNullValue(value->getType()), pattern);
}

LlvmValue VectorBuilder::concat(LlvmValues parts) {
  while (parts.size() > 1) {
    const auto pattern = llvm::to_vector<64>(llvm::seq(2 * lanesOf(parts[0])));
    for (size_t i = 0; i < parts.size() / 2; ++i) parts[i] = shuffle(parts[2 * i], parts[2 * i + 1], pattern);
    parts.resize(parts.size() / 2);
  }
  return parts[0];
}

LlvmValue VectorBuilder::inParts(LlvmArgs args, int lanes, llvm::function_ref<LlvmValue(LlvmArgs)> each) {
  const int total = lanesOf(args[0]);
  LlvmValues results;
  for (int first = 0; first < total; first += lanes) {
    LlvmValues parts;
    for (LlvmValue arg : args) parts.push_back(slice(arg, first, lanes));
    results.push_back(each(parts));
  }
  return slice(concat(std::move(results)), 0, total);
}

LlvmValue VectorBuilder::mulAdd(LlvmValue a, LlvmValue b, LlvmValue c) {
  return CreateIntrinsic(llvm::Intrinsic::fmuladd, {a->getType()}, {a, b, c});
}

LlvmValue VectorBuilder::instruction(llvm::StringRef name, LlvmArgs args, llvm::ArrayRef<llvm::Type*> overloads) {
  const llvm::Intrinsic::ID id = llvm::Function::lookupIntrinsicID(("llvm." + name).str());
  if (id == llvm::Intrinsic::not_intrinsic) throw std::logic_error("LLVM has no intrinsic " + name.str());
  llvm::Function* callee = llvm::Intrinsic::getDeclaration(GetInsertBlock()->getModule(), id, overloads);
  LlvmValues converted;
  for (LlvmValue arg : args) converted.push_back(CreateBitCast(arg, callee->getArg(converted.size())->getType()));
  return CreateCall(callee, converted);
}

LlvmValue VectorBuilder::libm(llvm::StringRef doubleName, LlvmArgs args) {
  llvm::Type* element = args[0]->getType()->getScalarType();
  const llvm::SmallVector<llvm::Type*, 2> params(args.size(), element);
  const llvm::FunctionCallee callee = GetInsertBlock()->getModule()->getOrInsertFunction(
      (doubleName + (element->isFloatTy() ? "f" : "")).str(), llvm::FunctionType::get(element, params, false));
  return laneByLane(args[0]->getType(), args, [&](LlvmArgs scalars, LlvmValue) { return CreateCall(callee, scalars); });
}

llvm::AllocaInst* VectorBuilder::stackSlot(llvm::Type* type) {
  llvm::BasicBlock& entry = GetInsertBlock()->getParent()->getEntryBlock();
  llvm::AllocaInst* slot = llvm::IRBuilder<>(&entry, entry.begin()).CreateAlloca(type);
  slot->setAlignment(std::min(slot->getAlign(), llvm::Align(isa.registerBytes())));
  return slot;
}

LlvmValue VectorBuilder::spill(LlvmValue value) {
  llvm::AllocaInst* slot = stackSlot(value->getType());
  CreateAlignedStore(value, slot, slot->getAlign());
  return slot;
}

llvm::BasicBlock* VectorBuilder::newBlock(const llvm::Twine& name) {
  llvm::BasicBlock* current = GetInsertBlock();
  return llvm::BasicBlock::Create(getContext(), name, current->getParent(), current->getNextNode());
}

void VectorBuilder::ifElse(LlvmValue condition, llvm::function_ref<void()> then, llvm::function_ref<void()> otherwise) {
  llvm::BasicBlock* after = newBlock("endif");
  llvm::BasicBlock* elseBlock = newBlock("else");
  llvm::BasicBlock* thenBlock = newBlock("then");
  CreateCondBr(condition, thenBlock, elseBlock);
  SetInsertPoint(thenBlock);
  then();
  CreateBr(after);
  SetInsertPoint(elseBlock);
  otherwise();
  CreateBr(after);
  SetInsertPoint(after);
}

LlvmValue VectorBuilder::unlessRare(LlvmValue isRare, llvm::function_ref<LlvmValue()> usual,
                                    llvm::function_ref<LlvmValue()> rare) {
  llvm::BasicBlock* start = GetInsertBlock();
  llvm::SmallVector<std::pair<LlvmValue, llvm::BasicBlock*>, 2> results;
  const auto record = [&](LlvmValue result) { results.emplace_back(result, GetInsertBlock()); };
  ifElse(isRare, [&] { record(rare()); }, [&] { record(usual()); });
  start->getTerminator()->setMetadata(llvm::LLVMContext::MD_prof,
                                      llvm::MDBuilder(getContext()).createUnlikelyBranchWeights());
  llvm::PHINode* merged = CreatePHI(results[0].first->getType(), 2);
  for (const auto& [result, block] : results) merged->addIncoming(result, block);
  return merged;
}

void VectorBuilder::forRange(LlvmValue begin, LlvmValue end, const llvm::Twine& name,
                             llvm::function_ref<void(LlvmValue)> body) {
  llvm::BasicBlock* after = newBlock(name + ".end");
  llvm::BasicBlock* loop = newBlock(name + ".loop");
  LlvmValue entered = CreateICmpSLT(begin, end);
  llvm::BasicBlock* before = GetInsertBlock();
  if (entered == getTrue()) {
    CreateBr(loop);
  } else {
    CreateCondBr(entered, loop, after);
  }
  SetInsertPoint(loop);
  llvm::PHINode* index = CreatePHI(begin->getType(), 2, name);
  index->addIncoming(begin, before);
  body(index);
  LlvmValue next = CreateNSWAdd(index, integer(index, 1));
  index->addIncoming(next, GetInsertBlock());
  CreateCondBr(CreateICmpNE(next, end), loop, after);
  SetInsertPoint(after);
}

LlvmValue VectorBuilder::laneByLane(llvm::Type* type, LlvmArgs args,
                                    llvm::function_ref<LlvmValue(LlvmArgs, LlvmValue)> each) {
  if (lanesOf(type) == 1) return each(args, getInt64(0));
  LlvmValues slots;
  for (LlvmValue arg : args) slots.push_back(spill(arg));
  llvm::AllocaInst* results = stackSlot(type);
  forRange(getInt64(0), getInt64(lanesOf(type)), "lane", [&](LlvmValue index) {
    LlvmValues scalars;
    for (size_t i = 0; i < args.size(); ++i) {
      llvm::Type* element = args[i]->getType()->getScalarType();
      scalars.push_back(CreateLoad(element, CreateGEP(element, slots[i], index)));
    }
    LlvmValue result = each(scalars, index);
    CreateStore(result, CreateGEP(result->getType(), results, index));
  });
  return CreateAlignedLoad(type, results, results->getAlign());
}

}  // namespace irc::codegen
