#pragma once

#include <string>

#include "irc/support/Diagnostic.h"

namespace irc {

/// An operator of the graph that a stage or a launch does work for.
struct Origin {
  std::string op;
  SourceLoc loc;

  bool operator==(const Origin& other) const {
    return op == other.op && loc.source == other.loc.source && loc.offset == other.loc.offset;
  }
};

}  // namespace irc
