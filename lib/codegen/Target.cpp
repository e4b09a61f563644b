#include "Target.h"

#include <llvm/ADT/StringExtras.h>
#include <llvm/MC/MCSubtargetInfo.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/TargetParser/Host.h>
#include <llvm/TargetParser/Triple.h>
#include <unistd.h>

#include <algorithm>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <vector>

#include "Isa.h"
#include "irc/support/Diagnostic.h"
#include "runtime/Cpu.h"
#include "runtime/Pool.h"
#include "target/Microarchitectures.h"

namespace irc::codegen {
namespace {

using runtime::kCpuFeatureCount;
using runtime::kCpuFeatures;

uint64_t featureBit(std::string_view name) {
  for (int i = 0; i < kCpuFeatureCount; ++i) {
    if (name == kCpuFeatures[i].name) return uint64_t{1} << i;
  }
  return 0;
}

llvm::Triple hostTriple() { return llvm::Triple(llvm::sys::getProcessTriple()); }

std::unique_ptr<llvm::MCSubtargetInfo> subtarget(const std::string& triple, const std::string& cpu) {
  initializeBackEnd(triple);
  std::string problem;
  return std::unique_ptr<llvm::MCSubtargetInfo>(
      llvm::TargetRegistry::lookupTarget(triple, problem)->createMCSubtargetInfo(triple, cpu, ""));
}

llvm::Triple parseTriple(std::string_view text) {
  if (text.empty()) return hostTriple();
  const llvm::Triple triple(llvm::Triple::normalize(text));
  const bool known = triple.getArch() == llvm::Triple::x86_64 || triple.getArch() == llvm::Triple::aarch64;
  if (!known || !triple.isOSLinux() || triple.isX32()) {
    throw error({}, "cannot compile for the target '{}'", text)
        .hint("the targets are x86_64-linux-gnu and aarch64-linux-gnu");
  }
  return triple;
}

void requireKnownCpu(const llvm::Triple& triple, const std::string& cpu) {
  const auto info = subtarget(triple.str(), "");
  if (info->isCPUStringValid(cpu)) return;
  std::vector<std::string> names;
  for (const llvm::SubtargetSubTypeKV& each : info->getAllProcessorDescriptions()) names.emplace_back(each.Key);
  std::string hint = triple.isX86() ? "common names are x86-64, x86-64-v2, x86-64-v3 (AVX2) and x86-64-v4 (AVX-512)"
                                    : "`llc -mcpu=help` lists the names";
  if (triple.isX86() && subtarget("aarch64-linux-gnu", "")->isCPUStringValid(cpu)) {
    hint = "it is an AArch64 CPU: add --target aarch64-linux-gnu";
  } else if (const auto nearest = nearestName(cpu, names)) {
    hint = fmt::format("did you mean '{}'?", *nearest);
  }
  throw error({}, "unknown {} CPU '{}'", triple.getArchName().str(), cpu).hint(hint);
}

uint64_t featuresOfCpu(const llvm::Triple& triple, const std::string& cpu) {
  requireKnownCpu(triple, cpu);
  if (!triple.isX86() && !triple.isAArch64()) return 0;
  const auto info = subtarget(triple.str(), cpu);
  if (triple.isX86() && !info->checkFeatures("+64bit")) throw error({}, "the CPU '{}' cannot run 64-bit code", cpu);
  uint64_t features = 0;
  for (const llvm::SubtargetFeatureKV& feature : info->getAllProcessorFeatures()) {
    if (info->getFeatureBits().test(feature.Value)) features |= featureBit(feature.Key);
  }
  return features;
}

/// Xeon Phi has the foundation of AVX-512 alone, and is served better by AVX2.
uint64_t withoutPartialAvx512(uint64_t features) {
  const uint64_t core = featureBit("avx512bw") | featureBit("avx512dq") | featureBit("avx512vl");
  if ((features & core) == core) return features;
  for (const runtime::CpuFeature& feature : kCpuFeatures) {
    if (feature.state == runtime::CpuFeature::Zmm) features &= ~featureBit(feature.name);
  }
  return features;
}

void describeRegisters(Machine& target) {
  const Isa isa(target);
  const bool avx512 = isa.has("avx512bw");
  target.vectorBytes = isa.registerBytes();
  target.vectorRegisters = avx512 || isa.isArm() ? 32 : 16;
  target.byteLookupEntries = isa.has("ssse3") || isa.has("neon") ? 256 : 0;
  target.wordLookupEntries = avx512 ? 128 : isa.has("avx2") || isa.has("neon") ? 32 : isa.has("ssse3") ? 8 : 0;
  target.dotBytes = isa.has("avx512vnni") || isa.has("avxvnni") || isa.has("dotprod") || isa.has("i8mm");
  target.dotPairs = isa.has("ssse3");
  target.dotBfloats = isa.has("avx512bf16");
}

void describeHostCaches(Machine& target) {
#ifdef _SC_LEVEL1_DCACHE_SIZE
  if (const long bytes = sysconf(_SC_LEVEL1_DCACHE_SIZE); bytes > 0) target.l1Bytes = bytes;
  if (const long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE); bytes > 0) target.l2Bytes = bytes;
#endif
}

bool isHostArchitecture(const Machine& target) {
  return llvm::Triple(target.triple).getArch() == hostTriple().getArch();
}

uint64_t missingFeatures(const Machine& target) { return Isa(target).features() & ~runtime::hostFeatures(); }

}  // namespace

