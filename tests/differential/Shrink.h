#pragma once

#include <functional>

#include "Case.h"

namespace irc::differential {

/// A smaller case that still `fails`: it ends earlier, starts later and skips what it can.
Case shrink(Case test, const std::function<bool(const Case&)>& fails);

}  // namespace irc::differential
