#pragma once

#include <string>
#include <vector>

#include "Decider.h"
#include "ScheduledKernel.h"
#include "algorithms/FormedKernels.h"
#include "irc/schedule/Lower.h"
#include "plan/Plan.h"
#include "search/Estimator.h"

namespace irc::schedule {

/// Takes a graph through the planning steps, and hands `LowerOptions::dump` its stages whenever they have changed.
class Planner {
 public:
  /// The step after all of `steps()`.
  static constexpr const char* kKernelsStep = "kernels";
  /// Its dump shows what is lowered.
  static constexpr const char* kSchedulesStep = "schedules";

  Planner(Graph& graph, const LowerOptions& options, Decider& decider);

  std::vector<Step> steps();
  void run(const Step& step);
  /// Takes the stages out of the graph.
  std::vector<ChosenKernel> makeKernels();
  std::list<ScheduledKernel> schedule(std::vector<ChosenKernel> kernels);

 private:
  void dumpIfChanged(const char* step);
  std::string text(const std::vector<ChosenKernel>& kernels) const;

  Graph& graph_;
  const LowerOptions& options_;
  Decider& decider_;
  Estimator estimator_;
  FormedKernels formed_;
  std::string dumped_;
};

}  // namespace irc::schedule
