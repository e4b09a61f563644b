#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

#include "irc/codegen/Jit.h"
#include "irc/codegen/Layout.h"
#include "irc/support/Files.h"

namespace irc::codegen {
namespace {

/// Smaller constants are copied beside the packed weights: aligned, and on the same huge pages.
constexpr int64_t kSharedConstantBytes = 1 << 20;

void dropPages(const Tensor& constant) { dropFilePages({static_cast<const char*>(constant.data()), constant.bytes()}); }

/// Zeroed buffers of these sizes, in one block.
std::vector<Tensor> allocateTogether(std::span<const int64_t> sizes) {
  int64_t total = 0;
  for (const int64_t bytes : sizes) total += alignedSize(bytes);
  void* pages = runtime::allocatePages(total);
  if (!pages) throw error({}, "out of memory: the model's weights need {} bytes", total);
  const std::shared_ptr<void> block(pages, [total](void* start) { runtime::releasePages(start, total); });
  std::vector<Tensor> buffers;
  auto* next = static_cast<char*>(pages);
  for (const int64_t bytes : sizes) {
    buffers.push_back(Tensor::view(DType::U8, {bytes}, next, block));
    next += alignedSize(bytes);
  }
  return buffers;
}

void copyConstant(const Tensor& from, const Tensor& to) {
  if (!from.defined() || to.bytes() == 0) return;
  std::memcpy(to.data(), from.data(), to.bytes());
  dropPages(from);
}

/// Gives every buffer in `weights` its final memory.
void placeWeights(const loop::Program& program, std::span<const int> weights, std::vector<Tensor>& memory) {
  // The constants lie together. Between the others they would make every huge page resident before any source is
  // dropped.
  std::vector<int> moved;
  std::copy_if(weights.begin(), weights.end(), std::back_inserter(moved),
               [&](int id) { return memory[id].defined() && program.buffers[id].bytes < kSharedConstantBytes; });
  std::copy_if(weights.begin(), weights.end(), std::back_inserter(moved),
               [&](int id) { return !memory[id].defined(); });
  std::vector<int64_t> sizes;
  for (const int id : moved) sizes.push_back(program.buffers[id].bytes);
  const std::vector<Tensor> placed = allocateTogether(sizes);
  for (size_t i = 0; i < moved.size(); ++i) copyConstant(std::exchange(memory[moved[i]], placed[i]), placed[i]);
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
      buffers.push_back(static_cast<char*>(memory[id].data()) + launch.offsetOf(buffers.size()));
    }
    runSetupLaunch(program, launch, buffers, setupCode, threads);
    for (const int id : launch.buffers) {
      if (--usesLeft[id] == 0) dropPages(std::exchange(memory[id], {}));
    }
  }
  return result;
}

std::vector<Tensor> copyWeights(std::span<const Tensor> weights, int threads) {
  std::vector<int64_t> sizes;
  for (const Tensor& weight : weights) sizes.push_back(static_cast<int64_t>(weight.bytes()));
  std::vector<Tensor> copies = allocateTogether(sizes);
  const auto copySome = [](void* const* lists, int64_t begin, int64_t end, void*) {
    for (int64_t i = begin; i < end; ++i)
      copyConstant(static_cast<Tensor*>(lists[0])[i], static_cast<Tensor*>(lists[1])[i]);
  };
  void* const lists[] = {const_cast<Tensor*>(weights.data()), copies.data()};
  runtime::runJob({copySome, lists, std::ssize(weights), nullptr, 0}, threads);
  return copies;
}

}  // namespace irc::codegen
