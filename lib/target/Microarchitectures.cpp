#include "Microarchitectures.h"

#include <utility>

// Ports and latencies are those of LLVM 19's scheduling models, as `llvm-mca` prints them, except where a row says
// otherwise. Only Zen 3's bandwidths, which are the defaults, were fitted to measurements; the others are estimates.
namespace irc {
namespace {

constexpr int64_t kKiB = 1 << 10;
constexpr int64_t kMiB = 1 << 20;

/// It has four vector ports, but mixed code seldom keeps more than three busy.
constexpr Microarchitecture kZen3{.addPorts = 2};

/// A 512-bit operation takes two turns of a 256-bit port. A broadcast was measured to take them too.
constexpr Microarchitecture kZen4{
    .fmaPorts = 1, .vectorPorts = 1.5, .loadPorts = 1, .addPorts = 1, .broadcastTakesPort = true, .l2Bytes = kMiB};

/// LLVM 19 models it as Zen 4, but its measured peak shows ports of 512 bits. Two cores at about 4.4 GHz read
/// 60 GB/s from memory.
constexpr Microarchitecture kZen5{
    .addPorts = 2, .l1Bytes = 48 * kKiB, .l2Bytes = kMiB, .l2BytesPerCycle = 64, .memoryBytesPerCycle = 6.9};

/// A server's mesh is slower than a ring or a core complex. All but the cheapest parts have two 512-bit FMA ports.
constexpr Microarchitecture xeon(int64_t l1Bytes, int64_t l2Bytes) {
  return {.vectorPorts = 2,
          .l1Bytes = l1Bytes,
          .l2Bytes = l2Bytes,
          .l2BytesPerCycle = 48,
          .l3BytesPerCycle = 6,
          .memoryBytesPerCycle = 4};
}
constexpr Microarchitecture kSkylakeServer = xeon(32 * kKiB, kMiB);
constexpr Microarchitecture kIceLakeServer = xeon(48 * kKiB, 1280 * kKiB);
constexpr Microarchitecture kSapphireRapids = xeon(48 * kKiB, 2 * kMiB);

/// Its performance cores.
constexpr Microarchitecture kAlderLake{
    .loadPorts = 3, .addPorts = 1, .l1Bytes = 48 * kKiB, .l2Bytes = 1280 * kKiB, .l3Bytes = 24 * kMiB};

constexpr Microarchitecture kNeoverseN1{
    .vectorPorts = 2, .l1Bytes = 64 * kKiB, .l2Bytes = kMiB, .l2BytesPerCycle = 16, .l3BytesPerCycle = 6};

constexpr Microarchitecture kNeoverseV1{
    .fmaPorts = 4, .vectorPorts = 4, .loadPorts = 3, .l1Bytes = 64 * kKiB, .l2Bytes = kMiB};

constexpr std::pair<std::string_view, Microarchitecture> kTable[] = {
    {"znver3", kZen3},
    {"znver4", kZen4},
    {"znver5", kZen5},
    {"x86-64-v4", kSkylakeServer},
    {"skylake-avx512", kSkylakeServer},
    {"cascadelake", kSkylakeServer},
    {"cooperlake", kSkylakeServer},
    {"icelake-server", kIceLakeServer},
    {"sapphirerapids", kSapphireRapids},
    {"emeraldrapids", kSapphireRapids},
    {"graniterapids", kSapphireRapids},
    {"alderlake", kAlderLake},
    {"raptorlake", kAlderLake},
    {"meteorlake", kAlderLake},
    {"neoverse-n1", kNeoverseN1},
    {"neoverse-n2", kNeoverseN1},
    {"neoverse-v1", kNeoverseV1},
    {"neoverse-v2", kNeoverseV1},
};

}  // namespace

Microarchitecture microarchitectureOf(std::string_view cpu) {
  for (const auto& [name, row] : kTable) {
    if (name == cpu) return row;
  }
  return {};
}

}  // namespace irc
