#pragma once

#include <string>
#include <string_view>

namespace irc {

/// With `colour`, `text` in the style that these ANSI parameters select, such as "1;31".
std::string paint(std::string_view text, std::string_view style, bool colour);

/// `text` with `?` for each byte that is not UTF-8, and each control character but tabs and line ends. Input must not
/// be able to steer a terminal.
std::string printable(std::string_view text);

}  // namespace irc
