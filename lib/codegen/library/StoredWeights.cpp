#include "StoredWeights.h"

#include <map>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "codegen/Target.h"
#include "codegen/jit/Jit.h"
#include "codegen/jit/Weights.h"
#include "runtime/Library.h"

namespace irc::codegen {
namespace {

/// Lays tensors out one after another, and those of equal bytes once.
class Block {
 public:
  int64_t add(const Tensor& tensor) {
    const std::string_view bytes(static_cast<const char*>(tensor.data()), tensor.bytes());
    // Variants share most of their constants, which then need not be read again.
    const auto [known, isNewAddress] = byAddress_.try_emplace({bytes.data(), bytes.size()});
    if (!isNewAddress) return known->second;
    held_.push_back(tensor);
    const auto [placed, isNew] = byContent_.try_emplace(bytes, size_);
    if (isNew) size_ += program::alignedSize(std::ssize(bytes));
    return known->second = placed->second;
  }

  std::string bytes() const {
    std::string all(size_, '\0');
    for (const auto& [bytes, position] : byContent_) bytes.copy(all.data() + position, bytes.size());
    return all;
  }

 private:
  std::vector<Tensor> held_;
  std::map<std::pair<const char*, size_t>, int64_t> byAddress_;
  std::unordered_map<std::string_view, int64_t> byContent_;
  int64_t size_ = 0;
};

VariantWeights packNow(LibraryVariant& variant, const program::Layout& layout, Block& block) {
  // Any kernel is right on any CPU, so weights are packed for the target by code for this machine.
  const Machine host = describeTarget();
  ProgramObjects objects = compileObjects(variant.program, hostRuns(variant.target) ? variant.target : host, false);
  WeightRecipe recipe = WeightRecipe::takeFrom(variant.program, std::move(objects.setup), layout.weights);
  VariantWeights weights;
  for (const Tensor& weight : prepareWeights(std::move(recipe), host.threads))
    weights.positions.push_back(block.add(weight));
  return weights;
}

VariantWeights packOnLoading(LibraryVariant& variant, const program::Layout& layout, Block& block) {
  const WeightRecipe recipe = WeightRecipe::takeFrom(variant.program, {}, layout.weights);
  VariantWeights weights;
  std::map<int, int64_t> numbers;
  const auto numberOf = [&](int id) {
    const auto [entry, isNew] = numbers.try_emplace(id, numbers.size());
    const auto& [bytes, data] = recipe.buffers[id];
    if (isNew) weights.buffers.push_back({bytes, data.defined() ? block.add(data) : -1, -1, -1});
    return entry->second;
  };
  for (const int id : recipe.results) {
    const int64_t number = numberOf(id);
    weights.buffers[number].packed = weights.positions.emplace_back(weights.packedBytes);
    weights.packedBytes += program::alignedSize(weights.buffers[number].bytes);
  }
  for (const WeightRecipe::Launch& launch : recipe.launches) {
    const int64_t first = std::ssize(weights.arguments);
    for (size_t i = 0; i < launch.buffers.size(); ++i) {
      const int64_t number = numberOf(launch.buffers[i]);
      weights.buffers[number].lastLaunch = std::ssize(weights.launches);
      weights.arguments.push_back({number, launch.offsets[i]});
    }
    weights.launches.push_back({nullptr, launch.tasks, launch.scratchBytes, first, std::ssize(launch.buffers)});
  }
  return weights;
}

}  // namespace

StoredWeights storeWeights(std::span<LibraryVariant> variants, std::span<const program::Layout> layouts) {
  Block block;
  StoredWeights stored;
  for (size_t i = 0; i < variants.size(); ++i)
    stored.variants.push_back((variants.size() == 1 ? packNow : packOnLoading)(variants[i], layouts[i], block));
  stored.bytes = block.bytes();
  stored.checksum = runtime::weightsChecksum(stored.bytes.data(), std::ssize(stored.bytes));
  return stored;
}

}  // namespace irc::codegen
