#pragma once

#include "runtime/Pool.h"

namespace irc {

/// The threads that `OnOpenMpThreads` has chosen for this thread's calls; null for irc's own.
const runtime::Team* currentTeam();

}  // namespace irc
