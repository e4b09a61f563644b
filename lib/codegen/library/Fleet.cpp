#include "Fleet.h"

#include <llvm/ADT/StringExtras.h>

#include <algorithm>
#include <utility>

#include "codegen/Isa.h"
#include "codegen/Target.h"
#include "irc/support/Diagnostic.h"

namespace irc::codegen {
namespace {

/// Each adds instructions that kernels use, or has its own row in the table of microarchitectures.
constexpr std::string_view kAllX86 =
    "x86-64,x86-64-v2,x86-64-v3,znver3,alderlake,x86-64-v4,cascadelake,icelake-server,znver4,sapphirerapids,znver5";
constexpr std::string_view kAllArm = "generic,neoverse-n1,neoverse-v1";

constexpr std::pair<std::string_view, int64_t> kAmdFamilies[] = {
    {"znver1", 0x17}, {"znver2", 0x17}, {"znver3", 0x19}, {"znver4", 0x19}, {"znver5", 0x1a}};

void addTargets(std::string_view cpus, int threads, std::string_view triple, std::vector<Machine>& fleet) {
  for (const llvm::StringRef item : llvm::split(cpus, ',')) {
    const std::string_view name = item.trim();
    if (name.empty()) throw error({}, "the list of CPUs '{}' has an empty name", cpus);
    if (name == "all") {
      addTargets(Isa(describeTarget({}, threads, triple)).isArm() ? kAllArm : kAllX86, threads, triple, fleet);
      continue;
    }
    Machine target = describeTarget(name, threads, triple);
    const auto isSame = [&](const Machine& other) {
      return other.cpu == target.cpu && other.features == target.features;
    };
    if (std::ranges::none_of(fleet, isSame)) fleet.push_back(std::move(target));
  }
}

}  // namespace

std::vector<Machine> describeFleet(std::string_view cpus, int threads, std::string_view triple) {
  std::vector<Machine> fleet;
  addTargets(cpus.empty() ? "host" : cpus, threads, triple, fleet);
  return fleet;
}

int64_t amdFamilyOf(const Machine& target) {
  for (const auto& [cpu, family] : kAmdFamilies) {
    if (cpu == target.cpu) return family;
  }
  return 0;
}

}  // namespace irc::codegen
