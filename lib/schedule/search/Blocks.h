#pragma once

#include <cmath>
#include <functional>
#include <string>
#include <vector>

#include "irc/support/Tensor.h"
#include "irc/target/Machine.h"

/// The one search that cuts a kernel's work into tasks.
namespace irc::schedule {

/// A block is one step of each axis before number `axis`, `size` steps of that one, and all of the later ones.
struct Blocking {
  size_t axis = 0;
  int64_t size = 1;
  /// Of the whole launch.
  double cycles = INFINITY;

  Shape blockOf(Shape shape) const;
  std::string text() const;
};

struct BlockSpace {
  /// Outermost first.
  Shape shape;
  /// What one thread takes for `share` of the work on a block; infinite rules the block out.
  std::function<double(const Shape& block, double share)> cycles;
  /// Each block is this many tasks, which several threads can share, each preparing the block for itself.
  int64_t parts = 1;
};

/// The best few, best first. Empty if every block is ruled out.
std::vector<Blocking> searchBlocks(const Machine& machine, const BlockSpace& space);

}  // namespace irc::schedule
