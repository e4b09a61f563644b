#include "Nest.h"

#include <algorithm>
#include <bit>

namespace irc::loop {

using te::Expr;
using te::Exprs;
using Kind = StageSchedule::Kind;

Nest::Nest(IrBuilder& ir, Values& values, const StageSchedule& schedule, std::span<const Expr> axes)
    : ir_(ir), values_(values), axes_(axes.begin(), axes.end()), plans_(axes.size()) {
  for (const StageSchedule::Level& level : schedule.levels()) {
    const auto found =
        std::find_if(axes_.begin(), axes_.end(), [&](const Expr& axis) { return axis.same(level.axis); });
    if (found == axes_.end()) continue;
    const size_t axis = found - axes_.begin();
    if (level.kind <= Kind::Serial) {
      for (Outer& outer : outer_) outer.isLast &= outer.axis != axis;
      outer_.push_back({axis, &level});
      continue;
    }
    if (std::find(inner_.begin(), inner_.end(), axis) == inner_.end()) inner_.push_back(axis);
    plans_[axis].tileSize *= level.extent;
    plans_[axis].balanced |= level.tail == Tail::Balance;
    if (level.kind == Kind::Vector) plans_[axis].vectorSize = static_cast<int>(level.extent);
  }
}

Shape Nest::taskShape() const {
  Shape shape;
  for (const Outer& outer : outer_) {
    if (outer.level->kind == Kind::Parallel) shape.push_back(outer.level->extent);
  }
  return shape;
}

int Nest::lanes() const {
  int most = 1;
  for (const Axis& plan : plans_) most = std::max(most, plan.vectorSize);
  return static_cast<int>(std::bit_ceil(static_cast<unsigned>(most)));
}

int Nest::vectors() const {
  for (size_t axis = 0; axis < plans_.size(); ++axis) {
    const Axis& each = plans_[axis];
    if (each.vectorSize > 1)
      return static_cast<int>(plan::ceilDiv(std::min(each.tileSize, axes_[axis].extent()), each.vectorSize));
  }
  return 1;
}

std::vector<Nest::Segment> Nest::segments(size_t axis) const {
  const int64_t extent = axes_[axis].extent();
  const int64_t tiles = plan::ceilDiv(extent, plans_[axis].tileSize);
  const bool balanced = plans_[axis].balanced && plans_[axis].vectorSize == 0;
  const int64_t size = balanced ? plan::ceilDiv(extent, tiles) : plans_[axis].tileSize;
  const int64_t whole = balanced ? extent - tiles * (size - 1) : extent / size;
  std::vector<Segment> all{{0, whole, 0, size},
                           {whole, tiles - whole, whole * size, balanced ? size - 1 : extent % size}};
  std::erase_if(all, [](const Segment& segment) { return segment.count == 0; });
  return all;
}

double Nest::divideIntoBlocks(int64_t length, std::function<void()> endBlock) {
  endBlock_ = std::move(endBlock);
  int64_t steps = 1;
  for (const Axis& plan : plans_) steps *= plan.vectorSize > 1 ? 1 : plan.tileSize;
  auto outer = outer_.rbegin();
  for (; outer != outer_.rend() && outer->level->extent <= length / steps; ++outer) steps *= outer->level->extent;
  if (outer == outer_.rend()) return 1;
  const int64_t parts = plan::ceilDiv(outer->level->extent, std::max<int64_t>(length / steps, 1));
  outer->blockTurns = plan::ceilDiv(outer->level->extent, parts);
  auto blocks = static_cast<double>(parts);
  while (++outer != outer_.rend()) blocks *= static_cast<double>(outer->level->extent);
  return std::max(blocks, 2.0);
}

void Nest::run(const Exprs& taskIndices, const std::function<void(const Tile&)>& body) {
  taskIndices_ = taskIndices;
  body_ = body;
  Tile tile;
  for (const Expr& axis : axes_) tile.push_back({0, axis.extent()});
  descend(0, Exprs(axes_.size(), 0), tile);
}

void Nest::forEach(const Outer& outer, const Expr& begin, const Expr& end,
                   const std::function<void(const Expr&)>& body) {
  const std::string& name = outer.level->name;
  const int64_t turns = outer.blockTurns;
  if (turns == 0) return loop(name, begin, end, body);
  const int64_t most = std::min(end.bounds().max - begin.bounds().min, outer.level->extent);
  loop(name + ".block", 0, plan::ceilDiv(most, turns), [&](const Expr& block) {
    const Expr first = te::simplify(begin + block * turns);
    if (te::simplify(first + turns <= end).same(te::integer(DType::Bool, 1))) {
      loop(name, 0, turns, [&](const Expr& turn) { body(te::simplify(first + turn)); });
    } else {
      loop(name, first, te::simplify(te::minimum(first + turns, end)), body);
    }
    endBlock_();
  });
}

void Nest::loop(const std::string& name, const Expr& begin, const Expr& end,
                const std::function<void(const Expr&)>& body) {
  if (end.bounds().max <= begin.bounds().min) return;
  const bool once = begin.op() == te::Op::Const && end.same(begin.integer() + 1);
  if (once) return body(begin);
  const Id first = values_.emit(begin);
  ir_.loop(name, first, values_.emit(end), [&](Id index) {
    const Expr axis = te::axis(name, end.bounds().max);
    values_.bind(axis, index);
    body(axis);
  });
}

void Nest::descend(size_t depth, const Exprs& tileNumbers, const Tile& tile) {
  if (depth == outer_.size()) return body_(tile);
  const Outer& outer = outer_[depth];
  if (outer.isLast) {
    for (const Segment& segment : segments(outer.axis)) walkSegment(depth, tileNumbers, tile, segment);
    return;
  }
  const auto enter = [&](const Expr& index) {
    Exprs further = tileNumbers;
    further[outer.axis] = further[outer.axis] + index * (outer.level->step / plans_[outer.axis].tileSize);
    descend(depth + 1, further, tile);
  };
  if (outer.level->kind == Kind::Parallel) return enter(taskIndices_[depth]);
  forEach(outer, 0, outer.level->extent, enter);
}

void Nest::walkSegment(size_t depth, const Exprs& tileNumbers, Tile tile, const Segment& segment) {
  const Outer& outer = outer_[depth];
  const auto enter = [&](const Expr& index) {
    tile[outer.axis] = {te::simplify(index * segment.size + segment.start), segment.size};
    descend(depth + 1, tileNumbers, tile);
  };
  const Expr first = tileNumbers[outer.axis] - segment.first;
  if (outer.level->kind == Kind::Serial) {
    return forEach(outer, te::simplify(te::maximum(first, 0)),
                   te::simplify(te::minimum(first + outer.level->extent, segment.count)), enter);
  }
  const Expr index = te::simplify(first + taskIndices_[depth]);
  const Expr belongs = te::simplify(index >= 0 && index < segment.count);
  ir_.branch(values_.emit(belongs), [&] {
    enter(belongs.op() == te::Op::Const ? index : values_.define(outer.level->name, segment.count, index));
  });
}

std::vector<Nest::Element> Nest::elements(const Tile& tile) const {
  std::vector<Element> all(1);
  for (const Span& span : tile) all[0].indices.push_back(span.start);
  for (const size_t axis : inner_) {
    const int step = std::max(plans_[axis].vectorSize, 1);
    std::vector<Element> more;
    for (const Element& element : all) {
      for (int64_t at = 0; at < tile[axis].size; at += step) {
        Element& each = more.emplace_back(element);
        each.indices[axis] = each.indices[axis] + at;
        if (step == 1) continue;
        each.lanes = {values_.laneAxis(lanes(), static_cast<int>(std::min<int64_t>(step, tile[axis].size - at))),
                      lanes()};
        each.vector = static_cast<int>(at / step);
        each.indices[axis] = each.indices[axis] + each.lanes.axis;
      }
    }
    all = std::move(more);
  }
  return all;
}

}  // namespace irc::loop
