#include <llvm/IR/InstIterator.h>

#include <algorithm>
#include <vector>

#include "KernelEmitter.h"
#include "VectorBuilder.h"

namespace irc::codegen {
namespace {

bool isMask(LlvmValue value) { return value->getType()->isVectorTy() && laneBits(value) == 1; }

/// The lanes of what `user` selects or loads; failing that, lanes that fill a register.
llvm::Type* wideType(VectorBuilder& b, LlvmValue mask, llvm::User* user) {
  const bool consumes = user && !isMask(user) && lanesOf(user) == lanesOf(mask);
  const int bits = consumes ? laneBits(user) : std::clamp(8 * b.isa.registerBytes() / lanesOf(mask), 8, 32);
  return b.shapedLike(mask, b.getIntNTy(bits));
}

std::vector<llvm::Instruction*> masksOf(llvm::Function& function) {
  std::vector<llvm::Instruction*> masks;
  for (llvm::Instruction& instruction : llvm::instructions(function)) {
    if (isMask(&instruction)) masks.push_back(&instruction);
  }
  return masks;
}

void widenPhi(VectorBuilder& b, llvm::PHINode* phi) {
  b.SetInsertPoint(phi);
  llvm::PHINode* wide = b.CreatePHI(wideType(b, phi, nullptr), phi->getNumIncomingValues());
  for (llvm::BasicBlock* from : phi->blocks()) {
    b.SetInsertPoint(from->getTerminator());
    wide->addIncoming(b.CreateSExt(phi->getIncomingValueForBlock(from), wide->getType()), from);
  }
  b.SetInsertPoint(phi->getParent()->getFirstInsertionPt());
  phi->replaceAllUsesWith(b.CreateIsNeg(wide));
  phi->eraseFromParent();
}

void widenUsesInOtherBlocks(VectorBuilder& b, llvm::Instruction* mask) {
  llvm::SmallDenseMap<llvm::Type*, LlvmValue> carriers;
  for (llvm::Use& use : llvm::make_early_inc_range(mask->uses())) {
    auto* user = llvm::cast<llvm::Instruction>(use.getUser());
    if (user->getParent() == mask->getParent()) continue;
    llvm::Type* type = wideType(b, mask, user);
    LlvmValue& carrier = carriers[type];
    if (!carrier) {
      b.SetInsertPoint(mask->getNextNode());
      carrier = b.CreateSExt(mask, type);
    }
    b.SetInsertPoint(user);
    use.set(b.CreateIsNeg(carrier));
  }
}

}  // namespace

void widenCarriedMasks(VectorBuilder& b, llvm::Function& function) {
  if (b.isa.has("avx512bw")) return;
  for (llvm::Instruction* mask : masksOf(function)) {
    if (auto* phi = llvm::dyn_cast<llvm::PHINode>(mask)) widenPhi(b, phi);
  }
  for (llvm::Instruction* mask : masksOf(function)) widenUsesInOtherBlocks(b, mask);
}

}  // namespace irc::codegen
