#pragma once

#include <map>
#include <string>
#include <string_view>

#include "irc/support/Diagnostic.h"
#include "irc/support/Tensor.h"

namespace irc {

struct FileBytes;

/// The entries of a `.npz`, `.safetensors` or `.params` file.
struct TensorArchive {
  NamedTensors tensors;
  /// Those of a dtype that irc lacks, such as float8 or strings, each with the error for whoever needs it.
  std::map<std::string, Diagnostic> unsupported;
};

Tensor readNpy(const std::string& path);
TensorArchive readArchive(const std::string& path);
/// The same for a file that has been read.
TensorArchive decodeArchive(const FileBytes& file, const std::string& path);
/// The `tensors` of `readArchive`.
NamedTensors readTensors(const std::string& path);
void writeNpy(const std::string& path, const Tensor& tensor);
void writeNpz(const std::string& path, const NamedTensors& tensors);

/// Relay's binary tensor record, as in `.params` files and metadata. Reading removes the record from `bytes`.
Tensor readTensorRecord(std::string_view& bytes, const SourceLoc& loc);
std::string tensorRecord(const Tensor& tensor);

}  // namespace irc
