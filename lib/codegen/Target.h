#pragma once

#include <string_view>

#include "irc/target/Machine.h"

namespace irc::codegen {

/// Describes the CPU with the LLVM name `cpu`; "", "host" and "native" mean this machine's. With `threads` 0, kernels
/// are planned for as many threads as this process has CPUs. `triple` names another architecture, such as
/// "aarch64-linux-gnu". Throws `Error` for an unknown name, with the nearest one as a hint.
Machine describeTarget(std::string_view cpu = {}, int threads = 0, std::string_view triple = {});

/// Whether this machine has every instruction that code for `target` may use.
bool hostRuns(const Machine& target);
/// Throws an `Error` that names the missing instructions, unless `hostRuns(target)`.
void requireHostRuns(const Machine& target);

}  // namespace irc::codegen
