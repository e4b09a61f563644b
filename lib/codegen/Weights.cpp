#include <cstring>
#include <utility>

#include "irc/codegen/Jit.h"
#include "irc/codegen/Layout.h"
#include "irc/support/Files.h"

namespace irc::codegen {
namespace {

/// Smaller constants are copied beside the packed weights: aligned, and on the same huge pages.
constexpr int64_t kSharedConstantBytes = 1 << 20;

Tensor allocateBytes(int64_t bytes) {
  void* pages = runtime::allocatePages(bytes);
  if (!pages) throw error({}, "out of memory: the model's weights need {} bytes", bytes);
  return Tensor::view(DType::U8, {bytes}, pages,
                      std::shared_ptr<void>(pages, [bytes](void* start) { runtime::releasePages(start, bytes); }));
}

void dropPages(const Tensor& constant) { dropFilePages({static_cast<const char*>(constant.data()), constant.bytes()}); }

/// Gives every buffer in `weights` its final memory.
void placeWeights(const loop::Program& program, std::span<const int> weights, std::vector<Tensor>& memory) {
  const auto staysInPlace = [&](int id) {
    return memory[id].defined() && program.buffers[id].bytes >= kSharedConstantBytes;
  };
  int64_t total = 0;
  for (const int id : weights) total += staysInPlace(id) ? 0 : alignedSize(program.buffers[id].bytes);
  const auto block = std::make_shared<Tensor>(allocateBytes(total));
  auto* next = static_cast<char*>(block->data());
  for (const int id : weights) {
    if (staysInPlace(id)) continue;
    const int64_t bytes = program.buffers[id].bytes;
    if (memory[id].defined() && bytes > 0) {
      std::memcpy(next, memory[id].data(), bytes);
      dropPages(memory[id]);
    }
    memory[id] = Tensor::view(DType::U8, {bytes}, next, block);
    next += alignedSize(bytes);
  }
}

void runSetupLaunch(const loop::Program& program, const loop::Launch& launch, const std::vector<void*>& buffers,
                    const LoadedCode& code, int threads) {
  if (launch.kernel < 0) return launch.external(buffers.data(), buffers.data() + launch.externalInputs);
  const loop::Kernel& kernel = program.kernels[launch.kernel];
  const int64_t stride = alignedSize(kernel.scratchBytes);
  const Tensor scratch(DType::U8, {stride * threads});
  runtime::runJob({code.kernel(kernelSymbol(program, launch.kernel)), buffers.data(), kernel.tasks,
                   static_cast<char*>(scratch.data()), stride},
                  threads);
}

}  // namespace

std::vector<Tensor> prepareWeights(loop::Program& program, std::span<const int> weights, const LoadedCode& setupCode,
                                   int threads) {
  std::vector<Tensor> memory;
  for (loop::Buffer& buffer : program.buffers) memory.push_back(std::exchange(buffer.data, {}));
  placeWeights(program, weights, memory);
  std::vector<Tensor> result;
  for (const int id : weights) result.push_back(memory[id]);

  std::vector<int> usesLeft(memory.size());
  for (const loop::Launch& launch : program.setup) {
    for (const int id : launch.buffers) ++usesLeft[id];
  }
  for (const loop::Launch& launch : program.setup) {
    std::vector<void*> buffers;
    for (const int id : launch.buffers) {
      if (!memory[id].defined()) memory[id] = Tensor(DType::U8, {program.buffers[id].bytes});
      buffers.push_back(memory[id].data());
    }
    runSetupLaunch(program, launch, buffers, setupCode, threads);
    for (const int id : launch.buffers) {
      if (--usesLeft[id] == 0) dropPages(std::exchange(memory[id], {}));
    }
  }
  return result;
}

}  // namespace irc::codegen
