#include "FormedKernels.h"

#include <algorithm>

#include "loop/Routine.h"
#include "te/Walk.h"

namespace irc::schedule {

plan::Stage FormedKernels::setAside(plan::Graph& graph, plan::Kernel kernel) {
  const auto external = std::make_shared<plan::External>();
  const auto share = [&](const te::Tensor& tensor, std::vector<te::Tensor>& list) {
    if (graph[tensor].role == plan::Role::Scratch || std::ranges::find(list, tensor) != list.end()) return;
    graph[tensor].pinned = true;
    list.push_back(tensor);
  };
  plan::Stage standIn;
  for (const plan::Stage& stage : kernel.stages) {
    standIn.addOrigins(stage.origins);
    for (const te::Tensor& tensor : stage.writes()) share(tensor, external->outputs);
  }
  for (const plan::Stage& stage : kernel.stages) {
    for (const te::Tensor& tensor : stage.reads()) {
      if (std::ranges::count(external->outputs, tensor) == 0) share(tensor, external->inputs);
    }
  }
  if (kernel.innerLoop && kernel.innerLoop->condition.defined()) {
    for (const te::Expr& load : te::collect(kernel.innerLoop->condition, te::Op::Load))
      share(load.tensor(), external->inputs);
  }
  standIn.external = external;
  kernels_.emplace(external, std::move(kernel));
  return standIn;
}

void FormedKernels::putBack(plan::Kernel& kernel) {
  auto formed = kernels_.extract(kernel.stages[0].external);
  if (!formed) return;
  for (plan::Stage& stage : formed.mapped().stages) stage.algorithm = kernel.stages[0].algorithm;
  kernel = std::move(formed.mapped());
}

plan::Stage FormedKernels::setAside(plan::Graph& graph, plan::External call, loop::Routine routine) {
  for (const te::Tensor& tensor : call.inputs) graph[tensor].pinned = true;
  for (const te::Tensor& tensor : call.outputs) graph[tensor].pinned = true;
  plan::Stage standIn;
  standIn.external = std::make_shared<const plan::External>(std::move(call));
  routines_.emplace(standIn.external, std::make_shared<const loop::Routine>(std::move(routine)));
  return standIn;
}

std::shared_ptr<const loop::Routine> FormedKernels::routineOf(const plan::Stage& stage) const {
  const auto found = routines_.find(stage.external);
  return found == routines_.end() ? nullptr : found->second;
}

}  // namespace irc::schedule
