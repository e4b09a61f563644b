#include "Rows.h"

#include <algorithm>
#include <memory>
#include <utility>

namespace irc::interp {

Tensor rowOf(const Tensor& tensor, int64_t index) {
  Shape shape(tensor.shape().begin() + 1, tensor.shape().end());
  char* data = static_cast<char*>(tensor.data()) + index * elementCount(shape) * byteSize(tensor.dtype());
  return Tensor::view(tensor.dtype(), std::move(shape), data, std::make_shared<const Tensor>(tensor));
}

Tensor stacked(const Type& type, std::span<const Tensor> rows) {
  Tensor result(type.dtype(), type.shape());
  auto* next = static_cast<char*>(result.data());
  for (const Tensor& row : rows) next = std::copy_n(static_cast<const char*>(row.data()), row.bytes(), next);
  return result;
}

}  // namespace irc::interp
