#pragma once

#include <string_view>

/// The files of this folder, which the build puts into the library.
namespace irc::inspect {

extern const std::string_view kPageMarkup;
extern const std::string_view kPageStyle;
extern const std::string_view kPageScript;

}  // namespace irc::inspect
