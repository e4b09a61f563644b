#pragma once

#include <string>
#include <vector>

#include "irc/codegen/Layout.h"
#include "irc/driver/Executable.h"
#include "irc/interp/FixedInputs.h"

namespace irc {

/// All that compiling a program gives, before it is loaded.
struct CompiledModel {
  struct External {
    ExternalKernel kernel;
    int inputs = 0;
  };

  Signature signature;
  int threads = 1;
  codegen::Layout layout;
  std::vector<std::string> objects;
  /// One for each of `layout.weights`.
  std::vector<Tensor> weights;
  /// One per launch. A model without external code needs no `externals`.
  std::vector<LaunchProfile> descriptions;
  std::vector<External> externals;
  /// Set by whoever has the function; the disk cache does not hold it.
  FixedInputs fixedInputs;
};

/// Compiles the kernels, and runs the setup launches.
CompiledModel compileModel(loop::Program program, Signature signature, const plan::Target& target);

}  // namespace irc