Isa::Isa(const Machine& target)
    : x86_(llvm::Triple(target.triple).isX86()), arm_(llvm::Triple(target.triple).isAArch64()) {
  for (llvm::StringRef feature : llvm::split(target.features, ',')) {
    if (feature.consume_front("+")) features_ |= featureBit(feature);
  }
}

bool Isa::has(std::string_view feature) const {
  if (feature == "sse2") return x86_;
  const uint64_t bit = featureBit(feature);
  if (bit == 0) throw std::logic_error(fmt::format("'{}' is not in kCpuFeatures", feature));
  return (features_ & bit) != 0;
}

std::string featureList(uint64_t features, std::string_view prefix, std::string_view separator) {
  std::string list;
  for (int i = 0; i < kCpuFeatureCount; ++i) {
    if (features >> i & 1) list += fmt::format("{}{}{}", list.empty() ? "" : separator, prefix, kCpuFeatures[i].name);
  }
  return list;
}

void initializeBackEnd(const std::string& triple) {
  // LLVM's list of back ends has no lock, so all are registered before the first is looked up.
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::InitializeNativeTarget();
    llvm::InitializeNativeTargetAsmPrinter();
    for (const auto step :
         {LLVMInitializeX86TargetInfo, LLVMInitializeX86Target, LLVMInitializeX86TargetMC, LLVMInitializeX86AsmPrinter,
          LLVMInitializeX86AsmParser, LLVMInitializeAArch64TargetInfo, LLVMInitializeAArch64Target,
          LLVMInitializeAArch64TargetMC, LLVMInitializeAArch64AsmPrinter, LLVMInitializeAArch64AsmParser}) {
      step();
    }
  });
  std::string problem;
  if (!llvm::TargetRegistry::lookupTarget(triple, problem)) {
    throw error({}, "cannot compile for the target '{}': {}", triple, problem);
  }
}

bool hasFastGather(const Machine& target) {
  return Isa(target).has("avx2") && subtarget(target.triple, target.cpu)->checkFeatures("+fast-gather");
}

Machine describeTarget(std::string_view cpu, int threads, std::string_view triple) {
  if (threads < 0 || threads > runtime::kMaxThreads) {
    throw error({}, "cannot use {} threads: the number must be from 1 to {}", threads, runtime::kMaxThreads);
  }
  if (cpu == "all" || cpu.find(',') != std::string_view::npos) {
    throw error({}, "only a built library can be for several CPUs, as '{}' asks", cpu)
        .hint("name one CPU, or none for this machine's");
  }
  const llvm::Triple parsed = parseTriple(triple);
  Machine target;
  target.triple = parsed.str();
  target.threads = threads > 0 ? threads : std::min(runtime::usableCpus(), runtime::kMaxThreads);

  const bool unnamed = cpu.empty() || cpu == "host" || cpu == "native";
  const bool isHost = unnamed && isHostArchitecture(target);
  uint64_t features = 0;
  if (isHost) {
    target.cpu = llvm::sys::getHostCPUName().str();
    features = runtime::hostFeatures();
  } else {
    target.cpu = !unnamed ? cpu : parsed.isX86() ? "x86-64" : "generic";
    features = featuresOfCpu(parsed, target.cpu);
  }
  target.features = featureList(withoutPartialAvx512(features), "+", ",");
  describeRegisters(target);
  static_cast<Microarchitecture&>(target) = microarchitectureOf(target.cpu);
  // Parts of one family differ in their caches.
  if (isHost) describeHostCaches(target);
  return target;
}

bool hostRuns(const Machine& target) { return isHostArchitecture(target) && missingFeatures(target) == 0; }

void requireHostRuns(const Machine& target) {
  if (hostRuns(target)) return;
  const std::string reason = isHostArchitecture(target) ? "it lacks " + featureList(missingFeatures(target), "", ", ")
                                                        : "its architecture is " + hostTriple().getArchName().str();
  throw error({}, "this machine cannot run code for the CPU '{}': {}", target.cpu, reason)
      .hint(fmt::format("leave out {} to compile for this machine; `irc emit` and `irc build` work for any CPU",
                        isHostArchitecture(target) ? "--cpu" : "--target"));
}

}  // namespace irc::codegen
