#include "irc/plan/Plan.h"

#include "Steps.h"
#include "irc/plan/Axes.h"

namespace irc::plan {
namespace {

struct Step {
  const char* name;
  void (*run)(Graph&);
  bool wanted = true;
};

void splitAllAxes(Graph& graph) {
  graph.forEachStage([](Stage& stage, std::vector<Stage>&) { splitAxes(stage); });
}

std::vector<Step> steps(const Options& options) {
  return {
      {"search-thresholds", searchThresholds},  // First: what it leaves is elementwise, and inlines as such.
      {"scans", findScans},
      {"factor-sums", factorSums},  // Before inlining, which puts scales into the products.
      {"inline", inlineProducers},
      {"split-phases", splitPhases},  // After inlining, so that each phase has the epilogue.
      {"split-axes", splitAllAxes},   // The steps below match affine indices.
      {"integer-dots", useIntegerDots},
      {"bfloat-dots", useBfloatDots, options.bfloat16 && options.target.dotBfloats},
      {"merge-consumers", mergeConsumers},  // After the dots, whose narrow copies join their producers here.
      {"byte-tables", tabulateBytes},
      {"hoist", hoistInvariants},
      {"winograd", useWinograd},
      {"stage-outputs", stageScatteredOutputs},
      {"layouts", chooseLayouts},
      {"split-reductions", splitLongReductions},
  };
}

template <typename Part>
std::string printAll(const std::vector<Part>& parts) {
  std::string text;
  for (const Part& part : parts) text += (text.empty() ? "" : "\n") + print(part);
  return text;
}

}  // namespace

Plan makePlan(const Function& fn, const Options& options) {
  Plan plan = buildStages(fn, options);
  std::string shown;
  const auto show = [&](const char* step) {
    if (!options.dump) return;
    std::string text = printAll(plan.graph.stages);
    if (text != shown) options.dump(step, text);
    shown = std::move(text);
  };
  show("stages");
  if (options.bfloat16 && !options.target.dotBfloats && options.remarks != nullptr) {
    options.remarks->push_back(
        {fn.loc(), "plan",
         fmt::format("contractions stay in float32: {} has no bfloat16 dot products", options.target.cpu)});
  }
  for (const Step& step : steps(options)) {
    if (!step.wanted) continue;
    plan.graph.forgetStoredValues();
    step.run(plan.graph);
    show(step.name);
  }
  plan.graph.forgetStoredValues();
  plan.kernels = formKernels(plan.graph);
  if (options.target.separateAdders) {
    for (Kernel& kernel : plan.kernels) crossPairs(plan.graph, kernel);
  }
  if (options.dump) options.dump("kernels", printAll(plan.kernels));
  return plan;
}

}  // namespace irc::plan
