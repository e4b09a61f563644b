#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/PatternMatch.h>

#include <vector>

#include "KernelEmitter.h"
#include "VectorBuilder.h"

namespace irc::codegen {
namespace {

namespace match = llvm::PatternMatch;

/// With more, the repeated loads take longer than the arithmetic.
constexpr unsigned kMostUses = 4;

bool isAddition(const llvm::User* user) { return llvm::Operator::getOpcode(user) == llvm::Instruction::FAdd; }

bool isMultiplyAdd(const llvm::User* user) {
  return match::match(user, match::m_Intrinsic<llvm::Intrinsic::fmuladd>());
}

/// The load that `splat` spreads over a register, if both adders and multiply-add units take it, all in one block.
llvm::LoadInst* sharedLoad(const VectorBuilder& b, llvm::Instruction& splat) {
  if (!llvm::isa<llvm::ShuffleVectorInst>(splat) || lanesOf(&splat) * laneBits(&splat) != 8 * b.isa.registerBytes() ||
      splat.hasNUsesOrMore(kMostUses + 1) || splat.isUsedOutsideOfBlock(splat.getParent()) ||
      llvm::none_of(splat.users(), isAddition) || llvm::none_of(splat.users(), isMultiplyAdd) ||
      llvm::any_of(splat.users(), llvm::IsaPred<llvm::PHINode>)) {
    return nullptr;
  }
  auto* load = llvm::dyn_cast_or_null<llvm::LoadInst>(llvm::getSplatValue(&splat));
  return load && load->getParent() == splat.getParent() ? load : nullptr;
}

bool stores(const llvm::Instruction& instruction) {
  // LLVM counts volatile loads and prefetches as writes.
  return instruction.mayWriteToMemory() && !llvm::isa<llvm::LoadInst>(instruction) &&
         !match::match(&instruction, match::m_Intrinsic<llvm::Intrinsic::prefetch>());
}

}  // namespace

void repeatBroadcasts(VectorBuilder& b, llvm::Function& function) {
  for (llvm::BasicBlock& block : function) {
    if (llvm::any_of(block, stores)) continue;
    std::vector<std::pair<llvm::Instruction*, llvm::LoadInst*>> shared;
    for (llvm::Instruction& instruction : block) {
      if (llvm::LoadInst* load = sharedLoad(b, instruction)) shared.emplace_back(&instruction, load);
    }
    for (const auto& [splat, load] : shared) {
      for (llvm::Use& use : llvm::make_early_inc_range(splat->uses())) {
        b.SetInsertPoint(llvm::cast<llvm::Instruction>(use.getUser()));
        auto* again = llvm::cast<llvm::LoadInst>(b.Insert(load->clone()));
        // Otherwise instruction selection merges the loads.
        again->setVolatile(true);
        use.set(b.splat(again, lanesOf(splat)));
      }
    }
  }
}

}  // namespace irc::codegen
