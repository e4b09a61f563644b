#pragma once

#include <string>

#include "irc/loop/Program.h"

namespace irc::loop {

std::string print(const Kernel& kernel);
/// The kernels, then the order of their launches.
std::string print(const Program& program);

}  // namespace irc::loop
