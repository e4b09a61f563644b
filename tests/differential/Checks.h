#pragma once

#include <optional>
#include <string>
#include <vector>

#include "Case.h"

namespace irc::differential {

struct CheckOptions {
  /// Whether to check the graph passes and the printer, and the compiled model.
  bool passes = true;
  bool compiled = true;
  /// Whether to also check that `irc run --verify` finds no fault.
  bool verifier = false;
  /// LLVM's names. One that this machine cannot run is planned for, and built from this machine's instructions.
  std::vector<std::string> cpus = {"host", "x86-64", "x86-64-v2", "x86-64-v3", "znver3", "znver4", "neoverse-v1"};
  std::vector<int> threads = {1, 2, 3};
  /// Compile for each CPU with each thread count. Otherwise for the host and one other, as the seed picks.
  bool everyTarget = false;
  /// Where `checkSeeds` gets its cases.
  Case (*generate)(uint64_t seed, bool isOpen) = generateCase;
  /// One seed in this many gets open extents; none for 0.
  uint64_t openPeriod = 3;
  /// Runs only the check of this name, if one is given, and what leads up to it.
  std::string only;
  int timeoutSeconds = 60;
  /// In a child process, so that a crash or a hang is a failure like any other.
  bool isolated = true;

  Case caseOf(uint64_t seed) const { return generate(seed, openPeriod != 0 && (seed + 1) % openPeriod == 0); }
};

/// The check that fails if an operator that should take open extents does not, so that there is no case.
constexpr const char* kGenerating = "generating";

struct Failure {
  uint64_t seed;
  /// A pass, "print", or "compiled" with its CPU and threads.
  std::string check;
  std::string message;
  /// A position in `callsOf`.
  size_t call = 0;
};

/// Compares the interpreter before and after each pass, after printing and reading back, and with the compiled model.
std::optional<Failure> check(const Case& test, uint64_t seed, const CheckOptions& options);
/// Checks the cases of `count` seeds, up to the first failure. They share one process, which keeps LLVM warm.
std::optional<Failure> checkSeeds(uint64_t first, uint64_t count, const CheckOptions& options);

}  // namespace irc::differential
