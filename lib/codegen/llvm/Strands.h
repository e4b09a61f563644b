#pragma once

#include <llvm/ADT/STLExtras.h>
#include <llvm/ADT/SmallPtrSet.h>
#include <llvm/IR/IRBuilder.h>

#include <algorithm>
#include <deque>
#include <map>

namespace irc::codegen {

/// Notes which strand each new instruction belongs to, and lets the strands take turns once a run of them ends.
class Strands {
 public:
  explicit Strands(llvm::IRBuilderBase& builder) : builder_(builder) {}

  void switchTo(int strand) {
    if (strand == current_) return;
    llvm::BasicBlock* block = builder_.GetInsertBlock();
    // An operation that branches has cut the run, which then stays as it is.
    if (block != block_) waiting_.clear();
    if (current_ != 0 && block == block_) {
      for (auto each = last_ != nullptr ? std::next(last_->getIterator()) : block->begin(); each != block->end();
           ++each) {
        waiting_[current_].push_back(&*each);
      }
    }
    if (strand == 0) interleave();
    current_ = strand;
    block_ = block;
    last_ = block->empty() ? nullptr : &block->back();
  }

 private:
  void interleave() {
    llvm::SmallPtrSet<llvm::Value*, 32> unplaced;
    for (const auto& entry : waiting_) unplaced.insert(entry.second.begin(), entry.second.end());
    // Operands do not show that a load needs a store, as one from a table's copy on the stack does.
    if (llvm::any_of(unplaced, llvm::IsaPred<llvm::StoreInst>)) unplaced.clear();
    const auto isUnplaced = [&](llvm::Value* value) { return unplaced.contains(value); };
    while (!unplaced.empty()) {
      for (auto& [strand, instructions] : waiting_) {
        if (instructions.empty() || std::any_of(instructions[0]->op_begin(), instructions[0]->op_end(), isUnplaced))
          continue;
        instructions[0]->moveBefore(*block_, block_->end());
        unplaced.erase(instructions[0]);
        instructions.pop_front();
      }
    }
    waiting_.clear();
  }

  llvm::IRBuilderBase& builder_;
  int current_ = 0;
  llvm::BasicBlock* block_ = nullptr;
  llvm::Instruction* last_ = nullptr;
  std::map<int, std::deque<llvm::Instruction*>> waiting_;
};

}  // namespace irc::codegen
