#include <algorithm>

#include "Steps.h"
#include "stage/Axes.h"
#include "stage/Contractions.h"

namespace irc::plan {

/// A tile for one row would load all the weights again for each row of a batch, where a tile for many loses little
/// on one.
void expectManyRows(Graph& graph) {
  constexpr double kFewRows = 16;
  constexpr int64_t kManyRows = 128;
  graph.forEachStage([&](Stage& stage, std::vector<Stage>&) {
    if (stage.isRigid() || std::ranges::none_of(stage.axes, isBatch)) return;
    const std::vector<Reduction> sums = reductionsOf(graph, stage);
    const std::optional<Contraction> contraction = sums.empty() ? std::nullopt : asContraction(graph, stage, sums[0]);
    if (!contraction || !graph.isKnown(contraction->weights)) return;
    te::Exprs rows = stage.axes;
    std::erase_if(rows, [&](const te::Expr& axis) { return contraction->weights.dependsOn(axis); });
    if (points(rows) >= kFewRows) return;
    for (const te::Expr& axis : rows) {
      ExtentValues many;
      for (const Extent& name : axis.size().names())
        many.emplace(name.name(), Extent::named(name.name(), name.min(), name.max(), kManyRows));
      if (isBatch(axis)) restrictAxis(stage, axis, 0, axis.size().with(many));
    }
  });
}

}  // namespace irc::plan
