#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "irc/loop/Program.h"
#include "irc/runtime/Model.h"

namespace irc::codegen {

/// Buffers start at multiples of this, which is a cache line and the widest vector.
inline constexpr int64_t kBufferAlignment = 64;

constexpr int64_t alignedSize(int64_t bytes) {
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

/// A buffer that is in use from step `first` to step `last`, both included.
struct Lifetime {
  int64_t bytes;
  int first;
  int last;
};

struct ArenaPlan {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
};

/// Places buffers so that those in use at the same time do not overlap. Space that was freed last, and so is still in
/// the cache, is reused first.
ArenaPlan planArena(std::span<const Lifetime> buffers);

/// A program's launches in the form that the runtime walks, before code and weights have addresses.
struct Layout {
  struct Launch {
    /// Empty for external code.
    std::string symbol;
    int64_t tasks = 0;
    int64_t argumentCount = 0;
  };

  std::vector<Launch> launches;
  /// The position of a weight is its number in `weights`.
  std::vector<runtime::Argument> arguments;
  /// The constant and prepared buffers that calls read, in order of first use.
  std::vector<int> weights;
  int64_t arenaBytes = 0;
  int64_t scratchBytes = 0;
  /// One for each of the program's.
  std::vector<runtime::Check> checks;
};

Layout layOut(const loop::Program& program);

}  // namespace irc::codegen
