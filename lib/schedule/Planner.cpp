#include "Planner.h"

#include <algorithm>
#include <string_view>
#include <utility>

#include "Algorithms.h"
#include "algorithms/GroupedProduct.h"
#include "algorithms/Recurrences.h"
#include "algorithms/Scatter.h"
#include "algorithms/sort/Sorts.h"
#include "kernels/Kernels.h"
#include "kernels/Sweeps.h"
#include "kernels/Versions.h"
#include "loop/Routine.h"
#include "narrow/NarrowWeights.h"
#include "search/Packing.h"
#include "stage/Printer.h"

namespace irc::schedule {

Planner::Planner(Graph& graph, const LowerOptions& options, Decider& decider)
    : graph_(graph), options_(options), decider_(decider), estimator_(graph) {
  dumpIfChanged("stages");
}

std::vector<Step> Planner::steps() {
  std::vector<Step> steps = planningSteps(options_.bfloat16 && options_.target.dotBfloats, [this](Graph& graph) {
    chooseAlgorithms(graph, estimator_, decider_, formed_);
  });
  // Inlining shows which indices a row shares, and the steps after it would take the guards apart.
  const auto inlining = std::ranges::find(steps, std::string_view("inline"), &Step::name);
  steps.insert(inlining + 1, {{"recurrences", [this](Graph& graph) { planRecurrences(graph, formed_); }},
                              {"scatters", [this](Graph& graph) { planScatters(graph, formed_); }},
                              {"group-rows", [this](Graph& graph) { planGroupedProducts(graph, formed_); }}});
  // Blocks follow the layouts, and a reduction that a sweep takes needs no other parts.
  const auto layouts = std::ranges::find(steps, std::string_view("layouts"), &Step::name);
  steps.insert(layouts + 1, {"sweeps", [this](Graph& graph) { formSweeps(graph, formed_); }});
  // First, while a sort is still as it was defined.
  steps.insert(steps.begin(), {"sorts", [this](Graph& graph) { planSorts(graph, formed_, graph.stages); }});
  return steps;
}

void Planner::run(const Step& step) {
  graph_.forgetStoredValues();
  step.run(graph_);
  dumpIfChanged(step.name);
}

std::vector<ChosenKernel> Planner::makeKernels() {
  graph_.forgetStoredValues();
  NarrowWeights narrow(graph_, decider_);
  const auto keepsNarrow = [&](const Stage& stage) { return narrow.keepsNarrow(stage); };
  const auto chooseAlgorithm = [&](Kernel& kernel, int64_t panelWidth) {
    chooseAlgorithms(graph_, kernel, estimator_, decider_, panelWidth);
  };
  std::vector<ChosenKernel> chosen;
  for (Kernel& kernel : formKernels(graph_, decider_, keepsNarrow)) {
    if (keepsNarrow(kernel.stages[0])) {
      std::ranges::move(narrow.kernelsFor(kernel, chooseAlgorithm), std::back_inserter(chosen));
      continue;
    }
    chooseAlgorithm(kernel, 0);
    formed_.putBack(kernel);
    blockForPacking(graph_, kernel, decider_);
    for (Kernel& version : withVersionForOneRow(graph_, std::move(kernel))) {
      const KernelChoice choice = KernelChoice::of(version);
      chosen.push_back({std::move(version), choice});
    }
  }
  if (options_.dump) options_.dump(kKernelsStep, text(chosen));
  return chosen;
}

std::list<ScheduledKernel> Planner::schedule(std::vector<ChosenKernel> kernels) {
  std::list<ScheduledKernel> scheduled = scheduleKernels(graph_, std::move(kernels), decider_, bool(options_.dump));
  for (ScheduledKernel& each : scheduled) {
    each.routine = formed_.routineOf(each.kernel.stages[0]);
    if (each.routine) each.launch.schedule = each.routine->description;
  }
  if (!options_.dump) return scheduled;
  std::vector<Kernel> lowered;
  for (const ScheduledKernel& each : scheduled) lowered.push_back(each.lowered());
  options_.dump(kSchedulesStep, print(graph_, lowered));
  return scheduled;
}

std::string Planner::text(const std::vector<ChosenKernel>& kernels) const {
  std::vector<Kernel> plain;
  for (const ChosenKernel& each : kernels) plain.push_back(each.kernel);
  return print(graph_, plain);
}

void Planner::dumpIfChanged(const char* step) {
  if (!options_.dump) return;
  std::string text = print(graph_);
  if (text != dumped_) options_.dump(step, text);
  dumped_ = std::move(text);
}

}  // namespace irc::schedule
