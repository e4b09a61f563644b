#include <algorithm>
#include <map>

#include "Jit.h"
#include "codegen/llvm/MachineModule.h"
#include "runtime/Cpu.h"
#include "support/Parallel.h"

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
      if (program.kernels[launch.kernel].params[i].written) total += program.buffers[launch.buffers[i]].bytes.typical();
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

ProgramObjects compileObjects(const loop::Program& program, const Machine& target, bool withLaunches) {
  const int threads = runtime::usableCpus();
  std::vector<Batch> batches = planBatches(program, withLaunches, threads);
  inParallel(batches.size(), threads, [&](size_t i) {
    MachineModule module(target, batches[i].effort);
    for (const int kernel : batches[i].kernels) module.addKernel(program, kernel);
    batches[i].object = module.object();
  });

  ProgramObjects objects;
  for (Batch& batch : batches) (batch.setup ? objects.setup : objects.launches).push_back(std::move(batch.object));
  return objects;
}

}  // namespace irc::codegen
