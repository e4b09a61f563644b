#pragma once

#include <string>

#include "irc/ir/Graph.h"

namespace irc {

struct PrintOptions {
  /// Adds a `ty=` comment to every value.
  bool types = false;
  /// Leaves out the data of large constants, keeping their types.
  bool summarise = false;
};

/// Text that reads back to the same module, with the user's definitions that it needs.
std::string printRelay(const Module& module, const PrintOptions& options = {});

}  // namespace irc
