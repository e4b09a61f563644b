#pragma once

#include <stdint.h>

namespace irc::runtime {

/// An instruction-set extension that generated code may use, and where a CPU reports it.
struct CpuFeature {
  enum Word : uint8_t { Leaf1Ecx, Leaf7Ebx, Leaf7Ecx, Leaf7Edx, Leaf7Sub1Eax, ExtendedEcx, ArmCaps, ArmCaps2, kWords };
  /// The registers that the operating system must save as well, as bits of XCR0.
  enum State : uint8_t { None = 0, Ymm = 0x06, Zmm = 0xe6 };

  /// LLVM's name.
  const char* name;
  Word word;
  uint8_t bit;
  State state = None;

  constexpr bool isArm() const { return word >= ArmCaps; }
};

/// Generated code uses nothing else beyond its architecture's baseline, so a check of these is complete.
inline constexpr CpuFeature kCpuFeatures[] = {
    {"sse3", CpuFeature::Leaf1Ecx, 0},
    {"ssse3", CpuFeature::Leaf1Ecx, 9},
    {"sse4.1", CpuFeature::Leaf1Ecx, 19},
    {"sse4.2", CpuFeature::Leaf1Ecx, 20},
    {"popcnt", CpuFeature::Leaf1Ecx, 23},
    {"bmi", CpuFeature::Leaf7Ebx, 3},
    {"bmi2", CpuFeature::Leaf7Ebx, 8},
    {"lzcnt", CpuFeature::ExtendedEcx, 5},
    {"avx", CpuFeature::Leaf1Ecx, 28, CpuFeature::Ymm},
    {"fma", CpuFeature::Leaf1Ecx, 12, CpuFeature::Ymm},
    {"f16c", CpuFeature::Leaf1Ecx, 29, CpuFeature::Ymm},
    {"avx2", CpuFeature::Leaf7Ebx, 5, CpuFeature::Ymm},
    {"avxvnni", CpuFeature::Leaf7Sub1Eax, 4, CpuFeature::Ymm},
    {"avx512f", CpuFeature::Leaf7Ebx, 16, CpuFeature::Zmm},
    {"avx512dq", CpuFeature::Leaf7Ebx, 17, CpuFeature::Zmm},
    {"avx512bw", CpuFeature::Leaf7Ebx, 30, CpuFeature::Zmm},
    {"avx512vl", CpuFeature::Leaf7Ebx, 31, CpuFeature::Zmm},
    {"avx512vbmi", CpuFeature::Leaf7Ecx, 1, CpuFeature::Zmm},
    {"avx512vnni", CpuFeature::Leaf7Ecx, 11, CpuFeature::Zmm},
    {"avx512bf16", CpuFeature::Leaf7Sub1Eax, 5, CpuFeature::Zmm},
    {"neon", CpuFeature::ArmCaps, 1},
    {"dotprod", CpuFeature::ArmCaps, 20},
    {"i8mm", CpuFeature::ArmCaps2, 13},
};
inline constexpr int kCpuFeatureCount = sizeof(kCpuFeatures) / sizeof(kCpuFeatures[0]);

/// Bit i is set if this machine can run `kCpuFeatures[i]`.
uint64_t hostFeatures();

/// The tightest CPU limit of the process's control groups and their ancestors, rounded up; 0 without one. Threads
/// beyond it would spin the quota away. `root` is the folder that holds proc and sys.
long cpuQuota(const char* root = "");

/// How many CPUs this process may use, by its affinity mask and its quota.
int usableCpus();

}  // namespace irc::runtime
