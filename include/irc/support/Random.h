#pragma once

#include <cstdint>

#include "irc/support/Tensor.h"

namespace irc {

/// Uniform values that are the same for one seed on every machine: floats in [-1, 1), 8-bit integers and bools over
/// their whole range, and wider integers, which are mostly indices, in [0, 100).
Tensor randomTensor(DType dtype, const Shape& shape, uint64_t seed);

/// Uniform in [low, high); rounded down for an integer dtype.
Tensor randomTensor(DType dtype, const Shape& shape, uint64_t seed, double low, double high);

}  // namespace irc
