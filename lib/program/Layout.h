#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "Arena.h"
#include "irc/ir/Signature.h"
#include "irc/loop/Program.h"
#include "runtime/Model.h"

namespace irc::program {

/// The name of a kernel's function, as debuggers and profilers show it.
std::string kernelSymbol(const loop::Program& program, int kernel);

/// What to tell the user when a guard fails: `before`, the guard's value if there is an `after`, and the call's values
/// of `names`.
struct Refusal {
  SourceLoc loc;
  std::string before;
  std::string after;
  std::vector<std::string> names;
};

/// A program in the tables that the runtime walks, before code and weights have addresses.
struct Layout {
  /// These have no kernels yet. A launch that runs none has an empty symbol.
  std::vector<runtime::Launch> launches;
  std::vector<std::string> symbols;
  /// The position of a weight is its number in `weights`.
  std::vector<runtime::Argument> arguments;
  /// The constant and prepared buffers that calls read, in order of first use.
  std::vector<int> weights;
  /// One for each of the program's.
  std::vector<runtime::Check> checks;
  std::vector<runtime::Formula> formulas;
  std::vector<runtime::Guard> guards;
  /// One for each guard.
  std::vector<Refusal> refusals;
  std::vector<runtime::Update> updates;
  std::vector<runtime::Region> regions;
  std::vector<runtime::Port> tensors;
  std::vector<Quantity> extents;
  std::vector<runtime::State> states;

  /// For each of the runtime's inputs and outputs, which end with the states, its position in the signature.
  std::vector<int> inputOrder;
  std::vector<int> outputOrder;
  /// Where a call has the value of each named extent.
  std::vector<std::pair<std::string, Quantity>> names;
  /// At the typical extents.
  int64_t arenaBytes = 0;
  int64_t scratchBytes = 0;

  /// It points into this.
  runtime::Model model() const;
};

/// Throws `OpenExtent` for a name that neither the inputs' shapes nor a launch decides.
Layout layOut(const loop::Program& program, const Signature& signature);

/// A signature as a session's caller sees it.
struct SignatureParts {
  SignatureParts(const Signature& signature, const Layout& layout);

  Signature passed;
  /// Their inputs.
  std::vector<TensorSpec> states;
};

}  // namespace irc::program
