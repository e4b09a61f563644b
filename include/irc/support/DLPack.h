#pragma once

#include <dlpack/dlpack.h>

#include "irc/support/Tensor.h"

/// Tensors to and from NumPy, PyTorch and other libraries, without a copy.
namespace irc {

/// A view of `tensor`, which must outlive it. Throws `Error` unless it is dense, row-major and in the CPU's memory.
Tensor fromDLPack(const DLTensor& tensor);
/// The same, but takes `tensor` over, also when it throws: its deleter runs once the last copy of the result is gone.
Tensor fromDLPack(DLManagedTensor* tensor);
/// Keeps the data alive until the consumer calls the deleter.
DLManagedTensor* toDLPack(const Tensor& tensor);

}  // namespace irc
