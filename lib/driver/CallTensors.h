#pragma once

#include <span>

#include "irc/ir/Signature.h"

namespace irc {

/// Whether `value`, taken by itself, can have the type: its dtype, its fixed extents, and the ranges of the open ones.
bool canHaveType(const Tensor& value, const Type& type);
/// Throws `Error` unless that holds for each input of a call. The empty tuple stands for any type.
void requireDeclaredTypes(std::span<const TensorSpec> declared, std::span<const Tensor> inputs);

/// Copies `values` into the caller's `outputs`, which `specs` name. Throws `Error` unless they have the same types.
void copyOutputs(std::span<const TensorSpec> specs, std::span<const Tensor> values, std::span<const Tensor> outputs);

/// The values of the named extents that are a whole axis of one of `known`. The first such axis counts.
ExtentValues extentsKnownFrom(std::span<const TensorSpec> declared, const NamedTensors& known);

/// What the state input `spec` starts as: zeros, with each extent that `values` leaves open at its least.
Tensor initialState(const TensorSpec& spec, const ExtentValues& values);

}  // namespace irc
