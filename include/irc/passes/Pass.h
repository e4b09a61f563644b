#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "irc/ir/Graph.h"

namespace irc {

/// Computes a function's outputs from its inputs, as `interpret` does.
using Evaluator = std::function<std::vector<Tensor>(const Function&, std::span<const Tensor>)>;

/// What the driver lends to a pass.
struct PassContext {
  /// For constants too large for the interpreter; may be empty.
  Evaluator evaluateLarge;
  /// Where decisions and refusals go; null if nobody asked.
  Remarks* remarks = nullptr;
  /// The function that will be run, if the user named one. No pass drops it, or `main`.
  std::string entry;
};

struct Pass {
  std::string name;
  std::function<Module(const Module&, const PassContext&)> run;
};

}  // namespace irc
