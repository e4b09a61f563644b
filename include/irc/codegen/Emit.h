#pragma once

#include <string>

#include "irc/loop/Program.h"
#include "irc/plan/Target.h"

namespace irc::codegen {

/// The program's kernels as the LLVM IR that instruction selection gets. `target` need not run on this machine.
std::string llvmText(const loop::Program& program, const plan::Target& target);
/// The program's kernels as assembly.
std::string assemblyText(const loop::Program& program, const plan::Target& target);

}  // namespace irc::codegen
