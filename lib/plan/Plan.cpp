#include "Plan.h"

#include "Steps.h"
#include "stage/Axes.h"

namespace irc::plan {
namespace {

void splitAllAxes(Graph& graph) {
  graph.forEachStage([&](Stage& stage, std::vector<Stage>&) { splitAxes(graph, stage); });
}

}  // namespace

std::vector<Step> planningSteps(bool bfloat16, std::function<void(Graph&)> chooseAlgorithms) {
  return {
      {"search-thresholds", searchThresholds},  // First: what it leaves is elementwise, and inlines as such.
      {"scans", findScans},
      {"gather-weights", gatherWeights},
      {"factor-sums", factorSums},  // Before inlining, which puts scales into the products.
      {"inline", inlineProducers},
      {"search-spelled-counts", searchThresholds},  // Those that were a comparison, a cast and a sum.
      {"split-phases", splitPhases},                // After inlining, so that each phase has the epilogue.
      {"split-axes", splitAllAxes},                 // The steps below match affine indices.
      {"split-groups", splitGroups},
      {"many-rows", expectManyRows},
      {"integer-sums", narrowContractions},
      {"byte-pairs", multiplyBytePairs},
      {"widen-operands", widenOperands},
      {"bfloat-dots", bfloat16 ? useBfloatDots : [](Graph&) {}},
      {"merge-consumers", mergeConsumers},  // After the dots, whose narrow copies join their producers here.
      {"ranges", findRangesByRows},
      {"byte-tables", tabulateBytes},
      {"narrow-tables", narrowTables},
      {"hoist", hoistInvariants},
      {"algorithms", std::move(chooseAlgorithms)},  // After merging, since they rearrange whole epilogues.
      {"integer-dots", useDotProducts},
      {"stage-outputs", stageScatteredOutputs},
      {"layouts", chooseLayouts},
      {"split-reductions", splitLongReductions},
      {"join-runs", joinRuns},
      {"skip-padding", skipPadding},
  };
}

}  // namespace irc::plan
