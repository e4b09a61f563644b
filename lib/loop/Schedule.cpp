#include "irc/loop/Schedule.h"

#include <algorithm>

#include "stage/Axes.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::loop {
namespace {

using te::Expr;
using te::Exprs;
using Kind = StageSchedule::Kind;
using Level = StageSchedule::Level;

constexpr int64_t kMostLanes = 256;
constexpr int64_t kLongestStep = int64_t{1} << 48;
/// Copies of the stage's expression, counting a vector as one.
constexpr int64_t kMostCopies = 1024;

const char* kindName(Kind kind) {
  constexpr const char* kNames[] = {"parallel", "serial", "unrolled", "vector"};
  return kNames[static_cast<int>(kind)];
}

Level wholeAxis(int id, const Expr& axis, bool reduces) {
  return {.id = id,
          .name = axis.name(),
          .axis = axis,
          .reduces = reduces,
          .step = 1,
          .extent = plan::typicalSteps(axis),
          .isOpen = axis.isOpen()};
}

}  // namespace

StageSchedule::StageSchedule(plan::Graph& graph, const plan::Kernel& kernel, plan::Stage& stage,
                             std::vector<plan::Stage>& packs)
    : graph_(graph), kernel_(kernel), stage_(stage), packs_(packs) {
  const auto add = [&](const Expr& axis, bool reduces) {
    const auto same = [&](const Level& level) { return level.axis.same(axis); };
    if (std::any_of(levels_.begin(), levels_.end(), same)) return;
    levels_.push_back(wholeAxis(nextId_++, axis, reduces));
  };
  for (const Expr& axis : stage.axes) add(axis, false);
  const Exprs reductions = te::collect(stage.values(), te::Op::Reduce);
  for (auto each = reductions.rbegin(); each != reductions.rend(); ++each) {
    for (const Expr& axis : each->reducedAxes()) add(axis, true);
  }
  // An axis of one step is gone from the expression, but an operator's own schedule may still name it.
  for (const Expr& axis : stage.own ? stage.own->reducedAxes : Exprs()) add(axis, true);
}

const Machine& StageSchedule::target() const { return graph_.target; }

Error StageSchedule::refusal(const std::string& reason) const {
  const Origin origin = stage_.own ? stage_.own->origin : Origin{};
  return error(origin.loc, "{}: illegal schedule: {}", origin.op, reason);
}

size_t StageSchedule::positionOf(Loop loop) const {
  const auto found =
      std::find_if(levels_.begin(), levels_.end(), [&](const Level& level) { return level.id == loop.id; });
  if (found == levels_.end()) throw refusal("the loop no longer exists: an earlier step split or fused it");
  return found - levels_.begin();
}

Loop StageSchedule::loopOf(const Expr& axis) const {
  const auto found =
      std::find_if(levels_.begin(), levels_.end(), [&](const Level& level) { return level.axis.same(axis); });
  if (found == levels_.end()) throw refusal(fmt::format("axis {} has no loop: an earlier step fused it", axis.name()));
  return {found->id};
}

Loop StageSchedule::axis(size_t i) const {
  const Exprs& axes = stage_.own ? stage_.own->axes : stage_.axes;
  if (i >= axes.size()) throw refusal(fmt::format("there is no axis {}: the result has {}", i, axes.size()));
  return loopOf(axes[i]);
}

Loop StageSchedule::reduction(size_t i) const {
  const size_t count = stage_.own ? stage_.own->reducedAxes.size() : 0;
  if (i >= count) throw refusal(fmt::format("there is no reduced axis {}: the operator has {}", i, count));
  return loopOf(stage_.own->reducedAxes[i]);
}

std::pair<Loop, Loop> StageSchedule::split(Loop loop, int64_t factor, Tail tail) {
  const size_t position = positionOf(loop);
  Level outer = levels_[position];
  if (factor < 1 || factor > std::max<int64_t>(outer.extent, INT32_MAX))
    throw refusal(fmt::format("cannot split {} by {}", outer.name, factor));
  if (outer.kind != Kind::Serial)
    throw refusal(fmt::format("cannot split {}: it is {}", outer.name, kindName(outer.kind)));
  if (loopOf(outer.axis).id != loop.id && outer.extent % factor != 0) {
    throw refusal(fmt::format("cannot split the inner loop {} of {} turns by {}, which leaves a remainder", outer.name,
                              outer.extent, factor));
  }
  if (outer.step > kLongestStep / factor) {
    throw refusal(fmt::format("cannot split {} by {}: one turn would cover more than {} steps", outer.name, factor,
                              kLongestStep));
  }
  const Level inner{nextId_++, outer.name + ".i", outer.axis, outer.reduces, outer.step, factor, Kind::Serial, tail};
  outer.id = nextId_++;
  outer.name += ".o";
  outer.step *= factor;
  outer.extent = plan::ceilDiv(outer.extent, factor);
  outer.tail = Tail::Peel;
  levels_[position] = outer;
  levels_.insert(levels_.begin() + static_cast<ptrdiff_t>(position) + 1, inner);
  return {{outer.id}, {inner.id}};
}

