#pragma once

#include <optional>

#include "irc/support/Tensor.h"

namespace irc::plan {

/// Weights that take less than this as float32 are widened while compiling.
inline constexpr double kLeastWideBytes = 64 << 10;
/// So are those of more axes, which are the filters of a convolution.
inline constexpr int kMostMatrixRank = 3;

/// The 16-bit float dtype that holds every element of a float32 tensor exactly, if there is one.
std::optional<DType> exactHalfType(const Tensor& data);
/// The values of a tensor of 16-bit floats, as float32.
Tensor widenedHalves(const Tensor& halves);

}  // namespace irc::plan
