#pragma once

#include <string>
#include <vector>

#include "search/Loops.h"

namespace irc::schedule {

/// All that has been decided about one kernel. The planner settles the first three, and scheduling adds the loops.
struct KernelChoice {
  /// Those of its stages that are not direct.
  std::vector<std::string> algorithms;
  /// How many blocks each of its axes typically has. Without axes, its loops make the tasks.
  Shape blocks;
  /// Of its last stage's weights.
  Widening widening = Widening::Ahead;
  /// The tile and the packed operands of each stage that has no schedule of its own.
  std::vector<LoopChoice> loops = {};

  static KernelChoice of(const Kernel& kernel, Widening widening = Widening::Ahead);
  /// Such as "Winograd 4x4; 2x7 blocks; tiles: c 1x8 | w 6, n 2x8 packing %taps | n 1x8".
  std::string text() const;
};

struct ChosenKernel {
  Kernel kernel;
  KernelChoice choice;
};

}  // namespace irc::schedule
