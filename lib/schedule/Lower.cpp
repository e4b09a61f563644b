#include "irc/schedule/Lower.h"

#include <list>
#include <map>
#include <utility>

#include "Planner.h"
#include "ProgramBuilder.h"
#include "SharedWeights.h"
#include "States.h"
#include "stage/Printer.h"

namespace irc::schedule {
namespace {

/// Takes all regions through each step together, so that a dump shows the whole model.
class RegionPlanner {
 public:
  RegionPlanner(Plan& plan, const LowerOptions& options, Decider& decider)
      : plan_(plan), dump_(options.dump), options_(options), decider_(decider), texts_(plan.regions.size()) {
    if (dump_) {
      options_.dump = [this](const std::string&, const std::string& text) {
        texts_[current_] = text;
        hasChanged_ = true;
      };
    }
    forEachRegion("stages", [&](Graph& graph) {
      steps_[current_] = planners_.try_emplace(current_, graph, options_, decider_).first->second.steps();
    });
  }

  /// Runs a step on the function's own region.
  void runOnce(const Step& step) {
    current_ = 0;
    planners_.at(0).run(step);
    dumpIfChanged(step.name);
  }

  /// Gives the kernels of each region.
  std::vector<std::list<ScheduledKernel>> runAll() {
    for (size_t i = 0; i < steps_[0].size(); ++i)
      forEachRegion(steps_[0][i].name, [&](Graph&) { planners_.at(current_).run(steps_[current_][i]); });
    std::vector<std::vector<ChosenKernel>> kernels(plan_.regions.size());
    forEachRegion(Planner::kKernelsStep, [&](Graph&) { kernels[current_] = planners_.at(current_).makeKernels(); });
    std::vector<std::list<ScheduledKernel>> scheduled(kernels.size());
    forEachRegion(Planner::kSchedulesStep,
                  [&](Graph&) { scheduled[current_] = planners_.at(current_).schedule(std::move(kernels[current_])); });
    for (size_t i = 0; i < kernels.size(); ++i) {
      Graph& graph = plan_.regions[i].graph;
      if (plan_.regions[i].isBookkeeping)
        scheduled[i] = scheduleKernels(graph, {{{{}, graph.stages}, {}}}, decider_, bool(dump_));
    }
    return scheduled;
  }

 private:
  void forEachRegion(const char* step, const std::function<void(Graph&)>& run) {
    for (current_ = 0; current_ < plan_.regions.size(); ++current_) {
      if (!plan_.regions[current_].isBookkeeping) run(plan_.regions[current_].graph);
    }
    dumpIfChanged(step);
  }

  void dumpIfChanged(const char* step) {
    if (!std::exchange(hasChanged_, false)) return;
    std::string text = texts_[0];
    for (size_t i = 1; i < texts_.size(); ++i) {
      if (!texts_[i].empty()) text += plan::regionHeading(plan_.regions[i].title) + texts_[i];
    }
    dump_(step, text);
  }

  Plan& plan_;
  const std::function<void(const std::string&, const std::string&)>& dump_;
  LowerOptions options_;
  Decider& decider_;
  /// By the numbers of the regions.
  std::map<size_t, Planner> planners_;
  std::map<size_t, std::vector<Step>> steps_;
  std::vector<std::string> texts_;
  size_t current_ = 0;
  bool hasChanged_ = false;
};

}  // namespace

loop::Program lower(const Function& fn, const LowerOptions& options) {
  Plan plan = buildStages(fn, options.target, options.external, options.remarks);
  if (options.bfloat16 && !options.target.dotBfloats && options.remarks != nullptr) {
    options.remarks->push_back(
        {fn.loc(), "plan",
         fmt::format("contractions stay in float32: {} has no bfloat16 dot products", options.target.cpu)});
  }

  Decider decider(options.choices);
  RegionPlanner planner(plan, options, decider);
  std::vector<loop::State> states;
  if (!options.states.empty())
    planner.runOnce({"states", [&](Graph&) { states = keepStatesInPlace(plan, options.states); }});
  loop::Program program = buildProgram(plan, planner.runAll());
  if (plan.regions.size() > 1) shareWeights(program);
  program.decisions = decider.takeDecisions();
  program.states = std::move(states);
  return program;
}

}  // namespace irc::schedule
