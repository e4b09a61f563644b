#include <algorithm>
#include <atomic>
#include <cctype>
#include <future>
#include <map>

#include "MachineModule.h"
#include "irc/codegen/Jit.h"
#include "irc/runtime/Cpu.h"

namespace irc::codegen {
namespace {

using Effort = MachineModule::Effort;

/// Setting up LLVM's passes for a module takes about as long as compiling this many instructions.
constexpr size_t kModuleCost = 100;
constexpr size_t kFunctionCost = 20;
/// Setup launches that write less than this are done sooner with quickly compiled, slower code.
constexpr int64_t kQuickSetupBytes = 4 << 20;

/// Kernels that go into one object file.
struct Batch {
  bool setup;
  Effort effort;
  std::vector<int> kernels;
  size_t cost = 0;
  std::string object;
};

size_t costOf(const loop::Kernel& kernel) { return kernel.instrs.size() + kFunctionCost; }

/// For each kernel of `launches`, the bytes that it writes in all of them.
std::map<int, int64_t> bytesWritten(const loop::Program& program, const std::vector<loop::Launch>& launches) {
  std::map<int, int64_t> bytes;
  for (const loop::Launch& launch : launches) {
    if (launch.kernel < 0) continue;
    int64_t& total = bytes[launch.kernel];
    for (size_t i = 0; i < launch.buffers.size(); ++i) {
      if (program.kernels[launch.kernel].params[i].written) total += program.buffers[launch.buffers[i]].bytes;
    }
  }
  return bytes;
}

/// Cuts `all` into a few batches per thread, so that the threads finish together.
void split(const loop::Program& program, const Batch& all, int threads, std::vector<Batch>& batches) {
  size_t total = 0;
  for (const int kernel : all.kernels) total += costOf(program.kernels[kernel]);
  const size_t enough = std::max(total / (4 * threads), kModuleCost);
  for (size_t next = 0; next < all.kernels.size();) {
    Batch& batch = batches.emplace_back(Batch{all.setup, all.effort});
    for (; next < all.kernels.size() && batch.cost < enough; ++next) {
      batch.kernels.push_back(all.kernels[next]);
      batch.cost += costOf(program.kernels[all.kernels[next]]);
    }
  }
}

std::vector<Batch> planBatches(const loop::Program& program, bool withLaunches, int threads) {
  Batch launches{false, Effort::Full};
  Batch largeSetup{true, Effort::Full};
  Batch smallSetup{true, Effort::Quick};
  if (withLaunches) {
    for (const auto& [kernel, bytes] : bytesWritten(program, program.launches)) launches.kernels.push_back(kernel);
  }
  for (const auto& [kernel, bytes] : bytesWritten(program, program.setup)) {
    (bytes < kQuickSetupBytes ? smallSetup : largeSetup).kernels.push_back(kernel);
  }
  std::vector<Batch> batches;
  for (const Batch* all : {&launches, &largeSetup, &smallSetup}) split(program, *all, threads, batches);
  std::sort(batches.begin(), batches.end(),
            [](const Batch& a, const Batch& b) { return std::pair(a.effort, a.cost) > std::pair(b.effort, b.cost); });
  return batches;
}

}  // namespace

std::string kernelSymbol(const loop::Program& program, int kernel) {
  constexpr size_t kLongestName = 80;
  std::string name = program.kernels[kernel].name.substr(0, kLongestName);
  std::replace_if(name.begin(), name.end(), [](unsigned char c) { return c > 127 || !std::isalnum(c); }, '_');
  return fmt::format("irc_{}_k{}", name, kernel);
}

ProgramObjects compileObjects(const loop::Program& program, const plan::Target& target, bool withLaunches) {
  const int threads = runtime::usableCpus();
  std::vector<Batch> batches = planBatches(program, withLaunches, threads);
  std::atomic<size_t> next = 0;
  const auto compileBatches = [&] {
    for (size_t i = next++; i < batches.size(); i = next++) {
      MachineModule module(target, batches[i].effort);
      for (const int kernel : batches[i].kernels) module.addKernel(program, kernel);
      batches[i].object = module.object();
    }
  };
  // With both policies, a helper that gets no thread runs in `get`, and finds nothing left.
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>(threads, batches.size())) {
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, compileBatches));
  }
  compileBatches();
  for (std::future<void>& helper : helpers) helper.get();

  ProgramObjects objects;
  for (Batch& batch : batches) (batch.setup ? objects.setup : objects.launches).push_back(std::move(batch.object));
  return objects;
}

}  // namespace irc::codegen
