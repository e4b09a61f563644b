#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "codegen/jit/Weights.h"
#include "interp/FixedInputs.h"
#include "irc/driver/Executable.h"
#include "program/Layout.h"

namespace irc {

/// All that compiling a program gives, before it is loaded.
struct CompiledModel {
  struct External {
    ExternalKernel kernel;
    int inputs = 0;
  };

  /// What one run of a launch does. Its profile has these at the typical extents.
  struct Work {
    Extent operations;
    Extent bytes;
  };

  Signature signature;
  int threads = 1;
  program::Layout layout;
  std::vector<std::string> objects;
  /// `prepareWeights` turns the recipe into a tensor for each of `layout.weights`.
  codegen::WeightRecipe recipe;
  std::vector<Tensor> weights;
  /// One for each of `layout.checks`.
  std::vector<IndexRange> checkedRanges;
  /// One per launch. A model without external code needs no `externals`.
  std::vector<LaunchProfile> descriptions;
  std::vector<Work> work;
  std::vector<External> externals;
  /// Set by whoever has the function; the disk cache does not hold it.
  FixedInputs fixedInputs;
  /// The `runtime::Call::earlierCalls`, which the variants of an open model share.
  std::shared_ptr<uint64_t> earlierCalls = std::make_shared<uint64_t>();

  void prepareWeights();
};

/// Compiles the kernels. The weights are still to be prepared.
CompiledModel compileModel(loop::Program program, Signature signature, const Machine& target);

}  // namespace irc
