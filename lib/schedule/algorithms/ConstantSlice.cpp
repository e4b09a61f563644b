#include "ConstantSlice.h"

#include <vector>

#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;

struct Run {
  int64_t count;
  int64_t stride;
};

/// The nested loops, innermost first, that visit `positions` in order. Empty if there are none with rising strides.
std::vector<Run> runsOf(const Tensor& positions) {
  std::vector<Run> runs;
  const int64_t first = positions.integer(0);
  for (int64_t done = 1; done < positions.size(); done *= runs.back().count) {
    Run run{1, positions.integer(done) - first};
    while (run.count * done < positions.size() && positions.integer(run.count * done) == first + run.count * run.stride)
      ++run.count;
    if (run.stride <= 0 || positions.size() % (run.count * done) != 0) return {};
    for (int64_t i = done; i < run.count * done; ++i) {
      if (positions.integer(i) != positions.integer(i - done) + run.stride) return {};
    }
    runs.push_back(run);
  }
  return runs;
}

}  // namespace

Expr asSlice(const plan::Graph& graph, const te::Updates& updates, const Exprs& axes,
             std::span<const plan::Stage> earlier) {
  if (plan::anyOpen(updates.steps) || plan::anyOpen(updates.targets) || te::points(updates.steps) < 2) return {};
  Exprs targets = axes;
  std::erase_if(targets, [&](const Expr& axis) { return !te::contains(updates.targets, axis); });
  const Expr own = te::flatten(targets, te::sizes(targets));
  const Expr aimed = te::simplify(te::select(updates.guard, te::substitute(own, updates.targets, updates.places), -1));
  if (!graph.isKnown(aimed) || !te::axesUsed(aimed, axes).empty()) return {};
  const Tensor positions = graph.valueOf(updates.steps, aimed, earlier);
  if (!positions.defined() || positions.size() == 0 || positions.integer(0) < 0) return {};
  const std::vector<Run> runs = runsOf(positions);
  if (runs.empty()) return {};

  const int64_t first = positions.integer(0);
  Expr inside = te::eq(te::floorMod(own, runs[0].stride), first % runs[0].stride);
  Expr step = 0;
  int64_t stepsWithin = 1;
  for (size_t i = 0; i < runs.size(); ++i) {
    const auto [count, stride] = runs[i];
    Expr digit = te::floorDiv(own, stride);
    int64_t begin = first / stride;
    if (i + 1 < runs.size()) {
      const int64_t room = runs[i + 1].stride / stride;
      if (runs[i + 1].stride % stride != 0 || begin % room + count > room) return {};
      digit = te::floorMod(digit, room);
      begin %= room;
    }
    inside = inside && digit >= begin && digit < begin + count;
    step = step + te::clamp(digit - begin, 0, count - 1) * stepsWithin;
    stepsWithin *= count;
  }
  const Expr term = te::substitute(updates.term, updates.steps, te::unflatten(step, te::sizes(updates.steps)));
  return te::select(inside, updates.combine(updates.initial, term), updates.initial);
}

}  // namespace irc::schedule
