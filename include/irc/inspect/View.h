#pragma once

#include <string>

#include "irc/inspect/Compilation.h"
#include "irc/inspect/Profile.h"

/// Pictures of the final graph. Fused functions, composites and regions are boxes, which a profile colours by their
/// time; it may be empty. All but DOT need Graphviz's `dot` on the PATH, and throw `Error` without it.
namespace irc::inspect {

std::string viewDot(const Compilation& compilation, const Profile& profile = {});
std::string viewSvg(const Compilation& compilation, const Profile& profile = {});
/// A page that needs no other file, with each node's source and code, the kernels, and what each pass changed.
std::string viewHtml(const Compilation& compilation, const std::string& title, const Profile& profile = {});

}  // namespace irc::inspect
