#pragma once

#include <string_view>

#include "irc/target/Machine.h"

namespace irc {

/// The row of the table for an LLVM CPU name, or the defaults if there is none.
Microarchitecture microarchitectureOf(std::string_view cpu);

}  // namespace irc
