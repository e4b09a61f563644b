#pragma once

#include <span>

#include "irc/ir/Signature.h"

namespace irc {

/// Throws `Error` unless each of `inputs`, taken by itself, can have its declared type: the dtype, the fixed extents,
/// and the ranges of the named ones. The empty tuple stands for any type.
void requireDeclaredTypes(std::span<const TensorSpec> declared, std::span<const Tensor> inputs);

/// The values of the named extents that are a whole axis of one of `known`. The first such axis counts.
ExtentValues extentsKnownFrom(std::span<const TensorSpec> declared, const NamedTensors& known);

/// What the state input `spec` starts as: zeros, with each extent that `values` leaves open at its least.
Tensor initialState(const TensorSpec& spec, const ExtentValues& values);

}  // namespace irc
