#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "Arena.h"
#include "irc/loop/Program.h"
#include "runtime/Model.h"

namespace irc::program {

/// The name of a kernel's function, as debuggers and profilers show it.
std::string kernelSymbol(const loop::Program& program, int kernel);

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

}  // namespace irc::program
