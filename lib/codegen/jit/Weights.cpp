#include "Weights.h"

#include <algorithm>
#include <cstring>
#include <iterator>
#include <utility>

#include "Jit.h"
#include "program/Layout.h"
#include "runtime/Pages.h"

namespace irc::codegen {
namespace {

/// Smaller constants are copied beside the packed weights: aligned, and on the same huge pages.
constexpr int64_t kSharedConstantBytes = 1 << 20;

/// Zeroed buffers of these sizes, in one block.
std::vector<Tensor> allocateTogether(std::span<const int64_t> sizes) {
  int64_t total = 0;
  for (const int64_t bytes : sizes) total += program::alignedSize(bytes);
  void* pages = runtime::allocatePages(total);
  if (!pages) throw error({}, "out of memory: the model's weights need {} bytes", total);
  const std::shared_ptr<void> block(pages, [total](void* start) { runtime::releasePages(start, total); });
  std::vector<Tensor> buffers;
  auto* next = static_cast<char*>(pages);
  for (const int64_t bytes : sizes) {
    buffers.push_back(Tensor::view(DType::U8, {bytes}, next, block));
    next += program::alignedSize(bytes);
  }
  return buffers;
}

/// Gives every result its final memory.
void placeResults(WeightRecipe& recipe) {
  // The constants lie together. Between the others they would make every huge page resident before any source is
  // dropped.
  std::vector<int> moved;
  std::ranges::copy_if(recipe.results, std::back_inserter(moved), [&](int id) {
    return recipe.buffers[id].data.defined() && recipe.buffers[id].bytes < kSharedConstantBytes;
  });
  std::ranges::copy_if(recipe.results, std::back_inserter(moved),
                       [&](int id) { return !recipe.buffers[id].data.defined(); });
  std::vector<int64_t> sizes;
  for (const int id : moved) sizes.push_back(recipe.buffers[id].bytes);
  const std::vector<Tensor> placed = allocateTogether(sizes);
  for (size_t i = 0; i < moved.size(); ++i) {
    const Tensor constant = std::exchange(recipe.buffers[moved[i]].data, placed[i]);
    if (constant.defined() && sizes[i] > 0) std::memcpy(placed[i].data(), constant.data(), sizes[i]);
  }
}

}  // namespace

WeightRecipe WeightRecipe::takeFrom(loop::Program& program, std::vector<std::string> objects,
                                    std::vector<int> results) {
  WeightRecipe recipe{.objects = std::move(objects), .results = std::move(results)};
  for (loop::Buffer& buffer : program.buffers)
    recipe.buffers.push_back({buffer.bytes.typical(), std::exchange(buffer.data, {})});
  for (const loop::Launch& launch : program.setup) {
    const loop::Kernel& kernel = program.kernels.at(launch.kernel);
    std::vector<int64_t> offsets;
    for (size_t i = 0; i < launch.buffers.size(); ++i) offsets.push_back(launch.offsetOf(i));
    recipe.launches.push_back({program::kernelSymbol(program, launch.kernel), kernel.tasks.value(),
                               kernel.scratchBytes.value(), launch.buffers, std::move(offsets)});
  }
  return recipe;
}

std::vector<Tensor> prepareWeights(WeightRecipe recipe, int threads) {
  placeResults(recipe);
  std::vector<Tensor> results;
  for (const int id : recipe.results) results.push_back(recipe.buffers[id].data);

  std::vector<int> usesLeft(recipe.buffers.size());
  for (const WeightRecipe::Launch& launch : recipe.launches) {
    for (const int id : launch.buffers) ++usesLeft[id];
  }
  const LoadedCode code(recipe.objects);
  for (const WeightRecipe::Launch& launch : recipe.launches) {
    std::vector<void*> addresses;
    for (const int id : launch.buffers) {
      auto& [bytes, data] = recipe.buffers[id];
      if (!data.defined()) data = Tensor(DType::U8, {bytes});
      addresses.push_back(static_cast<char*>(data.data()) + launch.offsets[addresses.size()]);
    }
    const int64_t stride = program::alignedSize(launch.scratchBytes);
    const Tensor scratch(DType::U8, {stride * threads});
    runtime::runJob(
        {code.kernel(launch.symbol), addresses.data(), launch.tasks, static_cast<char*>(scratch.data()), stride},
        threads);
    for (const int id : launch.buffers) {
      if (--usesLeft[id] == 0) recipe.buffers[id].data = {};
    }
  }
  return results;
}

}  // namespace irc::codegen
