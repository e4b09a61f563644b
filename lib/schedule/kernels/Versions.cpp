#include "Versions.h"

#include <algorithm>
#include <optional>

#include "stage/Axes.h"
#include "stage/Contractions.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;

/// The open number of rows that `stage` multiplies by a cache, if that may be 1.
std::optional<Extent> rowsOverCache(const Graph& graph, const Stage& stage) {
  const std::vector<Reduction> sums = anyOpen(stage.axes) ? reductionsOf(graph, stage) : std::vector<Reduction>();
  const std::optional<Contraction> product = sums.empty() ? std::nullopt : asContraction(graph, stage, sums[0]);
  if (!product || !graph.readsCache(product->weights)) return std::nullopt;
  for (const Expr& axis : stage.axes) {
    if (axis.isOpen() && !isBatch(axis) && !product->weights.dependsOn(axis) && axis.size().min() <= 1)
      return axis.size();
  }
  return std::nullopt;
}

}  // namespace

void runOnlyIf(Kernel& kernel, const char* name, const Extent& holds) {
  kernel.axes.insert(kernel.axes.begin(), te::axis(name, holds));
}

std::vector<Kernel> withVersionForOneRow(const Graph& graph, Kernel kernel) {
  const bool mayCopy =
      !kernel.axes.empty() && kernel.fills.empty() && std::ranges::none_of(kernel.stages, &Stage::isRigid);
  std::optional<Extent> rows;
  for (size_t i = 0; i < kernel.stages.size() && mayCopy && !rows; ++i) rows = rowsOverCache(graph, kernel.stages[i]);
  if (!rows) return {std::move(kernel)};
  Kernel single = kernel;
  for (Stage& stage : single.stages) {
    for (const Expr& axis : Exprs(stage.axes)) {
      if (axis.size() == *rows) replaceAxes(stage, {axis}, {}, {0});
    }
  }
  const Extent isOne = maximum(minimum(*rows, 1) - minimum(floorDiv(*rows, 2), 1), 0);
  runOnlyIf(single, "if_one_row", isOne);
  runOnlyIf(kernel, "unless_one_row", 1 - isOne);
  return {std::move(single), std::move(kernel)};
}

}  // namespace irc::schedule
