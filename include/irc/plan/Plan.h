#pragma once

#include <functional>
#include <string>
#include <vector>

#include "irc/ir/IndexCheck.h"
#include "irc/plan/Stages.h"

namespace irc::plan {

struct Options {
  Target target;
  /// Lets contractions round their operands to bfloat16, where the target has dot products for it.
  bool bfloat16 = false;
  /// Gives the code for a called function that a back end takes over, or an empty function. May be empty.
  std::function<ExternalKernel(const Function&)> external;
  /// Gets the printed stages after each planning step that changed them; the last is the `te` stage. May be empty.
  /// With it, each launch also gets its `stages`.
  std::function<void(const std::string& step, const std::string& text)> dump;
  Remarks* remarks = nullptr;
};

/// The result of an `IndexCheck`. To planning it is an output, which the runtime reads instead of the caller.
struct Check {
  te::Tensor largestOffset;
  IndexRange range;
};

struct Plan {
  /// The tensors. The stages have moved to `kernels`.
  Graph graph;
  /// In order. Those that write prepared tensors run once.
  std::vector<Kernel> kernels;
  std::vector<te::Tensor> inputs;
  std::vector<te::Tensor> outputs;
  std::vector<Check> checks;
};

/// Decides what is stored, in which form and layout, and which stages share a kernel.
Plan makePlan(const Function& fn, const Options& options);

}  // namespace irc::plan
