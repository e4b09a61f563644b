#pragma once

#include <stdint.h>

#include "Model.h"

namespace irc::runtime {

/// How a library for several CPUs turns its one copy of the weights into the layouts that one CPU's kernels read.
struct Packing {
  /// One that is neither stored nor packed is a temporary.
  struct Buffer {
    int64_t bytes;
    /// Its position among the library's stored weights, or -1.
    int64_t stored;
    /// Its position among the weights that calls read, or -1.
    int64_t packed;
    /// The last launch that uses it.
    int64_t lastLaunch;
  };
  struct Launch {
    KernelFunction kernel;
    int64_t tasks;
    int64_t scratchBytes;
    int64_t firstArgument;
    int64_t argumentCount;
  };
  struct Argument {
    int64_t buffer;
    int64_t offset;
  };

  /// None if calls read the stored weights as they are.
  Table<Buffer> buffers;
  Table<Launch> launches;
  Table<Argument> arguments;
  int64_t packedBytes;
};

/// Gives new pages of `packing.packedBytes`, or null if there is no memory.
void* packWeights(const Packing& packing, const char* stored, int threads);

}  // namespace irc::runtime
