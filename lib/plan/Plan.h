#pragma once

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

#include "irc/ir/IndexCheck.h"
#include "stage/Stages.h"

namespace irc::plan {

/// The result of an `IndexCheck`. To planning it is an output, which the runtime reads instead of the caller.
struct Check {
  te::Tensor largestOffset;
  IndexRange range;
};

/// Stages that are planned together, and run together: those of the function, a loop's body or a side of an `if`.
struct Region {
  /// For dumps; empty for the function's own.
  std::string title;
  Graph graph;
  /// Then it is one stage that keeps count for a loop, which no step may change.
  bool isBookkeeping = false;
};

/// A part of what a control stage does. To planning, such a stage is external code.
struct Action {
  enum class Kind : uint8_t {
    Run,         ///< The region number `target`.
    SetExtent,   ///< `extent` takes the value of `operand`.
    Jump,        ///< Goes on at the action number `target`, or after the last.
    JumpUnless,  ///< Does so unless `operand` is true.
  };

  Kind kind;
  size_t target = 0;
  /// A scalar of the stage's own region.
  te::Tensor operand = {};
  Extent extent = {};
};

struct RegionTensor {
  size_t region;
  te::Tensor tensor;
};

struct Plan {
  /// The function's own comes first, and has the tensors of the next three lists.
  std::deque<Region> regions;
  std::vector<te::Tensor> inputs;
  std::vector<te::Tensor> outputs;
  std::vector<Check> checks;
  std::vector<Requirement> requirements;
  /// The names of the extents that the inputs decide.
  std::set<std::string> inputExtents;
  std::map<std::shared_ptr<const External>, std::vector<Action>> controls;
  /// By the id of a tensor that has no buffer of its own: the tensor in whose buffer it lies, at its `offset`.
  std::unordered_map<uint64_t, RegionTensor> homes;
  /// The named extents that are the steps of loops, and the scalars that hold them.
  std::map<std::string, RegionTensor> counters;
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
