#pragma once

#include <stdint.h>

#include "Model.h"
#include "Packing.h"

namespace irc::runtime {

/// A built library's code for one CPU.
struct Variant {
  Model model;
  Packing packing;
  /// LLVM's name.
  const char* cpu;
  /// Bits of `kCpuFeatures`.
  uint64_t requiredFeatures;
  /// Of the AMD cores that it is tuned for, or 0.
  int64_t amdFamily;

  bool runsWith(uint64_t features) const { return (requiredFeatures & ~features) == 0; }
};

/// Of the variants that a CPU can run, the one that uses the most of its features. Among equals it is the one tuned
/// for the latest AMD family that is not after the CPU's own, and then the first. If none runs, the first of all.
inline const Variant& bestVariant(Table<Variant> variants, uint64_t features, int64_t amdFamily) {
  const auto rank = [&](const Variant& variant) -> int64_t {
    constexpr int64_t kFamilies = 512;
    if (!variant.runsWith(features)) return -1;
    const int64_t tuning = variant.amdFamily <= amdFamily ? 1 + variant.amdFamily : 0;
    return __builtin_popcountll(variant.requiredFeatures) * kFamilies + tuning;
  };
  const Variant* best = variants.begin();
  for (const Variant& variant : variants) {
    if (rank(variant) > rank(*best)) best = &variant;
  }
  return *best;
}

/// The family that CPUID gives for this machine if it is AMD's, such as 0x19 for Zen 3 and 4; else 0.
int64_t hostAmdFamily();

}  // namespace irc::runtime
