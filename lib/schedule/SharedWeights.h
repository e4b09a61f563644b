#pragma once

#include "irc/loop/Program.h"

namespace irc::schedule {

/// Keeps one of each set of equal constants, and of the setup launches that prepare the same from them. Regions are
/// planned apart, so each packs its own copy of the weights that it has in common with others.
void shareWeights(loop::Program& program);

}  // namespace irc::schedule
