#include "KernelChoice.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "stage/Accesses.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

std::string loopText(const LoopChoice& loops) {
  std::vector<std::string> packed;
  for (const te::Expr& operand : loops.tiling.packed) {
    const te::Exprs loads = te::collect(operand, te::Op::Load);
    const auto size = [](const te::Expr& load) { return typicalCount(load.tensor()); };
    if (!loads.empty()) packed.push_back(std::ranges::max(loads, {}, size).tensor().name());
  }
  return loops.text() + (packed.empty() ? "" : fmt::format(" packing %{}", fmt::join(packed, " and %")));
}

}  // namespace

KernelChoice KernelChoice::of(const Kernel& kernel, Widening widening) {
  KernelChoice choice{{}, typicalShape(kernel.axes), widening};
  for (const Stage& stage : kernel.stages) {
    if (!stage.algorithm.empty() && std::ranges::count(choice.algorithms, stage.algorithm) == 0)
      choice.algorithms.push_back(stage.algorithm);
  }
  return choice;
}

std::string KernelChoice::text() const {
  std::string text = algorithms.empty() ? "direct" : fmt::format("{}", fmt::join(algorithms, " and "));
  if (!blocks.empty()) text += fmt::format("; {} blocks", fmt::join(blocks, "x"));
  if (widening != Widening::Ahead) text += fmt::format("; weights {}", wideningText(widening));
  std::vector<std::string> tiles(loops.size());
  std::ranges::transform(loops, tiles.begin(), loopText);
  return tiles.empty() ? text : fmt::format("{}; tiles: {}", text, fmt::join(tiles, " | "));
}

}  // namespace irc::schedule
