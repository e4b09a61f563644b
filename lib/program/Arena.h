#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "Formulas.h"

namespace irc::program {

/// Buffers start at multiples of this, which is a cache line and the widest vector.
inline constexpr int64_t kBufferAlignment = 64;

constexpr int64_t alignedSize(int64_t bytes) {
  return (bytes + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
}

/// A buffer that is in use from step `first` to step `last`, both included.
struct Lifetime {
  Quantity bytes;
  int first;
  int last;
};

struct ArenaPlan {
  std::vector<Quantity> offsets;
  Quantity bytes = 0;
};

/// Places buffers so that those in use at the same time do not overlap. The largest at their typical sizes go first,
/// each into the first slot that is free for its whole lifetime. In each call, a slot is as large as its largest
/// buffer.
ArenaPlan planArena(std::span<const Lifetime> buffers, Formulas& formulas);

}  // namespace irc::program
