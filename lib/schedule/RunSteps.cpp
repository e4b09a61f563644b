#include "RunSteps.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "Planner.h"
#include "stage/Printer.h"
#include "stage/Reader.h"
#include "te/Simplify.h"

namespace irc::schedule {
namespace {

/// The positions of the named steps in `known`.
std::vector<size_t> findSteps(std::span<const std::string> names, const std::vector<std::string>& known) {
  std::vector<size_t> positions;
  for (const std::string& name : names) {
    const size_t before = positions.size();
    for (size_t i = 0; i < known.size(); ++i) {
      if (name == known[i] || name == "default") positions.push_back(i);
    }
    if (positions.size() > before) continue;
    const std::optional<std::string> nearest = nearestName(name, known);
    throw error({}, "unknown planning step '{}'", name)
        .hint(nearest ? fmt::format("did you mean '{}'?", *nearest)
                      : fmt::format("there are {}", fmt::join(known, ", ")));
  }
  return positions;
}

/// The steps up to `inline` take each tensor for the value of one formula, as it is when stages are first built.
void requireFormulas(const Graph& graph, const char* step) {
  for (const Stage& stage : graph.stages) {
    if (stage.external) continue;
    const Store& store = stage.stores[0];
    if (stage.stores.size() == 1 && !store.guard.defined() && sizes(stage.axes) == store.tensor().extents() &&
        te::simplify(store.target).same(te::simplify(store.tensor()(stage.axes)))) {
      continue;
    }
    throw error(stage.origins.empty() ? SourceLoc() : stage.origins[0].loc,
                "'{}' needs each stage to store one whole tensor, which the stage for %{} does not", step,
                store.tensor().name());
  }
}

std::string runOn(plan::ReadStages& region, std::span<const std::string> names, const LowerOptions& options) {
  Graph& graph = region.graph;
  std::vector<plan::Kernel>& kernels = region.kernels;
  graph.target = options.target;
  graph.remarks = options.remarks;
  Decider decider(options.choices);
  Planner planner(graph, options, decider);
  const std::vector<Step> steps = planner.steps();
  std::vector<std::string> known;
  for (const Step& step : steps) known.emplace_back(step.name);
  known.emplace_back(Planner::kKernelsStep);
  const auto inlining = static_cast<size_t>(std::ranges::find(known, "inline") - known.begin());

  // Steps match simplified expressions, which a text that was written by hand need not have.
  if (!names.empty()) {
    for (Stage& stage : graph.stages) stage.update([](const te::Expr& e) { return e; });
  }
  for (const size_t position : findSteps(names, known)) {
    if (!kernels.empty()) throw error({}, "'{}' cannot run on stages that are already in kernels", known[position]);
    if (position <= inlining) requireFormulas(graph, steps[position].name);
    if (position < steps.size()) {
      planner.run(steps[position]);
    } else {
      for (ChosenKernel& each : planner.makeKernels()) kernels.push_back(std::move(each.kernel));
    }
  }
  return kernels.empty() ? print(graph) : print(graph, kernels);
}

}  // namespace

std::string runSteps(const std::shared_ptr<const Source>& stages, std::span<const std::string> names,
                     const LowerOptions& options) {
  std::string text;
  for (plan::ReadStages& region : plan::readRegions(stages))
    text += (region.title.empty() ? "" : plan::regionHeading(region.title)) + runOn(region, names, options);
  return text;
}

}  // namespace irc::schedule
