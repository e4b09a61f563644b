#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "irc/loop/Program.h"

namespace irc::codegen {

/// How to make the weights that calls read from a program's constants.
struct WeightRecipe {
  struct Buffer {
    int64_t bytes = 0;
    /// Of a constant.
    Tensor data;
  };
  struct Launch {
    std::string symbol;
    int64_t tasks = 0;
    int64_t scratchBytes = 0;
    std::vector<int> buffers;
    std::vector<int64_t> offsets;
  };

  /// Moves the constants out of `program`. `objects` hold the kernels of its setup launches, and `results` are buffers.
  static WeightRecipe takeFrom(loop::Program& program, std::vector<std::string> objects, std::vector<int> results);

  std::vector<Buffer> buffers;
  std::vector<Launch> launches;
  std::vector<std::string> objects;
  std::vector<int> results;
};

/// Runs the launches, and gives the bytes of each result. It lets go of each constant as soon as that has served.
std::vector<Tensor> prepareWeights(WeightRecipe recipe, int threads);

}  // namespace irc::codegen
