#pragma once

#include <memory>
#include <span>
#include <string>

#include "irc/schedule/Lower.h"

namespace irc::schedule {

/// Reads printed stages, runs the planning steps that `names` lists, and prints the result. "default" stands for all
/// that `lower` runs. Throws `Error` for a bad text or name.
std::string runSteps(const std::shared_ptr<const Source>& stages, std::span<const std::string> names,
                     const LowerOptions& options);

}  // namespace irc::schedule
