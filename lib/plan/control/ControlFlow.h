#pragma once

#include <functional>
#include <vector>

#include "PlanBuilder.h"

/// Branches and loops as control stages, whose sides and bodies are regions of their own.
namespace irc::plan {

/// Gives the results of `node`, an `if`. `addSide` adds the stages of side 0 or 1 and gives its results.
Tensors addBranch(PlanBuilder& builder, const Node& node, const te::Tensor& condition,
                  const std::function<Tensors(size_t side)>& addSide);

/// Gives the results of `node`, a loop. `addBody` adds the stages of one step and gives its results. It gets a tensor
/// for each of the body's parameters, or none where the parameter is the same as the loop's operand.
Tensors addLoop(PlanBuilder& builder, const Node& node, const Tensors& operands,
                const std::function<Tensors(const Tensors& parameters)>& addBody);

}  // namespace irc::plan
