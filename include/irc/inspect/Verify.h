#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "irc/driver/Compiler.h"

namespace irc::inspect {

/// A pass or a kernel that gives wrong values.
struct Fault {
  /// Names it, the place in the source, the worst value and the size of its error.
  Diagnostic diagnostic;
  /// As little of the model as fails too, and its inputs.
  Module module;
  NamedTensors inputs;
};

struct Verdict {
  /// How many were found right.
  int passes = 0;
  int kernels = 0;
  std::optional<Fault> fault;
  /// Of the compiled model, if there is no fault.
  std::vector<Tensor> outputs;
  /// NaN agrees with NaN whatever the code does. These say what NaN has left unchecked, and where it starts.
  std::vector<Note> blindSpots;
  /// Every value of every output is NaN, so that agreeing proves nothing.
  bool inconclusive = false;
};

/// Checks each pass of the pipeline, each fused function and region of the compiled model, and then the model as a
/// whole, against the interpreter. Stops at the first whose values rounding does not explain.
Verdict verifyModel(const Compiler& compiler, Module module, std::span<const Tensor> inputs);
/// The same for the passes alone, which compiles nothing.
std::optional<Fault> verifyPasses(const Compiler& compiler, Module module, std::span<const Tensor> inputs);

/// `module` with an entry that also returns the values of these names. It returns a tuple of its old result and them.
/// Throws `Error` for a name that no value has.
Module withTaps(const Compiler& compiler, const Module& module, std::span<const std::string> names);

}  // namespace irc::inspect
