#pragma once

#include <string_view>

namespace irc::plan {

/// The words that start a tensor's declaration, in the order of `Role`.
inline constexpr std::string_view kRoleNames[] = {"input", "output", "constant", "prepared", "temporary", "scratch"};

}  // namespace irc::plan
