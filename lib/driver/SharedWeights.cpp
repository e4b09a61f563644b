#include "SharedWeights.h"

#include <cstring>
#include <string_view>
#include <unordered_map>

namespace irc {
namespace {

std::string_view bytesOf(const Tensor& tensor) { return {static_cast<const char*>(tensor.data()), tensor.bytes()}; }

/// Hashing the start alone spares reading the weights that have no twin.
struct HashOfStart {
  size_t operator()(std::string_view bytes) const {
    constexpr size_t kStart = 1024;
    return std::hash<std::string_view>()(bytes.substr(0, kStart)) ^ bytes.size();
  }
};

}  // namespace

Tensor copyOf(const Tensor& tensor) {
  Tensor copy(tensor.dtype(), tensor.shape());
  if (tensor.bytes() > 0) std::memcpy(copy.data(), tensor.data(), tensor.bytes());
  return copy;
}

void shareWeights(std::span<Tensor> weights, std::span<const Tensor> held) {
  if (held.empty()) return;
  std::unordered_map<const void*, const Tensor*> distinct;
  for (const Tensor& weight : held) {
    if (weight.bytes() > 0) distinct.emplace(weight.data(), &weight);
  }
  std::unordered_map<std::string_view, const Tensor*, HashOfStart> known;
  for (const auto& [data, weight] : distinct) known.emplace(bytesOf(*weight), weight);
  // A model's weights are one block, which is freed only if those without a twin move out too.
  for (Tensor& weight : weights) {
    const auto twin = known.find(bytesOf(weight));
    weight = twin != known.end() ? *twin->second : copyOf(weight);
  }
}

}  // namespace irc
