#pragma once

#include <string>

#include "irc/loop/Ir.h"
#include "irc/target/Machine.h"

namespace llvm {
class Function;
class Module;
}  // namespace llvm

namespace irc::codegen {

class VectorBuilder;

/// Adds `kernel` to `module` as a `runtime::KernelFunction`, in SSA form and ready for instruction selection.
llvm::Function* emitKernel(llvm::Module& module, const loop::Kernel& kernel, const std::string& symbol,
                           const Machine& target);

/// Without mask registers, LLVM packs a vector of bools into narrow lanes to carry it from one basic block to another,
/// and unpacks it at each use. This carries it in lanes as wide as those that it selects.
void widenCarriedMasks(VectorBuilder& b, llvm::Function& function);

/// Where a loaded number is broadcast to both additions and multiply-adds, as for crossed pairs, each of them loads it
/// again. The broadcast then becomes a memory operand, which takes no vector port.
void repeatBroadcasts(VectorBuilder& b, llvm::Function& function);

}  // namespace irc::codegen
