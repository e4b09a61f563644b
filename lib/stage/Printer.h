#pragma once

#include <span>
#include <string>

#include "Stages.h"

/// Stages as the text that docs/inspecting.md describes, and that `readRegions` reads back.
namespace irc::plan {

/// `graph.stages`. Each tensor is declared before the first stage that uses it.
std::string print(const Graph& graph);
/// The same for the kernels that were formed from them.
std::string print(const Graph& graph, std::span<const Kernel> kernels);
/// An excerpt, without declarations.
std::string print(const Kernel& kernel);
/// What stands before the stages of a loop's body or of a side of an `if`, which have tensors of their own.
std::string regionHeading(const std::string& title);

}  // namespace irc::plan
