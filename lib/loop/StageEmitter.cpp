#include "StageEmitter.h"

#include <algorithm>
#include <map>
#include <utility>

#include "stage/Accesses.h"
#include "stage/DotSteps.h"
#include "stage/IntrinsicCalls.h"
#include "te/OpenBounds.h"
#include "te/Summation.h"

namespace irc::loop {
namespace {

using te::Expr;
using te::Exprs;
using te::Linear;
using te::Op;

Expr at(const Expr& e, const Exprs& axes, const Exprs& indices) {
  return te::simplify(te::substitute(e, axes, indices));
}

Expr truth(bool value) { return te::integer(DType::Bool, value ? 1 : 0); }

Exprs testsIn(const Exprs& roots) {
  Exprs tests = te::collect(roots, Op::Intrinsic);
  std::erase_if(tests, [](const Expr& e) { return !plan::isIntrinsic(e, Intrinsic::AnyInTile); });
  return tests;
}

/// Whether one instruction takes the accumulator and the term's last two operands.
bool accumulatesInPlace(Op combiner, const Expr& term) {
  if (combiner != Op::Add) return false;
  if (term.op() == Op::Mul) return term.dtype() == DType::F32 || term.dtype() == DType::F64;
  return term.op() == Op::Intrinsic && term.args().size() == 3 && term.arg(0).same(te::integer(term.dtype(), 0));
}

/// Narrows `interior` to where the sign of `slack` is fixed, along the axis that moves it most.
void keepDecided(const Linear& slack, const Exprs& axes, std::vector<te::Interval>& interior) {
  std::optional<size_t> widest;
  const auto reach = [&](size_t a) {
    return axes[a].isOpen() ? 0 : std::abs(slack.stride(axes[a]).value_or(0)) * (axes[a].extent() - 1);
  };
  for (size_t a = 0; a < axes.size(); ++a) {
    if (reach(a) > (widest ? reach(*widest) : 0)) widest = a;
  }
  if (!widest) return;
  const Expr& axis = axes[*widest];
  const int64_t stride = *slack.stride(axis);
  Linear rest = slack;
  rest.add(Linear::of(axis), -stride);
  te::Interval range = rest.bounds();
  // Of the two decided ranges, take the one in which the middle of the axis lies.
  const bool holds = stride * (axis.extent() / 2) + range.min / 2 + range.max / 2 >= 0;
  const int64_t step = holds ? stride : -stride;
  const int64_t least = holds ? range.min : -1 - range.max;
  // step * axis + least >= 0
  te::Interval& kept = interior[*widest];
  if (step > 0) kept.min = std::max(kept.min, least >= 0 ? 0 : plan::ceilDiv(-least, step));
  if (step < 0) kept.max = std::min(kept.max, least < 0 ? -1 : least / -step);
}

/// For each axis, the range in which the stage's bounds checks and clamps are decided.
std::vector<te::Interval> findInterior(const plan::Stage& stage) {
  std::vector<te::Interval> interior;
  for (const Expr& axis : stage.axes) interior.push_back(axis.bounds());
  if (stage.isFallback()) return interior;  // It runs too seldom to be worth more code.
  const Exprs loads = stage.loads();
  const bool checks = !std::all_of(loads.begin(), loads.end(), plan::isInside);
  te::visit(stage.values(), [&](const Expr& e) {
    if (e.dtype() != DType::I64 && !(e.dtype() == DType::Bool && checks)) return;
    // Where the two sides of a clamp are equal, either will do.
    const Expr test = e.op() == Op::Min ? e.arg(0) <= e.arg(1) : e.op() == Op::Max ? e.arg(1) <= e.arg(0) : e;
    if (const std::optional<Linear> slack = test.isOpen() ? std::nullopt : plan::slackOf(test))
      keepDecided(*slack, stage.axes, interior);
  });
  return interior;
}

/// Without the hints that in a typical call ask for the same cache line as the one before. Only a call of few rows
/// needs those, and a whole tile has no load to spare.
Exprs typicalHints(const Exprs& hints) {
  Exprs kept;
  for (const Expr& hint : hints) {
    const bool follows = hint.isOpen() && !kept.empty() && kept.back().tensor() == hint.tensor();
    const std::optional<Extent> gap =
        follows ? te::asExtent(te::simplify(hint.arg(0) - kept.back().arg(0))) : std::nullopt;
    if (!gap || !gap->isOpen() || gap->typical() * byteSize(hint.dtype()) >= Machine::kCacheLineBytes)
      kept.push_back(hint);
  }
  return kept;
}

}  // namespace

void StageEmitter::emit(const Exprs& taskIndices) {
  const std::vector<te::Interval> interior = findInterior(schedule_.stage());
  const Exprs hints = typicalHints(schedule_.prefetches());
  branches_ = !testsIn(schedule_.stage().expressions()).empty();
  nest_.run(taskIndices, [&](const Nest::Tile& tile) {
    const auto isWhole = [&](const Nest::Span& span, const Expr& axis) {
      return !axis.isOpen() || span.size == schedule_.tileSize(axis);
    };
    hints_ = std::ranges::equal(tile, nest_.axes(), isWhole) ? hints : schedule_.prefetches();
    emitVersions(tile, interior);
  });
}

/// Tiles that lie wholly in the interior get code of their own, whose narrower ranges let the simplifier drop checks.
/// So do the first and last tile along the vectors, which leaves a check only in the vector that meets the edge.
void StageEmitter::emitVersions(const Nest::Tile& tile, const std::vector<te::Interval>& interior) {
  std::vector<Versions> versions;
  Expr special = truth(true);
  for (size_t a = 0; a < tile.size(); ++a) {
    const Linear start = Linear::of(tile[a].start);
    if (nest_.axes()[a].isOpen() || start.terms.size() != 1 || start.terms[0].atom.op() != Op::Axis) continue;
    const auto& [index, step] = start.terms[0];
    const int64_t last = index.extent() - 1;
    const int64_t room = interior[a].max + 1 - tile[a].size - start.constant;
    const te::Interval inside{
        std::min(plan::ceilDiv(std::max<int64_t>(interior[a].min - start.constant, 0), step), last + 1),
        room < 0 ? -1 : std::min(room / step, last)};
    if (inside.min == 0 && inside.max == last) continue;
    std::vector<te::Interval> ranges;
    const bool peels = nest_.isVector(a) && inside.min <= inside.max + 1;
    if (peels && inside.min == 1) ranges.push_back({0, 0});
    if (inside.min <= inside.max) ranges.push_back(inside);
    if (peels && inside.max == last - 1) ranges.push_back({last, last});
    if (ranges.empty()) continue;
    special = special && index >= ranges.front().min && index <= ranges.back().max;
    versions.push_back({a, index, std::move(ranges)});
  }
  ir_.branch(values_.emit(te::simplify(special)), [&] { emitNarrowed(tile, versions, 0); }, [&] { emitTile(tile); });
}

void StageEmitter::emitNarrowed(const Nest::Tile& tile, std::span<const Versions> versions, size_t choice) {
  if (versions.empty()) return emitTile(tile);
  const Versions& axis = versions[0];
  const te::Interval range = axis.ranges[choice];
  const auto enter = [&] {
    const Expr fresh =
        values_.define(axis.index.name(), range.max - range.min + 1, te::simplify(axis.index - range.min));
    Nest::Tile inner = tile;
    inner[axis.axis].start = at(tile[axis.axis].start, {axis.index}, {fresh + range.min});
    emitNarrowed(inner, versions.subspan(1), 0);
  };
  if (choice + 1 == axis.ranges.size()) return enter();
  ir_.branch(values_.emit(axis.index <= range.max), enter, [&] { emitNarrowed(tile, versions, choice + 1); });
}

Exprs StageEmitter::advanceHints(const Nest& nest, const Nest::Tile& tile) {
  Exprs starts;
  for (const Nest::Span& span : tile) starts.push_back(span.start);
  const Exprs earlier = std::exchange(hints_, {});
  for (const Expr& hint : earlier) {
    const Expr moved = at(hint, nest.axes(), starts);
    const auto axes = moved.freeAxes();
    if (std::all_of(axes.begin(), axes.end(), [&](const Expr& axis) { return values_.has(axis); })) {
      values_.prefetch(moved);
    } else {
      hints_.push_back(moved);
    }
  }
  return earlier;
}

void StageEmitter::emitTile(const Nest::Tile& tile) {
  Exprs stores;
  for (const plan::Store& store : schedule_.stage().stores)
    stores.insert(stores.end(), {store.target, store.value, store.guard.defined() ? store.guard : truth(true)});
  Exprs parts;
  for (const Nest::Element& element : nest_.elements(tile))
    parts = plan::joined(std::move(parts), te::substituteAndSimplify(stores, nest_.axes(), element.indices));
  emitBranches(tile, parts);
}

Id StageEmitter::anyHolds(const Exprs& calls, size_t operand) {
  std::optional<Id> any;
  for (const Expr& call : calls) {
    Id holds = values_.emit(call.arg(operand));
    if (const std::optional<Id> mask = values_.lanesOf(call.arg(operand)).mask)
      holds = ir_.apply(Op::And, DType::Bool, {holds, *mask});
    if (ir_.type(holds).lanes > 1)
      holds = ir_.pure({.opcode = Opcode::Fold, .type = {DType::Bool, 1}, .args = {holds}, .op = Op::Or});
    any = any ? ir_.apply(Op::Or, DType::Bool, {*any, holds}) : holds;
  }
  return *any;
}

void StageEmitter::emitBranches(const Nest::Tile& tile, const Exprs& parts) {
  Exprs tests = branches_ ? testsIn(parts) : Exprs();
  if (tests.empty()) return emitStores(tile, parts);
  const Id any = anyHolds(tests, 0);
  // Where the reductions differ, only their loops are worth a second copy.
  if (!testsIn(te::collect(parts, Op::Reduce)).empty()) {
    for (const Expr& test : tests) values_.bind(test, any);
    return emitStores(tile, parts);
  }
  // The branch also decides a lone condition that all elements share.
  if (tests.size() == 1 && values_.lanesOf(tests[0]).count == 1) tests.push_back(Expr(tests[0].arg(0)));
  branch(any, tests, parts, [&](const Exprs& decided) { emitStores(tile, decided); });
}

void StageEmitter::branch(Id condition, const Exprs& tests, const Exprs& roots,
                          const std::function<void(const Exprs&)>& emitSide) {
  const auto decided = [&](bool holds) {
    return te::substituteAndSimplify(roots, tests, Exprs(tests.size(), truth(holds)));
  };
  ir_.branch(condition, [&] { emitSide(decided(true)); }, [&] { emitSide(decided(false)); });
}

void StageEmitter::emitStores(const Nest::Tile& tile, const Exprs& parts) {
  std::vector<Assignment> assignments;
  Exprs roots;
  bool stores = false;
  for (size_t i = 0; i < parts.size(); i += 3) {
    assignments.push_back({parts[i], parts[i + 1], parts[i + 2].same(truth(true)) ? Expr() : parts[i + 2]});
    roots.push_back(parts[i + 1]);
    stores |= !parts[i + 2].same(truth(false));
  }
  if (!stores) return;
  const Exprs hints = advanceHints(nest_, tile);
  emitReductions(roots);
  hints_ = hints;
  values_.store(assignments, schedule_.stage().stores.size(), schedule_.streams());
}

/// Also loads transposed blocks, so that each root can then be emitted on its own.
void StageEmitter::emitReductions(const Exprs& roots) {
  std::vector<Exprs> groups;
  te::ExprSet seen;
  const std::function<void(const Expr&)> find = [&](const Expr& e) {
    if (!e.hasReduce() || values_.has(e) || !seen.insert(e).second) return;
    if (e.op() != Op::Reduce) return std::for_each(e.args().begin(), e.args().end(), find), void();
    const auto group = std::find_if(groups.begin(), groups.end(), [&](const Exprs& each) {
      return std::equal(e.args().begin() + 1, e.args().end(), each[0].args().begin() + 1, each[0].args().end(),
                        te::ExprSame());
    });
    (group != groups.end() ? *group : groups.emplace_back()).push_back(e);
  };
  std::for_each(roots.begin(), roots.end(), find);
  for (const Exprs& group : groups) emitReductionGroup(group);
  values_.loadBlocks(roots);
}

namespace {

/// Where a window slides over an operand, several steps read the same element. Taking the terms in that operand's
/// order then needs one register for it, not one for each position.
template <typename Update>
void followSlidingOperand(std::vector<Update>& updates, size_t perStep) {
  if (updates.size() <= perStep || perStep == 1) return;
  std::map<uint64_t, te::ExprMap<size_t>> stepOfLoad;
  te::Tensor sliding;
  for (size_t i = 0; i < updates.size() && !sliding; ++i) {
    for (const Expr& load : te::collect(updates[i].term, Op::Load)) {
      const size_t first = stepOfLoad[load.tensor().id()].try_emplace(load, i).first->second;
      if (first / perStep != i / perStep && first % perStep != i % perStep) sliding = load.tensor();
    }
  }
  if (!sliding) return;
  std::multimap<int64_t, Update> ordered;
  for (const Update& update : updates) {
    int64_t offset = 0;
    for (const Expr& load : te::collect(update.term, Op::Load)) {
      if (load.tensor() == sliding) offset = plan::offsetOf(load).constant;
    }
    ordered.emplace(offset, update);
  }
  std::transform(ordered.begin(), ordered.end(), updates.begin(), [](const auto& entry) { return entry.second; });
}

}  // namespace

/// Within each row of the tile, the products that overwrite their operands come last.
void StageEmitter::expandSteps(const plan::DotStep& step, std::vector<Update>& updates) const {
  const auto rowOf = [](const Update& update) {
    const Expr& products = update.term.arg(0);
    return products.arg(0).arg(0);
  };
  std::vector<Update> expanded;
  std::vector<Update> waiting;
  for (size_t i = 0; i < updates.size(); ++i) {
    for (const auto& [value, overwrites] : step.expand(schedule_.target(), updates[i].term))
      (overwrites ? waiting : expanded).emplace_back(updates[i]).term = value;
    if (i + 1 < updates.size() && rowOf(updates[i + 1]).same(rowOf(updates[i]))) continue;
    expanded.insert(expanded.end(), waiting.begin(), waiting.end());
    waiting.clear();
  }
  updates = std::move(expanded);
}

/// A long float sum is added up in blocks, each of which goes into a total:
///   sum(k < 1000000) x[k]   becomes   sum(b < 1954) sum(i < 512) x[b * 512 + i]
void StageEmitter::emitReductionGroup(const Exprs& group) {
  Nest nest(ir_, values_, schedule_, group[0].reducedAxes());
  if (emitRaggedGroup(nest, group)) return;
  const size_t ways = nest.vectors();
  const auto variable = [&](const Expr& each, DType dtype, const char* name) {
    const Type type{dtype, std::max(nest.lanes(), values_.lanesOf(each).count)};
    const Id initial = ir_.constant(te::identity(each.combiner(), dtype), type.lanes);
    return ir_.append({.opcode = Opcode::Variable, .type = type, .args = {initial}, .name = name});
  };
  std::vector<Id> accumulators;
  for (const Expr& each : group) {
    for (size_t way = 0; way < ways; ++way) accumulators.push_back(variable(each, each.dtype(), "acc"));
  }
  const auto joinWays = [&](size_t i) {
    Id result = read(accumulators[i * ways]);
    for (size_t way = 1; way < ways; ++way)
      result = ir_.apply(group[i].combiner(), group[i].dtype(), {result, read(accumulators[i * ways + way])});
    return result;
  };

  std::map<size_t, Id> totals;
  const auto endBlock = [&] {
    for (const auto& [i, total] : totals) {
      const Type type = ir_.type(total);
      write(total, ir_.apply(Op::Add, type.dtype, {read(total), ir_.convert(joinWays(i), type.dtype)}));
      for (size_t way = 0; way < ways; ++way)
        write(accumulators[i * ways + way], ir_.constant(te::identity(Op::Add, group[i].dtype()), type.lanes));
    }
  };
  const auto isFloatSum = [](const Expr& e) { return e.combiner() == Op::Add && isFloat(e.dtype()); };
  const plan::DotStep* step = plan::dotStepOf(group[0].arg(0));
  const int64_t steps = te::kSumBlock / (step != nullptr ? step->axisSteps() : 1);
  const double blocks =
      std::any_of(group.begin(), group.end(), isFloatSum) ? nest.divideIntoBlocks(steps, endBlock) : 1;
  for (size_t i = 0; i < group.size() && blocks > 1; ++i) {
    if (isFloatSum(group[i]))
      totals[i] = variable(group[i], blocks > te::kMostNarrowBlocks ? DType::F64 : group[i].dtype(), "total");
  }

  if (const Exprs tests = branches_ ? testsIn(group) : Exprs(); tests.empty()) {
    emitTerms(nest, group, accumulators);
  } else {
    branch(values_.emit(tests[0]), tests, group, [&](const Exprs& decided) { emitTerms(nest, decided, accumulators); });
  }
  for (size_t i = 0; i < group.size(); ++i) {
    const DType dtype = group[i].dtype();
    Id result = totals.contains(i) ? ir_.convert(read(totals[i]), dtype) : joinWays(i);
    if (nest.lanes() > 1)
      result = ir_.pure({.opcode = Opcode::Fold, .type = {dtype, 1}, .args = {result}, .op = group[i].combiner()});
    values_.bind(group[i], result);
  }
}

void StageEmitter::emitTerms(Nest& nest, const Exprs& group, const std::vector<Id>& accumulators) {
  const size_t ways = nest.vectors();
  Exprs bodies;
  for (const Expr& each : group) bodies.push_back(each.arg(0));
  nest.run({}, [&](const Nest::Tile& tile) {
    std::vector<Update> updates;
    Exprs terms;
    for (const Nest::Element& element : nest.elements(tile)) {
      const Exprs step = te::substituteAndSimplify(bodies, nest.axes(), element.indices);
      for (size_t i = 0; i < group.size(); ++i) {
        updates.push_back({accumulators[i * ways + element.vector], group[i].combiner(), step[i], element.lanes});
      }
      terms.insert(terms.end(), step.begin(), step.end());
    }
    const auto isSkippable = [](const Expr& term) { return plan::isIntrinsic(term, Intrinsic::ZeroUnless); };
    if (!std::ranges::all_of(terms, isSkippable)) return emitStep(nest, tile, std::move(updates), group.size());
    ir_.branch(anyHolds(terms, 1), [&] { emitStep(nest, tile, std::move(updates), group.size()); });
  });
}

void StageEmitter::emitStep(const Nest& nest, const Nest::Tile& tile, std::vector<Update> updates, size_t reductions) {
  Exprs terms;
  for (Update& update : updates) {
    if (plan::isIntrinsic(update.term, Intrinsic::ZeroUnless)) update.term = Expr(update.term.arg(0));
    terms.push_back(update.term);
  }
  const Exprs hints = advanceHints(nest, tile);
  const plan::DotStep* step = plan::dotStepOf(terms[0]);
  if (step != nullptr && step->expand != nullptr) {
    expandSteps(*step, updates);
  } else {
    emitReductions(terms);
    followSlidingOperand(updates, reductions);
  }
  hints_ = hints;
  // Where a dot product is a multiplication and an addition, two of each in turn keep the units busiest.
  const size_t together = step != nullptr && !step->isOneInstruction(schedule_.target()) ? 2 : 1;
  for (size_t i = 0; i < updates.size(); i += together)
    emitUpdates(std::span(updates).subspan(i, std::min(together, updates.size() - i)));
}

void StageEmitter::emitUpdates(std::span<const Update> updates) {
  if (updates.size() > 1 && updates[0].accumulator == updates[1].accumulator) {
    for (const Update& update : updates) emitUpdates({&update, 1});
    return;
  }
  std::vector<std::vector<Id>> operands;
  for (const Update& update : updates) {
    const Expr& term = update.term;
    std::vector<Id>& args = operands.emplace_back(1);
    for (const Expr& operand :
         accumulatesInPlace(update.combiner, term) ? Exprs(term.args().end() - 2, term.args().end()) : Exprs{term}) {
      args.push_back(ir_.splat(values_.emit(operand), ir_.type(update.accumulator).lanes));
    }
    args[0] = read(update.accumulator);
  }
  std::vector<Id> results;
  for (size_t i = 0; i < updates.size(); ++i) {
    ir_.setStrand(updates.size() > 1 ? static_cast<int>(i) + 1 : 0);
    results.push_back(combined(updates[i], operands[i]));
  }
  ir_.setStrand(0);
  for (size_t i = 0; i < updates.size(); ++i) write(updates[i].accumulator, results[i]);
}

Id StageEmitter::read(Id variable) {
  return ir_.append({.opcode = Opcode::Read, .type = ir_.type(variable), .args = {variable}});
}

void StageEmitter::write(Id variable, Id value) {
  ir_.append({.opcode = Opcode::Write, .type = ir_.type(value), .args = {variable, value}});
}

Id StageEmitter::combined(const Update& update, const std::vector<Id>& operands) {
  const Type type = ir_.type(update.accumulator);
  const int64_t code =
      update.term.op() == Op::Intrinsic ? update.term.integer() : static_cast<int64_t>(Intrinsic::MulAdd);
  const Id after = operands.size() == 3
                       ? ir_.pure({.opcode = Opcode::Intrinsic, .type = type, .args = operands, .bits = code})
                       : ir_.apply(update.combiner, type.dtype, operands);
  if (update.lanes.mask) return ir_.apply(Op::Select, type.dtype, {*update.lanes.mask, after, operands[0]});
  if (update.lanes.active() == update.lanes.count) return after;
  const Id lane = ir_.pure({.opcode = Opcode::Iota, .type = {DType::I32, type.lanes}});
  const Id counts =
      ir_.apply(Op::Lt, DType::Bool, {lane, ir_.constant(te::integer(DType::I32, update.lanes.active()))});
  return ir_.apply(Op::Select, type.dtype, {counts, after, operands[0]});
}

}  // namespace irc::loop
