#include "Nest.h"

#include <algorithm>
#include <bit>

#include "te/OpenBounds.h"

namespace irc::loop {

using te::Expr;
using te::Exprs;
using Kind = StageSchedule::Kind;

namespace {

bool readsItsResults(const plan::Stage& stage) {
  const std::vector<te::Tensor> reads = stage.reads();
  return stage.sequential.defined() || std::ranges::find_first_of(reads, stage.writes()) != reads.end();
}

}  // namespace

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
    plans_[axis].mayRepeat = level.axis.isOpen() && !level.reduces && !readsItsResults(schedule.stage());
    if (level.kind == Kind::Vector) plans_[axis].vectorSize = static_cast<int>(level.extent);
  }
}

Extents Nest::taskShape() const {
  Extents shape;
  for (const Outer& outer : outer_) {
    if (outer.level->kind == Kind::Parallel) shape.push_back(outer.level->turns());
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
    const int64_t most = limit_ ? each.tileSize : axes_[axis].size().max();
    if (each.vectorSize > 0) return static_cast<int>(plan::ceilDiv(std::min(each.tileSize, most), each.vectorSize));
  }
  return 1;
}

int64_t Nest::Axis::shortTile() const {
  // With fewer rows, a tile waits for its sums about as long as a whole one takes.
  constexpr int64_t kBusyRows = 4;
  return mayRepeat && vectorSize == 0 && tileSize > 2 ? std::min(kBusyRows, tileSize - 1) : 1;
}

Extent Nest::wholeTiles(size_t axis) const {
  const int64_t size = plans_[axis].tileSize;
  const int64_t shorter = plans_[axis].shortTile();
  const Extent& steps = axes_[axis].size();
  Extent fitting = floorDiv(steps, size);
  if (shorter == 1 || fitting * size == steps) return fitting;
  // As many tiles as whole ones would take, and of those as few whole ones as cover the axis.
  return minimum(maximum(ceilDiv(steps - ceilDiv(steps, size) * shorter, size - shorter), 0), fitting * 2);
}

Expr Nest::movedBack(size_t axis, const Expr& start, int64_t size) {
  const Extent last = axes_[axis].size() - size;
  return values_.define(axes_[axis].name(), last + 1, te::minimum(start, last));
}

std::vector<Nest::Segment> Nest::segments(size_t axis) const {
  if (axes_[axis].isOpen()) return {{0, wholeTiles(axis), 0, plans_[axis].tileSize}};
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
  const auto most = [&] { return outer->level->turns().max(); };
  for (; outer != outer_.rend() && most() <= length / steps; ++outer) steps *= std::max<int64_t>(most(), 1);
  if (outer == outer_.rend()) return 1;
  const int64_t parts = plan::ceilDiv(std::min<int64_t>(most(), INT64_MAX / 2), std::max<int64_t>(length / steps, 1));
  outer->blockTurns = outer->level->isOpen ? std::max<int64_t>(length / steps, 1) : plan::ceilDiv(most(), parts);
  auto blocks = static_cast<double>(parts);
  while (++outer != outer_.rend()) blocks *= static_cast<double>(most());
  return std::max(blocks, 2.0);
}

void Nest::run(const Exprs& taskIndices, const std::function<void(const Tile&)>& body) {
  taskIndices_ = taskIndices;
  body_ = body;
  if (limit_) return walkLimited();
  Tile tile;
  for (const Expr& axis : axes_) tile.push_back({0, axis.size().max()});
  descend(0, Exprs(axes_.size(), 0), tile);
}

void Nest::walkLimited() {
  const std::string& name = outer_[0].level->name;
  const Extent& steps = limit_->steps;
  const Expr begin = values_.define("begin", steps + 1, te::simplify(limit_->begin));
  const Expr count = values_.define("count", steps + 1, te::simplify(limit_->end - limit_->begin));
  const int64_t size = plans_[0].tileSize;
  const Expr whole = te::simplify(te::floorDiv(count, size));
  loop(name, 0, whole, [&](const Expr& index) {
    body_({{values_.define(name, maximum(steps - size + 1, 1), begin + index * size), size}});
  });
  const int64_t unit = std::max(plans_[0].vectorSize, 1);
  if (size == 1) return;
  loop(name, te::simplify(whole * (size / unit)), te::simplify(te::floorDiv(count + (unit - 1), unit)),
       [&](const Expr& index) {
         body_({{values_.define(name, steps, begin + index * unit), unit,
                 unit > 1 ? te::simplify(count - index * unit) : Expr()}});
       });
}

