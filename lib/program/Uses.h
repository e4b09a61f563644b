#pragma once

#include <vector>

#include "irc/loop/Program.h"

namespace irc::program {

/// The launches over which a buffer must keep its contents, both included. `first` is -1 if nothing uses it.
struct Use {
  int first = -1;
  int last = -1;
};

/// One for each buffer. Checks are read after the last launch, and what one trip of a loop may leave for another is in
/// use for the whole loop.
std::vector<Use> usesOf(const loop::Program& program);

}  // namespace irc::program
