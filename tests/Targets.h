#pragma once

#include <string_view>

#include "codegen/Target.h"

namespace irc::testing {

/// A target that plans for `cpu`, an LLVM name, and runs on any machine. Where this one lacks that CPU's instructions,
/// the same tiles, tables and dot products are built from its own.
inline Machine runnableTarget(std::string_view cpu, int threads) {
  Machine host = codegen::describeTarget({}, threads);
  if (cpu == "host") return host;
  const bool isArm = cpu.starts_with("neoverse") || cpu.starts_with("cortex");
  Machine target = codegen::describeTarget(cpu, threads, isArm ? "aarch64-linux-gnu" : "x86_64-linux-gnu");
  if (!codegen::hostRuns(target)) {
    target.triple = host.triple;
    target.cpu = host.cpu;
    target.features = host.features;
  }
  return target;
}

}  // namespace irc::testing