bool StageSchedule::isWholeAxis(const Level& level) const {
  const auto isPart = [&](const Level& other) { return other.id != level.id && other.axis.same(level.axis); };
  return !level.reduces && level.kind == Kind::Serial && std::none_of(levels_.begin(), levels_.end(), isPart);
}

std::pair<Loop, Loop> StageSchedule::divide(Loop loop, int64_t parts) {
  const size_t position = positionOf(loop);
  const Level whole = levels_[position];
  if (!isWholeAxis(whole) || parts < 2 || whole.extent % parts != 0) {
    throw refusal(
        fmt::format("cannot divide {} into {} parts: it must be a whole, serial axis of the result that they divide",
                    whole.name, parts));
  }
  const auto [outer, inner] = plan::divideAxis(stage_, whole.axis, parts);
  levels_[position] = {nextId_++, inner.name(), inner, false, 1, inner.extent()};
  levels_.insert(levels_.begin() + static_cast<ptrdiff_t>(position), {nextId_++, outer.name(), outer, false, 1, parts});
  return {loopOf(outer), loopOf(inner)};
}

Loop StageSchedule::fuse(Loop outer, Loop inner) {
  const Level first = levels_[positionOf(outer)];
  const Level second = levels_[positionOf(inner)];
  if (!isWholeAxis(first) || !isWholeAxis(second) || outer.id == inner.id) {
    throw refusal(fmt::format("cannot fuse {} and {}: only two whole, serial axes of the result can be fused",
                              first.name, second.name));
  }
  const Expr joined = plan::joinAxes(stage_, first.axis, second.axis);
  levels_[positionOf(inner)] = wholeAxis(nextId_, joined, false);
  levels_.erase(levels_.begin() + static_cast<ptrdiff_t>(positionOf(outer)));
  return {nextId_++};
}

StageSchedule& StageSchedule::reorder(const std::vector<Loop>& loops) {
  std::vector<size_t> places;
  for (const Loop loop : loops) places.push_back(positionOf(loop));
  std::sort(places.begin(), places.end());
  if (std::adjacent_find(places.begin(), places.end()) != places.end()) throw refusal("reorder names a loop twice");
  std::vector<Level> reordered = levels_;
  for (size_t i = 0; i < loops.size(); ++i) reordered[places[i]] = levels_[positionOf(loops[i])];
  for (auto first = reordered.begin(); first != reordered.end(); ++first) {
    for (auto later = first + 1; later != reordered.end(); ++later) {
      if (!later->axis.same(first->axis) || positionOf({later->id}) > positionOf({first->id})) continue;
      throw refusal(fmt::format("{} cannot go outside {}, within which it counts", first->name, later->name));
    }
  }
  levels_ = std::move(reordered);
  return *this;
}

StageSchedule& StageSchedule::mark(Loop loop, Kind kind) {
  Level& level = levels_[positionOf(loop)];
  if (level.kind != Kind::Serial) throw refusal(fmt::format("{} is already {}", level.name, kindName(level.kind)));
  if (level.isOpen && kind != Kind::Parallel) throw OpenExtent(level.axis.size());
  level.kind = kind;
  return *this;
}

StageSchedule& StageSchedule::parallel(Loop loop) {
  const Level& level = levels_[positionOf(loop)];
  if (level.reduces)
    throw refusal(fmt::format("{} is a reduction loop, so its turns cannot run in parallel", level.name));
  return mark(loop, Kind::Parallel);
}

StageSchedule& StageSchedule::unroll(Loop loop) {
  mark(loop, Kind::Unrolled);
  const auto copiesAlong = [&](std::span<const Expr> axes) {
    double copies = 1;
    for (const Level& level : levels_) {
      if (level.kind == Kind::Unrolled && plan::contains(axes, level.axis)) copies *= static_cast<double>(level.extent);
    }
    return copies;
  };
  double copies = copiesAlong(stage_.axes);
  for (const Expr& reduction : te::collect(stage_.values(), te::Op::Reduce)) {
    Exprs around = te::collect(reduction, te::Op::Axis);
    around.insert(around.end(), stage_.axes.begin(), stage_.axes.end());
    copies = std::max(copies, copiesAlong(around));
  }
  if (copies > kMostCopies) {
    throw refusal(
        fmt::format("unrolling {} makes more than {} copies of the body", levels_[positionOf(loop)].name, kMostCopies));
  }
  return *this;
}

StageSchedule& StageSchedule::vectorize(Loop loop) {
  const Level& level = levels_[positionOf(loop)];
  const auto refuse = [&](const std::string& why) {
    return refusal(fmt::format("cannot vectorize {}: {}", level.name, why));
  };
  if (level.step != 1) throw refuse("it is not the innermost loop of its axis");
  if (level.extent > kMostLanes)
    throw refuse(
        fmt::format("it has {} turns, and a vector at most {} lanes; split it first", level.extent, kMostLanes));
  const Exprs reductions = te::collect(stage_.values(), te::Op::Reduce);
  for (const Level& other : levels_) {
    if (other.kind != Kind::Vector) continue;
    const auto spansBoth = [&](const Expr& each) {
      const auto holds = [&](const Expr& axis) { return plan::contains(te::collect(each, te::Op::Axis), axis); };
      return holds(level.axis) && holds(other.axis);
    };
    if (!level.reduces || !other.reduces || std::any_of(reductions.begin(), reductions.end(), spansBoth)) {
      throw refuse(fmt::format("{} is already the vector loop", other.name));
    }
  }
  return mark(loop, Kind::Vector);
}

