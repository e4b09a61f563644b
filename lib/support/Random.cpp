#include "irc/support/Random.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <random>
#include <vector>

namespace irc {

Tensor randomTensor(DType dtype, const Shape& shape, uint64_t seed) {
  switch (dtype) {
    case DType::Bool: return randomTensor(dtype, shape, seed, 0, 2);
    case DType::I8: return randomTensor(dtype, shape, seed, -128, 128);
    case DType::U8: return randomTensor(dtype, shape, seed, 0, 256);
    default: return isFloat(dtype) ? randomTensor(dtype, shape, seed, -1, 1) : randomTensor(dtype, shape, seed, 0, 100);
  }
}

Tensor randomTensor(DType dtype, const Shape& shape, uint64_t seed, double low, double high) {
  constexpr int64_t kBatch = 4096;
  Tensor tensor(dtype, shape);
  // The standard fixes this engine's values, but not those of its distributions.
  std::mt19937_64 engine(seed);
  std::vector<double> values;
  for (int64_t done = 0, size = tensor.size(); done < size; done += kBatch) {
    const int64_t count = std::min(kBatch, size - done);
    values.resize(count);
    for (double& value : values) {
      value = low + (high - low) * (static_cast<double>(engine() >> 40) * 0x1p-24);
      if (!isFloat(dtype)) value = std::floor(value);
    }
    const Tensor batch = Tensor::fromReals(dtype, {count}, values);
    std::memcpy(static_cast<char*>(tensor.data()) + done * byteSize(dtype), batch.data(), batch.bytes());
  }
  return tensor;
}

}  // namespace irc
