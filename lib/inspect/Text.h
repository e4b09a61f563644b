#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace irc::inspect {

/// Without their line ends.
std::vector<std::string_view> linesOf(std::string_view text);

/// At most `bytes` of `text`, in whole characters, and "..." if there was more.
std::string shortened(std::string_view text, size_t bytes);

inline constexpr size_t kAllLines = SIZE_MAX;

/// The lines of two dumps, marked ' ', '-' or '+'. Unchanged lines further than `context` from a change give way to
/// one that starts with '@'. Printing numbers the values anew, so lines that differ only in such numbers count as
/// unchanged, unless nothing else has changed.
std::string diff(std::string_view before, std::string_view after, size_t context = 3);

/// A dump of any stage, or a diff of two, that is safe to show on a terminal, and with `colour` in colour.
std::string highlight(std::string_view code, bool colour = true);

}  // namespace irc::inspect
