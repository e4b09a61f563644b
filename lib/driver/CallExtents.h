#pragma once

#include <span>

#include "irc/ir/Signature.h"

namespace irc {

/// Throws `Error` unless each of `inputs`, taken by itself, can have its declared type: the dtype, the fixed extents,
/// and the ranges of the named ones. The empty tuple stands for any type.
void requireDeclaredTypes(std::span<const TensorSpec> declared, std::span<const Tensor> inputs);

/// The value of each named extent. Throws `Error` if one would have two, or if a rank is open.
ExtentValues extentsOfCall(std::span<const TensorSpec> declared, std::span<const Tensor> inputs);

}  // namespace irc
