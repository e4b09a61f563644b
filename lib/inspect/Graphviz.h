#pragma once

#include <string>
#include <vector>

#include "Drawing.h"
#include "Folding.h"

namespace irc::inspect {

/// Each sheet as an `svg` element. Shape i has the id "n<i>", also where it stands on another sheet as a neighbour, and
/// fold i has "fold<i>".
std::vector<std::string> layOutSheets(const Drawing& drawing, const Folding& folding);

}  // namespace irc::inspect
