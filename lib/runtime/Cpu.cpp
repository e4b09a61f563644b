#include "irc/runtime/Cpu.h"

#include "System.h"

namespace irc::runtime {
namespace {

struct CpuReport {
  uint64_t words[CpuFeature::kWords] = {};
  uint32_t savedState = 0;
};

#if defined(__x86_64__)
struct CpuIdRegisters {
  uint32_t a, b, c, d;
};

CpuIdRegisters cpuId(uint32_t leaf, uint32_t subleaf = 0) {
  CpuIdRegisters r{};
  __asm__ volatile("cpuid" : "=a"(r.a), "=b"(r.b), "=c"(r.c), "=d"(r.d) : "a"(leaf), "c"(subleaf));
  return r;
}

CpuReport askCpu() {
  constexpr uint32_t kHasXgetbv = 1U << 27;
  CpuReport report;
  report.words[CpuFeature::Leaf1Ecx] = cpuId(1).c;
  report.words[CpuFeature::ExtendedEcx] = cpuId(0x80000001).c;
  if (cpuId(0).a >= 7) {
    const CpuIdRegisters leaf7 = cpuId(7);
    report.words[CpuFeature::Leaf7Ebx] = leaf7.b;
    report.words[CpuFeature::Leaf7Ecx] = leaf7.c;
    report.words[CpuFeature::Leaf7Edx] = leaf7.d;
    if (leaf7.a >= 1) report.words[CpuFeature::Leaf7Sub1Eax] = cpuId(7, 1).a;
  }
  if (report.words[CpuFeature::Leaf1Ecx] & kHasXgetbv) {
    __asm__ volatile("xgetbv" : "=a"(report.savedState) : "c"(0) : "edx");
  }
  return report;
}
#elif defined(__aarch64__)
CpuReport askCpu() {
  constexpr unsigned long kHardwareCaps = 16;
  constexpr unsigned long kHardwareCaps2 = 26;
  CpuReport report;
  report.words[CpuFeature::ArmCaps] = sys::auxiliaryValue(kHardwareCaps);
  report.words[CpuFeature::ArmCaps2] = sys::auxiliaryValue(kHardwareCaps2);
  return report;
}
#else
CpuReport askCpu() { return {}; }
#endif

/// The first two numbers in a small file; 0 for what is missing or is no number.
struct NumberPair {
  long first = 0;
  long second = 0;
};

NumberPair readNumbers(const char* path) {
  const int file = sys::openFile(path, sys::kOpenReadOnly);
  if (file < 0) return {};
  char text[64] = {};
  sys::readFile(file, text, sizeof(text) - 1);
  sys::closeFile(file);
  char* rest = text;
  const long first = sys::parseLong(rest, &rest, 10);
  return {first, sys::parseLong(rest, &rest, 10)};
}

/// The control group's CPU limit, rounded up; 0 without one. Threads beyond it would spin the quota away.
long cpuQuota() {
  NumberPair limit = readNumbers("/sys/fs/cgroup/cpu.max");
  if (limit.first <= 0) {
    limit = {readNumbers("/sys/fs/cgroup/cpu/cpu.cfs_quota_us").first,
             readNumbers("/sys/fs/cgroup/cpu/cpu.cfs_period_us").first};
  }
  return limit.first > 0 && limit.second > 0 ? (limit.first + limit.second - 1) / limit.second : 0;
}

}  // namespace

uint64_t hostFeatures() {
  // CPUID traps in a virtual machine, so ask once. The top bit tells an empty answer from none.
  constexpr uint64_t kAsked = uint64_t{1} << 63;
  static uint64_t known = 0;
  uint64_t features = __atomic_load_n(&known, __ATOMIC_RELAXED);
  if (features == 0) {
    const CpuReport report = askCpu();
    features = kAsked;
    for (int i = 0; i < kCpuFeatureCount; ++i) {
      const CpuFeature& feature = kCpuFeatures[i];
      const bool saved = (report.savedState & feature.state) == feature.state;
      if (saved && (report.words[feature.word] >> feature.bit & 1)) features |= uint64_t{1} << i;
    }
    __atomic_store_n(&known, features, __ATOMIC_RELAXED);
  }
  return features & ~kAsked;
}

int usableCpus() {
  sys::BitSet cpus{};
  if (sys::affinity(0, sizeof(cpus), &cpus) != 0) return 1;
  int count = 0;
  for (const uint64_t word : cpus.words) count += __builtin_popcountll(word);
  const long quota = cpuQuota();
  return quota > 0 && quota < count ? static_cast<int>(quota) : count;
}

}  // namespace irc::runtime
