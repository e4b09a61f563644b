#pragma once

#include <cstdint>

#include "irc/support/Diagnostic.h"

namespace irc {

/// Bounds what a short file can make a reader build. While one lives, its thread's work is counted, and the `spend`
/// that passes a limit throws `Error`. One that is made inside another shares its counts. Without one, nothing counts.
class Allowance {
 public:
  Allowance();
  Allowance(const Allowance&) = delete;
  Allowance& operator=(const Allowance&) = delete;
  ~Allowance();

  static void spendNodes(int64_t nodes, const SourceLoc& loc);
  /// For tensors whose data is not in the file.
  static void spendBytes(int64_t bytes, const SourceLoc& loc);
  /// For working out one call of a user's definition. It is `inner` if another definition makes it.
  static void spendCall(bool inner, const SourceLoc& loc);
};

}  // namespace irc
