#pragma once

#include <string>
#include <vector>

#include "irc/ir/Graph.h"

namespace irc {

/// One input or output of a compiled model.
struct TensorSpec {
  std::string name;
  Type type;
};

/// A model's tensors in call order, tuples flattened depth first.
struct Signature {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;

  /// Inputs have their parameter's name, or `name.0`, `name.1`, ... for a tuple. Outputs have the names in the
  /// attribute `Outputs`, or else `out0`, `out1`, ...
  static Signature of(const Function& fn);
};

}  // namespace irc
