#include "irc/schedule/Lower.h"

#include "Algorithms.h"
#include "ProgramBuilder.h"
#include "kernels/Kernels.h"

namespace irc::schedule {
namespace {

/// Hands the printed stages to `LowerOptions::dump` when they have changed.
class Dumps {
 public:
  explicit Dumps(const LowerOptions& options) : options_(options) {}

  template <typename Part>
  void show(const char* step, const std::vector<Part>& parts, bool always = false) {
    if (!options_.dump) return;
    std::string text;
    for (const Part& part : parts) text += (text.empty() ? "" : "\n") + print(part);
    if (always || text != shown_) options_.dump(step, text);
    shown_ = std::move(text);
  }

 private:
  const LowerOptions& options_;
  std::string shown_;
};

}  // namespace

loop::Program lower(const Function& fn, const LowerOptions& options) {
  Plan plan = buildStages(fn, options.target, options.external, options.remarks);
  Graph& graph = plan.graph;
  Dumps dumps(options);
  dumps.show("stages", graph.stages);
  if (options.bfloat16 && !options.target.dotBfloats && options.remarks != nullptr) {
    options.remarks->push_back(
        {fn.loc(), "plan",
         fmt::format("contractions stay in float32: {} has no bfloat16 dot products", options.target.cpu)});
  }

  Decider decider(options.choices);
  FormedKernels formed;
  const auto algorithms = [&](Graph& each) { formed = chooseAlgorithms(each, decider); };
  for (const Step& step : planningSteps(options.bfloat16 && options.target.dotBfloats, algorithms)) {
    graph.forgetStoredValues();
    step.run(graph);
    dumps.show(step.name, graph.stages);
  }
  graph.forgetStoredValues();
  std::vector<Kernel> kernels = formKernels(graph, decider);
  for (Kernel& kernel : kernels) chooseAlgorithms(graph, kernel, decider);
  formed.putBack(kernels);
  dumps.show("kernels", kernels, true);

  loop::Program program = buildProgram(plan, scheduleKernels(graph, std::move(kernels), decider, bool(options.dump)));
  program.decisions = decider.takeDecisions();
  return program;
}

}  // namespace irc::schedule
