#pragma once

#include <string>
#include <string_view>

#include "irc/support/Diagnostic.h"
#include "irc/support/Tensor.h"

namespace irc {

Tensor readNpy(const std::string& path);
/// Reads a `.npz`, `.safetensors` or `.params` file.
NamedTensors readTensors(const std::string& path);
void writeNpy(const std::string& path, const Tensor& tensor);
void writeNpz(const std::string& path, const NamedTensors& tensors);

/// Relay's binary tensor record, as in `.params` files and metadata. Reading removes the record from `bytes`.
Tensor readTensorRecord(std::string_view& bytes, const SourceLoc& loc);
std::string tensorRecord(const Tensor& tensor);

}  // namespace irc
