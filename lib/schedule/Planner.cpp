#include "Planner.h"

#include <utility>

#include "Algorithms.h"
#include "kernels/Kernels.h"
#include "stage/Printer.h"

namespace irc::schedule {

Planner::Planner(Graph& graph, const LowerOptions& options, Decider& decider)
    : graph_(graph), options_(options), decider_(decider) {
  dumpIfChanged("stages");
}

std::vector<Step> Planner::steps() {
  return planningSteps(options_.bfloat16 && options_.target.dotBfloats,
                       [this](Graph& graph) { formed_ = chooseAlgorithms(graph, decider_); });
}

void Planner::run(const Step& step) {
  graph_.forgetStoredValues();
  step.run(graph_);
  dumpIfChanged(step.name);
}

std::vector<Kernel> Planner::makeKernels() {
  graph_.forgetStoredValues();
  std::vector<Kernel> kernels = formKernels(graph_, decider_);
  for (Kernel& kernel : kernels) chooseAlgorithms(graph_, kernel, decider_);
  formed_.putBack(kernels);
  if (options_.dump) options_.dump(kKernelsStep, print(graph_, kernels));
  return kernels;
}

void Planner::dumpIfChanged(const char* step) {
  if (!options_.dump) return;
  std::string text = print(graph_);
  if (text != dumped_) options_.dump(step, text);
  dumped_ = std::move(text);
}

}  // namespace irc::schedule
