#pragma once

#include <functional>
#include <string>
#include <vector>

#include "irc/ir/IndexCheck.h"
#include "stage/Stages.h"

namespace irc::plan {

/// The result of an `IndexCheck`. To planning it is an output, which the runtime reads instead of the caller.
struct Check {
  te::Tensor largestOffset;
  IndexRange range;
};

struct Plan {
  Graph graph;
  std::vector<te::Tensor> inputs;
  std::vector<te::Tensor> outputs;
  std::vector<Check> checks;
  std::vector<Requirement> requirements;
};

/// Gives the code for a called function that a back end takes over, or an empty function. May be empty.
using ExternalCode = std::function<ExternalKernel(const Function&)>;

/// One stage for each operator with a tensor expression, after expansion and inlining, and a copy to each output.
Plan buildStages(const Function& fn, const Machine& target, const ExternalCode& external, Remarks* remarks);

struct Step {
  const char* name;
  std::function<void(Graph&)> run;
};

/// The steps that decide what is stored, and in which form and layout. `chooseAlgorithms` is one of them.
std::vector<Step> planningSteps(bool bfloat16, std::function<void(Graph&)> chooseAlgorithms);

}  // namespace irc::plan
