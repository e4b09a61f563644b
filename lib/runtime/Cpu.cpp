#include "Cpu.h"

#include "Affinity.h"
#include "System.h"
#include "Variant.h"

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

int64_t hostAmdFamily() {
#if defined(__x86_64__)
  constexpr uint32_t kAmdVendor = 0x68747541;  // "Auth" of "AuthenticAMD".
  if (cpuId(0).b != kAmdVendor) return 0;
  const uint32_t version = cpuId(1).a;
  const uint32_t base = version >> 8 & 0xf;
  return base == 0xf ? base + (version >> 20 & 0xff) : base;
#else
  return 0;
#endif
}

int usableCpus() {
  int count = 0;
  for (const uint64_t word : processCpus().words) count += __builtin_popcountll(word);
  if (count == 0) return 1;
  const long quota = cpuQuota();
  return quota > 0 && quota < count ? static_cast<int>(quota) : count;
}

}  // namespace irc::runtime
