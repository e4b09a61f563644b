#include <algorithm>
#include <utility>

#include "StageEmitter.h"
#include "te/Guarded.h"
#include "te/Summation.h"

///   sum(k < 1000000) select(k < length, x[clamp(start + k)], 0)
///
/// becomes
///
///   if (it is short, and inside x) sum(j from start up to start + length) x[j]
///   else sum(block) float64(sum(k in that block, up to length) x[clamp(start + k)])
namespace irc::loop {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

/// A clamped index that is `start` plus the step.
struct Position {
  Expr index;
  Expr start;
  Extent count;
};

/// With none, the step itself.
Position positionIn(const Exprs& terms, const Expr& step) {
  Position found{step, 0, step.size()};
  te::visit(terms, [&](const Expr& e) {
    const std::optional<te::Clamped> clamped = e.dependsOn(step) ? te::asClamped(e) : std::nullopt;
    if (!clamped) return;
    const Expr start = te::simplify(clamped->value - step);
    if (!start.dependsOn(step)) found = {e, start, clamped->last + 1};
  });
  return found;
}

}  // namespace

std::vector<Id> StageEmitter::accumulate(Nest& nest, const Exprs& group) {
  std::vector<Id> accumulators;
  const size_t ways = nest.vectors();
  for (const Expr& each : group) {
    const Type type{each.dtype(), std::max(nest.lanes(), values_.lanesOf(each).count)};
    const Id initial = ir_.constant(te::identity(each.combiner(), type.dtype), type.lanes);
    for (size_t way = 0; way < ways; ++way)
      accumulators.push_back(ir_.append({.opcode = Opcode::Variable, .type = type, .args = {initial}, .name = "acc"}));
  }
  emitTerms(nest, group, accumulators);
  std::vector<Id> results;
  for (size_t i = 0; i < group.size(); ++i) {
    Id& result = results.emplace_back(read(accumulators[i * ways]));
    for (size_t way = 1; way < ways; ++way)
      result = ir_.apply(group[i].combiner(), group[i].dtype(), {result, read(accumulators[i * ways + way])});
  }
  return results;
}

bool StageEmitter::emitRaggedGroup(Nest& nest, const Exprs& group) {
  // An automatic schedule counts on all the steps.
  if (!schedule_.stage().own || !nest.isOneLoop()) return false;
  const Expr& step = nest.axes()[0];
  std::optional<te::StepRange> range;
  Exprs plain;
  for (const Expr& each : group) {
    const Expr& term = each.arg(0);
    if (term.op() != Op::Select || !term.arg(2).same(te::identity(each.combiner(), each.dtype()))) return false;
    const te::StepRange own = te::rangeOf(term.arg(0), step);
    if (range && !(own.begin.same(range->begin) && own.end.same(range->end))) return false;
    range = own;
    plain.push_back(te::reduce(each.combiner(), {step}, te::simplify(te::select(own.rest, term.arg(1), term.arg(2)))));
  }
  const Expr both = range->begin < range->end;
  if (!both.hasLoad() || both.hasReduce() || values_.lanesOf(both).count > 1) return false;
  const Extent steps = step.size();
  const Expr end = values_.define("end", steps + 1, te::maximum(range->end, 0));
  const Expr begin = values_.define("begin", steps + 1, te::minimum(range->begin, end));

  const auto isFloatSum = [](const Expr& e) { return e.combiner() == Op::Add && isFloat(e.dtype()); };
  const auto variables = [&](bool areTotals) {
    std::vector<Id> all;
    for (const Expr& each : plain) {
      const Type type{areTotals && isFloatSum(each) ? DType::F64 : each.dtype(),
                      std::max(nest.lanes(), values_.lanesOf(each).count)};
      const Id initial = ir_.constant(te::identity(each.combiner(), type.dtype), type.lanes);
      all.push_back(ir_.append({.opcode = Opcode::Variable, .type = type, .args = {initial}, .name = "total"}));
    }
    return all;
  };
  const std::vector<Id> results = variables(false);
  const int64_t block = std::ranges::any_of(group, isFloatSum) ? te::kSumBlock * nest.lanes() : Extent::kLargest;

  Position position = positionIn(plain, step);
  if (values_.lanesOf(position.start).count > 1) position = {step, 0, steps};
  const auto emitShort = [&] {
    te::ExprMap<Expr> moved{{step, step - position.start}};
    moved[position.index] = step;
    Exprs shifted;
    for (const Expr& each : plain)
      shifted.push_back(te::reduce(each.combiner(), {step}, te::substitute(each.arg(0), moved)));
    const Exprs hints = hints_;
    for (Expr& hint : hints_) hint = te::substitute(hint, moved);
    nest.limit(begin + position.start, end + position.start, position.count);
    const std::vector<Id> sums = accumulate(nest, shifted);
    hints_ = hints;
    for (size_t i = 0; i < group.size(); ++i) write(results[i], sums[i]);
  };
  const auto emitAny = [&] {
    const std::vector<Id> totals = variables(true);
    ir_.loop("block", ir_.constant(0), values_.emit(te::floorDiv(end - begin + (block - 1), block)), [&](Id id) {
      const Expr number = te::axis("block", ceilDiv(steps, block) + 1);
      values_.bind(number, id);
      nest.limit(begin + number * block, te::minimum(begin + (number + 1) * block, end), steps);
      const std::vector<Id> sums = accumulate(nest, plain);
      for (size_t i = 0; i < group.size(); ++i) {
        const DType dtype = ir_.type(totals[i]).dtype;
        write(totals[i], ir_.apply(group[i].combiner(), dtype, {read(totals[i]), ir_.convert(sums[i], dtype)}));
      }
    });
    for (size_t i = 0; i < group.size(); ++i) write(results[i], ir_.convert(read(totals[i]), group[i].dtype()));
  };
  const Expr isShort = end - begin <= block && position.start >= 0 - begin && position.start <= position.count - end;
  ir_.branch(values_.emit(isShort), emitShort, emitAny);

  for (size_t i = 0; i < group.size(); ++i) {
    Id result = read(results[i]);
    if (nest.lanes() > 1) {
      result = ir_.pure(
          {.opcode = Opcode::Fold, .type = {group[i].dtype(), 1}, .args = {result}, .op = group[i].combiner()});
    }
    values_.bind(group[i], result);
  }
  return true;
}

}  // namespace irc::loop