void Nest::forEach(const Outer& outer, const Expr& begin, const Expr& end,
                   const std::function<void(const Expr&)>& body) {
  const std::string& name = outer.level->name;
  const int64_t turns = outer.blockTurns;
  if (turns == 0) return loop(name, begin, end, body);
  const int64_t most = std::min(end.bounds().max - begin.bounds().min, outer.level->extent);
  const Expr blocks = outer.level->isOpen ? te::simplify(te::floorDiv(end - begin + (turns - 1), turns))
                                          : Expr(plan::ceilDiv(most, turns));
  loop(name + ".block", 0, blocks, [&](const Expr& block) {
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
  const auto emitLoop = [&] {
    const Id first = values_.emit(begin);
    ir_.loop(name, first, values_.emit(end), [&](Id index) {
      const Expr axis = te::axis(name, te::asExtent(end).value_or(end.bounds().max));
      values_.bind(axis, index);
      body(axis);
    });
  };
  if (!begin.isOpen() && !end.isOpen()) return emitLoop();
  ir_.guard(values_.emit(te::simplify(begin < end)), emitLoop);
}

void Nest::descend(size_t depth, const Exprs& tileNumbers, const Tile& tile) {
  if (depth == outer_.size()) return body_(tile);
  const Outer& outer = outer_[depth];
  if (outer.isLast) {
    for (const Segment& segment : segments(outer.axis)) walkSegment(depth, tileNumbers, tile, segment);
    if (axes_[outer.axis].isOpen()) walkRemainder(depth, tileNumbers, tile);
    return;
  }
  const auto enter = [&](const Expr& index) {
    Exprs further = tileNumbers;
    further[outer.axis] = further[outer.axis] + index * (outer.level->step / plans_[outer.axis].tileSize);
    descend(depth + 1, further, tile);
  };
  if (outer.level->kind == Kind::Parallel) return enter(taskIndices_[depth]);
  forEach(outer, 0, outer.level->turns(), enter);
}

void Nest::walkSegment(size_t depth, const Exprs& tileNumbers, Tile tile, const Segment& segment) {
  const Outer& outer = outer_[depth];
  const auto enter = [&](const Expr& index) {
    tile[outer.axis] = {te::simplify(index * segment.size + segment.start), segment.size};
    if (const Extent& steps = axes_[outer.axis].size();
        steps.isOpen() && segment.count != floorDiv(steps, segment.size))
      tile[outer.axis].start = movedBack(outer.axis, tile[outer.axis].start, segment.size);
    descend(depth + 1, tileNumbers, tile);
  };
  const Expr first = tileNumbers[outer.axis] - segment.first;
  if (outer.level->kind == Kind::Serial) {
    return forEach(outer, te::simplify(te::maximum(first, 0)),
                   te::simplify(te::minimum(first + outer.level->turns(), segment.count)), enter);
  }
  const Expr index = te::simplify(first + taskIndices_[depth]);
  const Expr belongs = te::simplify(index >= 0 && index < segment.count);
  const auto enterOwn = [&] {
    enter(belongs.op() == te::Op::Const ? index : values_.define(outer.level->name, segment.count, index));
  };
  if (segment.count.isOpen()) return ir_.guard(values_.emit(belongs), enterOwn);
  ir_.branch(values_.emit(belongs), enterOwn);
}

void Nest::walkRemainder(size_t depth, const Exprs& tileNumbers, Tile tile) {
  const Outer& outer = outer_[depth];
  const Axis& plan = plans_[outer.axis];
  const std::string& name = outer.level->name;
  const Extent& steps = axes_[outer.axis].size();
  const Extent whole = wholeTiles(outer.axis);
  const Extent done = whole * plan.tileSize;
  if (done == steps) return;
  const auto enter = [&](const Span& span) {
    tile[outer.axis] = span;
    descend(depth + 1, tileNumbers, tile);
  };
  const auto walkUnits = [&] {
    const int64_t unit = std::max(plan.vectorSize, 1);
    const bool masks = floorMod(steps, unit) != 0;
    loop(name, floorDiv(done, unit), ceilDiv(steps, unit), [&](const Expr& index) {
      Expr start = te::simplify(index * unit);
      // A masked store is slow on some CPUs, so the last vector moves back to be whole if the axis has room for one.
      if (masks && plan.mayRepeat) start = values_.define(name, steps, te::minimum(start, maximum(steps - unit, 0)));
      enter({start, unit, masks ? te::simplify(steps - start) : Expr()});
    });
  };
  const auto walk = [&] {
    const int64_t size = plan.shortTile();
    if (size == 1) return walkUnits();
    ir_.guard(values_.emit(te::simplify(Expr(steps) < size)), walkUnits);
    ir_.guard(values_.emit(te::simplify(Expr(steps) >= size)), [&] {
      loop(name, 0, ceilDiv(steps - done, size),
           [&](const Expr& index) { enter({movedBack(outer.axis, index * size + done, size), size}); });
    });
  };
  const Expr& first = tileNumbers[outer.axis];
  const Expr isHere = outer.level->kind == Kind::Parallel ? te::eq(first + taskIndices_[depth], whole)
                      : outer.level->isOpen               ? te::integer(DType::Bool, 1)
                                                          : first <= whole && first + outer.level->extent > whole;
  ir_.guard(values_.emit(te::simplify(isHere)), walk);
  if (outer.blockTurns > 0) endBlock_();
}

std::vector<Nest::Element> Nest::elements(const Tile& tile) const {
  std::vector<Element> all(1);
  for (const Span& span : tile) all[0].indices.push_back(span.start);
  for (const size_t axis : inner_) {
    const int step = std::max(plans_[axis].vectorSize, 1);
    std::vector<Element> more;
    Expr masked;
    for (const Element& element : all) {
      for (int64_t at = 0; at < tile[axis].size; at += step) {
        Element& each = more.emplace_back(element);
        each.indices[axis] = each.indices[axis] + at;
        if (plans_[axis].vectorSize > 0) each.vector = static_cast<int>(at / step);
        if (step == 1) continue;
        const auto active = static_cast<int>(std::min<int64_t>(step, tile[axis].size - at));
        if (!masked.defined() && tile[axis].remaining.defined())
          masked = values_.maskedLaneAxis(lanes(), active, tile[axis].remaining);
        each.lanes = values_.lanesOf(masked.defined() ? masked : values_.laneAxis(lanes(), active));
        each.indices[axis] = each.indices[axis] + each.lanes.axis;
      }
    }
    all = std::move(more);
  }
  return all;
}

}  // namespace irc::loop
