#include "ExactHalves.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>
#include <vector>

namespace irc::plan {
namespace {

constexpr uint32_t kMagnitude = 0x7fffffff;
constexpr uint32_t kInfinity = 0x7f800000;

bool isBfloat16(uint32_t bits) { return ((bits & 0xffff) == 0) & ((bits & kMagnitude) <= kInfinity); }

bool isFloat16(uint32_t bits) {
  const float size = std::bit_cast<float>(bits & kMagnitude);
  // Floats from one half up are as far apart as float16's denormals.
  const bool isOnGrid = (size >= 0x1p-14F) | ((size + 0.5F) - 0.5F == size);
  return ((bits & 0x1fff) == 0) & isOnGrid & ((size <= 65504.0F) | ((bits & kMagnitude) == kInfinity));
}

/// Goes block by block, which compiles to vector code and still ends early on ordinary weights.
template <bool (*kHolds)(uint32_t)>
bool holdsForAll(const Tensor& data) {
  constexpr size_t kBlockBytes = 4096;
  const auto* bytes = static_cast<const char*>(data.data());
  for (size_t start = 0, size = data.bytes(); start < size; start += kBlockBytes) {
    uint32_t failures = 0;
    for (size_t at = start, end = std::min(start + kBlockBytes, size); at < end; at += sizeof(uint32_t)) {
      uint32_t bits = 0;
      std::memcpy(&bits, bytes + at, sizeof(bits));
      failures |= kHolds(bits) ? 0 : 1;
    }
    if (failures != 0) return false;
  }
  return true;
}

}  // namespace

std::optional<DType> exactHalfType(const Tensor& data) {
  if (data.dtype() != DType::F32) return std::nullopt;
  if (holdsForAll<isBfloat16>(data)) return DType::BF16;
  return holdsForAll<isFloat16>(data) ? std::optional(DType::F16) : std::nullopt;
}

Tensor widenedHalves(const Tensor& halves) {
  std::vector<float> values(1 << 16);
  for (size_t bits = 0; bits < values.size(); ++bits) values[bits] = halfValue(halves.dtype(), bits);
  Tensor floats(DType::F32, halves.shape());
  const auto* next = static_cast<const char*>(halves.data());
  for (float& value : floats.elements<float>()) {
    uint16_t bits = 0;
    std::memcpy(&bits, std::exchange(next, next + sizeof(bits)), sizeof(bits));
    value = values[bits];
  }
  return floats;
}

}  // namespace irc::plan
