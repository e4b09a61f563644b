#pragma once

#include <string>

#include "irc/loop/Program.h"
#include "irc/target/Machine.h"

namespace irc::codegen {

/// The program's kernels as the LLVM IR that instruction selection gets. `target` need not run on this machine.
std::string llvmText(const loop::Program& program, const Machine& target);
/// The program's kernels as assembly.
std::string assemblyText(const loop::Program& program, const Machine& target);

}  // namespace irc::codegen
