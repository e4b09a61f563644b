#pragma once

#include "Ports.h"
#include "irc/driver/Executable.h"

namespace irc::python {

/// A compiled model, with what each call needs to know of its inputs.
struct Model {
  explicit Model(Executable compiled);

  Executable code;
  /// Without types if the model cannot be read with open extents.
  std::vector<TensorSpec> inputs;
  Ports ports;
};

}  // namespace irc::python
