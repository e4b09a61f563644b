#pragma once

#include <cstdint>

#include "irc/ir/Op.h"

namespace irc {

/// The kernel of `random.call_number`. To passes and planning it is external code, so it is never folded. A compiled
/// model's runtime does its work instead; the interpreter, which keeps nothing between calls, always makes a first one.
struct CallNumber {
  void operator()(const void* const* /*inputs*/, void* const* outputs) const {
    *static_cast<uint64_t*>(outputs[0]) = 0;
  }
};

inline bool givesCallNumber(const ExternalKernel& kernel) { return kernel.target<CallNumber>() != nullptr; }

}  // namespace irc
