#pragma once

#include <string>
#include <string_view>

#include "irc/support/Files.h"
#include "irc/support/Tensor.h"

/// The formats that hold several named tensors. Each is known by its first bytes.
namespace irc {

NamedTensors decodeNpz(std::string_view bytes, const SourceLoc& loc);
std::string encodeNpz(const NamedTensors& tensors, const SourceLoc& loc);
NamedTensors decodeSafetensors(const FileBytes& file, const SourceLoc& loc);

/// A tensor of `bytes`, whose size has been checked. With an `owner`, it shares them where that is safe.
Tensor tensorOfBytes(DType dtype, Shape shape, std::string_view bytes, std::shared_ptr<const void> owner);

}  // namespace irc
