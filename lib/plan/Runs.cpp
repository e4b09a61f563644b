#include "Runs.h"

#include <algorithm>
#include <utility>

#include "Steps.h"
#include "stage/Accesses.h"
#include "stage/Axes.h"
#include "stage/Contractions.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;

bool divides(const Expr& root, const Expr& axis) {
  const auto uses = [&](const Expr& division) { return division.dependsOn(axis); };
  return std::ranges::any_of(te::collect(root, te::Op::FloorDiv), uses) ||
         std::ranges::any_of(te::collect(root, te::Op::FloorMod), uses);
}

/// The loads that divide `column`. There are none unless they alone do, and a copy of each for every column is small.
Exprs valuesOfRuns(const Graph& graph, const Stage& stage, const Expr& column) {
  constexpr double kFewestUses = 16;
  Exprs loops = stage.axes;
  for (const Reduction& sum : reductionsOf(graph, stage)) {
    if (asContraction(graph, stage, sum)) return {};
    loops = joined(loops, sum.axes);
  }
  Exprs values;
  te::ExprMap<Expr> blanks;
  for (const Expr& load : stage.loads()) {
    if (!divides(load, column)) continue;
    const Exprs axes = axesUsed(load, stage.axes);
    const bool isOfResults = axes.size() == load.freeAxes().size();
    if (!isOfResults || !isInside(load) || points(axes) * kFewestUses > points(loops)) return {};
    values.push_back(load);
    blanks.emplace(load, te::cast(load.dtype(), column));
  }
  const auto stillDivides = [&](const Expr& e) { return divides(te::substitute(e, blanks), column); };
  return std::ranges::any_of(stage.expressions(), stillDivides) ? Exprs() : values;
}

}  // namespace

std::optional<Runs> findRuns(const te::Linear& offset, std::span<const Expr> across, std::span<const Expr> within) {
  constexpr int64_t kLongRun = 64;
  constexpr int64_t kWholeVectors = 16;
  for (const Expr& inner : within) {
    if (inner.isOpen() || offset.stride(inner) != 1) continue;
    if (inner.extent() >= kLongRun || inner.extent() % kWholeVectors == 0) continue;
    for (const Expr& outer : across) {
      if (!outer.same(inner) && !outer.isOpen() && offset.stride(outer) == inner.extent()) return Runs{outer, inner};
    }
  }
  return std::nullopt;
}

/// y[p, g * 4 + i] = x[p, g * 4 + i] - mean[g]   becomes   spread[c] = mean[c / 4]
///                                                         y[p, c] = x[p, c] - spread[c]
void joinRuns(Graph& graph) {
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& before) {
    if (stage.isRigid() || !stage.algorithm.empty() || graph.isKnown(stage)) return;
    Stage joined = stage;
    splitAxes(graph, joined);
    const std::optional<Runs> runs = findRuns(offsetOf(joined.stores[0].target), joined.axes, joined.axes);
    if (!runs) return;
    const Expr column = joinAxes(joined, runs->across, runs->within);
    const Exprs values = valuesOfRuns(graph, joined, column);
    if (values.empty()) return;
    Exprs copies;
    for (const Expr& value : values)
      copies.push_back(graph.materialise("spread", axesUsed(value, joined.axes), value, stage, before));
    joined.substitute(values, copies);
    stage = std::move(joined);
  });
}

}  // namespace irc::plan
