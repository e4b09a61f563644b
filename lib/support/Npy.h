#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>

#include "irc/support/Diagnostic.h"
#include "irc/support/Tensor.h"

namespace irc {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

/// The file is sound, so its other entries can still be read.
struct UnsupportedDType : Error {
  explicit UnsupportedDType(Error cause) : Error(std::move(cause)) {}
};

/// Decodes a `.npy` stream of `size` bytes. `read` fills its buffer with the next bytes, or throws.
Tensor decodeNpy(uint64_t size, const std::function<void(void*, size_t)>& read, const SourceLoc& loc);
std::string encodeNpy(const Tensor& tensor);

/// Files may hold any non-zero byte for true, while kernels rely on 1.
void normaliseBools(const Tensor& tensor);

}  // namespace irc
