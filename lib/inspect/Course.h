#pragma once

#include <span>
#include <vector>

#include "irc/ir/Graph.h"

namespace irc::inspect {

/// The values that `inputs` give the names in the types of the parameters. Throws `Error` if they do not fit.
ExtentValues extentsOfInputs(const Function& fn, std::span<const Tensor> inputs);

/// How one call goes through a function.
struct Course {
  /// Interprets `fn`, if it has an `if` or sets an extent.
  Course(const Function& fn, std::span<const Tensor> inputs);

  /// Those of the inputs, and those that the data set.
  ExtentValues extents;
  /// For each node. Only one side of an `if` does.
  std::vector<bool> runs;
  /// For each `if` that runs, the operand that it gives.
  std::vector<Value> taken;
};

/// `fn` for this call alone: its own nodes have fixed extents, and each `if` is the side that it takes.
FunctionRef settled(const FunctionRef& fn, std::span<const Tensor> inputs);

}  // namespace irc::inspect