int64_t StageSchedule::tileSize(const Expr& axis) const {
  int64_t size = 1;
  for (const Level& level : levels_) size *= level.axis.same(axis) && level.kind >= Kind::Unrolled ? level.extent : 1;
  return size;
}

Expr StageSchedule::pack(const Expr& operand) {
  const bool perTask = !kernel_.isOneLoopNest() && !graph_.isKnown(operand);
  Exprs axes = perTask ? Exprs() : plan::axesUsed(operand, kernel_.axes);
  Exprs indices = axes;
  Expr value = operand;
  const auto vector = std::find_if(levels_.begin(), levels_.end(), [&](const Level& level) {
    return level.kind == Kind::Vector && operand.dependsOn(level.axis);
  });
  // The last panel of an open axis could be padded only lane by lane, so such a copy has plain rows.
  const bool tiled = vector != levels_.end() && !vector->reduces && !vector->axis.isOpen();
  const int64_t width = tiled ? tileSize(vector->axis) : 1;
  const Expr panel = te::axis("panel", tiled ? plan::ceilDiv(vector->axis.extent(), width) : 1);
  for (const Level& level : levels_) {
    if (!operand.dependsOn(level.axis) || loopOf(level.axis).id != level.id) continue;
    const bool isVector = vector != levels_.end() && level.axis.same(vector->axis);
    if (isVector && !tiled) continue;
    axes.push_back(isVector ? panel : level.axis);
    indices.push_back(isVector ? te::floorDiv(level.axis, width) : level.axis);
  }
  if (vector != levels_.end()) {
    axes.push_back(tiled ? te::axis("column", width) : vector->axis);
    indices.push_back(tiled ? te::floorMod(vector->axis, width) : vector->axis);
    if (tiled)
      value =
          te::substitute(value, {{vector->axis, te::minimum(panel * width + axes.back(), vector->axis.extent() - 1)}});
  }

  const te::Tensor packed = graph_.materialise("packed", axes, value, stage_, packs_).tensor();
  if (perTask) graph_[packed].role = plan::Role::Scratch;
  Expr load = te::simplify(graph_.flatView(packed)({te::flatten(indices, packed.extents())}));
  stage_.substitute({operand}, {load});
  // Reductions inside the operand have moved to the copy.
  const Exprs remaining = te::collect(stage_.values(), te::Op::Axis);
  const Exprs moved = te::collect(operand, te::Op::Axis);
  std::erase_if(levels_, [&](const Level& level) {
    return level.reduces && plan::contains(moved, level.axis) && !plan::contains(remaining, level.axis);
  });
  return load;
}

StageSchedule& StageSchedule::pack(size_t i) {
  const size_t count = stage_.own ? stage_.own->inputs.size() : 0;
  if (i >= count) throw refusal(fmt::format("there is no input {} to pack: the operator has {}", i, count));
  const te::Tensor input = stage_.own->inputs[i];
  for (const Expr& load : stage_.loads()) {
    if (graph_.storage(load.tensor()) == input) pack(load);
  }
  return *this;
}

StageSchedule& StageSchedule::prefetch(const Expr& load) {
  prefetches_.push_back(load);
  return *this;
}

StageSchedule& StageSchedule::stream() {
  streams_ = true;
  return *this;
}

void StageSchedule::check() const {
  for (auto outer = levels_.begin(); outer != levels_.end(); ++outer) {
    for (auto inner = outer + 1; inner != levels_.end(); ++inner) {
      const bool related = outer->axis.same(inner->axis) || (!outer->reduces && !inner->reduces);
      const bool misplaced =
          related && inner->kind < outer->kind && (outer->axis.same(inner->axis) || inner->kind <= Kind::Serial);
      if (misplaced) {
        throw refusal(fmt::format("the {} loop {} is outside the {} loop {}; reorder them", kindName(outer->kind),
                                  outer->name, kindName(inner->kind), inner->name));
      }
      if (outer->reduces && !inner->reduces && inner->kind <= Kind::Serial) {
        throw refusal(
            fmt::format("{} is inside the reduction loop {}, so it must be unrolled or vectorized for its "
                        "partial results to have registers",
                        inner->name, outer->name));
      }
    }
  }
}

std::string StageSchedule::describe() const {
  std::string text;
  for (const Level& level : levels_) {
    if (level.turns() == 1) continue;
    const char* kind = level.kind != Kind::Serial ? kindName(level.kind) : level.reduces ? "reduce" : "for";
    text += fmt::format("{}{}({} < {})", text.empty() ? "" : " ", kind, level.name,
                        level.isOpen ? fmt::format("~{}", level.extent) : std::to_string(level.extent));
  }
  return text.empty() ? "scalar" : text;
}

}  // namespace irc::loop
