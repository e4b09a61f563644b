#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "Files.h"
#include "irc/support/TensorFile.h"

/// The formats that hold several named tensors. Each is known by its first bytes.
namespace irc {

TensorArchive decodeNpz(std::string_view bytes, const SourceLoc& loc);
std::string encodeNpz(const NamedTensors& tensors, const SourceLoc& loc);
TensorArchive decodeSafetensors(const FileBytes& file, const SourceLoc& loc);

/// Adds what `read` gives to `archive`, or else the `UnsupportedDType` that it throws. `read` gets the entry's place.
void addEntry(TensorArchive& archive, const std::string& name, const SourceLoc& file,
              const std::function<Tensor(const SourceLoc&)>& read);

/// A tensor of `data`, whose size has been checked. If that has an owner, it shares the memory where that is safe.
Tensor tensorOfBytes(DType dtype, Shape shape, const FileBytes& data);

}  // namespace irc
