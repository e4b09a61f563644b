#include "Guarded.h"

#include <algorithm>
#include <utility>

#include "AxisLists.h"
#include "OpenBounds.h"
#include "Simplify.h"
#include "Walk.h"

namespace irc::te {
namespace {

bool usesAny(const Expr& e, const Exprs& axes) { return !axesUsed(e, axes).empty(); }
bool isClosed(const Expr& e, const Exprs& axes) { return axesUsed(e, axes).size() == e.freeAxes().size(); }

/// Appends the conditions that all hold exactly where `condition` has the value `holds`.
void addConjuncts(const Expr& condition, bool holds, Exprs& into) {
  if (condition.op() == Op::Not) {
    addConjuncts(condition.arg(0), !holds, into);
  } else if (condition.op() == (holds ? Op::And : Op::Or)) {
    for (const Expr& part : condition.args()) addConjuncts(part, holds, into);
  } else if (holds) {
    into.push_back(condition);
  } else {
    into.push_back(condition.op() == Op::Ne ? eq(condition.arg(0), condition.arg(1)) : !condition);
  }
}

/// A term as a choice, if it is a converted choice or a converted condition.
Expr asChoice(const Expr& term) {
  if (term.dtype() == DType::Bool && term.op() != Op::Select && term.op() != Op::Cast)
    return select(term, integer(DType::Bool, 1), integer(DType::Bool, 0));
  if (term.op() != Op::Cast) return term;
  const Expr inner = asChoice(term.arg(0));
  if (inner.op() != Op::Select) return term;
  return select(inner.arg(0), simplify(cast(term.dtype(), inner.arg(1))), simplify(cast(term.dtype(), inner.arg(2))));
}

/// Takes the guards off a reduction's term. The result's `initial` is what a term is where they fail.
std::optional<Updates> unguard(const Expr& e, const Exprs& axes) {
  if (e.op() != Op::Reduce || !isClosed(e, axes)) return std::nullopt;
  Updates updates{e.combiner(), {}, {}, e, {}};
  const Expr neutral = identity(e.combiner(), e.dtype());
  const bool takesAnyFill = e.combiner() == Op::Min || e.combiner() == Op::Max;
  Exprs conditions;
  for (Expr& term = updates.term;;) {
    const bool mayNest = !updates.initial.defined() || updates.initial.same(neutral);
    if (term.op() == Op::Reduce && term.combiner() == e.combiner() && mayNest) {
      updates.steps.insert(updates.steps.end(), term.reducedAxes().begin(), term.reducedAxes().end());
      term = Expr(term.arg(0));
      continue;
    }
    const Expr choice = asChoice(term);
    const auto isFill = [&](const Expr& side) {
      if (updates.initial.defined()) return side.same(updates.initial);
      return side.same(neutral) || (takesAnyFill && side.op() == Op::Const);
    };
    if (choice.op() != Op::Select || choice.arg(0).op() == Op::Const) break;
    const bool holds = isFill(choice.arg(2));
    if (!holds && !isFill(choice.arg(1))) break;
    addConjuncts(choice.arg(0), holds, conditions);
    updates.initial = choice.arg(holds ? 2 : 1);
    term = choice.arg(holds ? 1 : 2);
  }
  const auto isAxis = [](const Expr& step) { return step.op() == Op::Axis; };
  if (conditions.empty() || !std::ranges::all_of(updates.steps, isAxis)) return std::nullopt;
  for (const Expr& each : conditions) updates.guard = updates.guard.defined() ? updates.guard && each : each;
  return updates;
}

/// Makes `initial` a true starting value. What stands for a skipped term counts only if some term is skipped.
void accountForFill(Updates& updates) {
  const Expr fill = updates.initial;
  const Expr neutral = identity(*updates.combiner, fill.dtype());
  if (fill.same(neutral)) return;
  const Expr count = sizes(updates.steps).product();
  const Interval range = updates.term.bounds();
  const bool isPassed = isInteger(fill.dtype()) && isSigned(fill.dtype()) &&
                        (updates.combiner == Op::Max ? range.min >= fill.integer() : range.max <= fill.integer());
  updates.initial = isPassed ? simplify(select(count > 0, fill, neutral)) : neutral;
  if (!isPassed) updates.rest = select(sum(updates.steps, cast(DType::I64, updates.guard)) < count, fill, neutral);
}

void replace(Updates& updates, const Exprs& from, const Exprs& to) {
  for (Expr* e : {&updates.guard, &updates.term}) *e = substitute(*e, from, to);
  for (Expr& place : updates.places) place = substitute(place, from, to);
}

/// `side` without a conversion that keeps its values apart.
Expr withoutExactCast(const Expr& side) {
  if (side.op() != Op::Cast || side.arg(0).dtype() != DType::I64) return side;
  constexpr int64_t kWholeFloats = int64_t{1} << 24;
  const DType dtype = side.dtype();
  const int64_t most = dtype == DType::F32 || dtype == DType::F64 ? kWholeFloats
                       : isInteger(dtype)                         ? highest(dtype).integer()
                                                                  : 1;
  return side.arg(0).bounds().within(0, most) ? side.arg(0) : side;
}

/// If `index` is a row-major position along some of `axes`, makes them targets, at the one point where it can be
/// `data`. The equality stays in the guard, and there rules out the data that names no point.
bool solve(const Expr& index, const Expr& data, const Exprs& axes, Updates& updates) {
  if (index.dtype() != DType::I64 || index.hasLoad() || !data.hasLoad()) return false;
  Linear position = Linear::of(index);
  std::ranges::sort(position.terms, {}, &Linear::Term::coefficient);
  Exprs targets;
  int64_t leastStride = 1;
  for (const auto& [axis, stride] : position.terms) {
    if (!contains(axes, axis) || data.dependsOn(axis) || stride < leastStride) return false;
    targets.push_back(axis);
    if (targets.size() == position.terms.size()) break;
    if (axis.isOpen()) return false;
    leastStride += (axis.extent() - 1) * stride;
  }
  if (targets.empty()) return false;
  Exprs places(targets.size());
  Expr left = cast(DType::I64, data) - position.constant;
  if (targets.size() > 1) left = clamp(left, 0, index.bounds().max - position.constant);
  for (size_t i = targets.size(); i-- > 0;) {
    const int64_t stride = position.terms[i].coefficient;
    places[i] = clamp(stride == 1 ? left : floorDiv(left, stride), 0, targets[i].size() - 1);
    left = floorMod(left, stride);
  }
  replace(updates, targets, places);
  updates.targets = joined(updates.targets, targets);
  updates.places = joined(updates.places, places);
  // An axis of no steps has no place to clamp to.
  for (const Expr& axis : targets) updates.guard = updates.guard && Expr(axis.size()) > 0;
  return true;
}

/// Uses one equality of the guard to find targets, or to replace a step by the result's axis that it must equal.
bool useEquality(const Exprs& axes, Updates& updates) {
  for (const Expr& condition : conjuncts(updates.guard)) {
    for (size_t side = 0; side < 2 && condition.op() == Op::Eq; ++side) {
      const Expr& own = condition.arg(side);
      const Expr& other = condition.arg(1 - side);
      if (contains(axes, own) && contains(updates.steps, other) && own.size() == other.size()) {
        std::erase_if(updates.steps, [&](const Expr& step) { return step.same(other); });
        replace(updates, {other}, {own});
        return true;
      }
      if (usesAny(other, updates.steps) && solve(withoutExactCast(own), other, axes, updates)) return true;
    }
  }
  return false;
}

}  // namespace

Exprs conjuncts(const Expr& condition) {
  Exprs parts;
  addConjuncts(condition, true, parts);
  return parts;
}

std::optional<Updates> asScatter(const Expr& e, const Exprs& axes) {
  std::optional<Updates> updates = unguard(e, axes);
  if (!updates) return std::nullopt;
  accountForFill(*updates);
  while (useEquality(axes, *updates)) {
  }
  return updates->targets.empty() ? std::nullopt : updates;
}

std::optional<Updates> asAssignment(const Expr& e, const Exprs& axes) {
  if (e.op() != Op::Select || !e.arg(0).hasReduce() || !isClosed(e, axes)) return std::nullopt;
  const Expr last = collect(e.arg(0), Op::Reduce).back();
  if (last.combiner() != Op::Max || last.dtype() != DType::I64) return std::nullopt;
  const auto tests = [&](const Expr& condition) { return e.arg(0).same(simplify(condition)); };
  const bool holds = tests(last >= 0) || tests(last > -1);
  if (!holds && !tests(last < 0)) return std::nullopt;
  std::optional<Updates> updates = asScatter(last, axes);
  if (!updates || updates->steps.size() != 1 || !updates->term.same(updates->steps[0]) || updates->rest.defined() ||
      updates->initial.bounds().max >= 0) {
    return std::nullopt;
  }
  updates->combiner.reset();
  updates->term =
      substitute(substitute(e.arg(holds ? 1 : 2), {{last, updates->term}}), updates->targets, updates->places);
  updates->initial = e.arg(holds ? 2 : 1);
  return updates->initial.hasReduce() ? std::nullopt : updates;
}

std::optional<Updates> asRagged(const Expr& e, const Exprs& axes) {
  std::optional<Updates> updates = unguard(e, axes);
  if (!updates) return std::nullopt;
  Exprs others = updates->steps;
  const auto isRagged = [&](const Expr& step) {
    const StepRange range = rangeOf(updates->guard, step);
    return (range.begin.hasLoad() || range.end.hasLoad()) && !usesAny(range.begin < range.end, others);
  };
  const auto step = std::ranges::find_if(others, isRagged);
  if (step == others.end()) return std::nullopt;
  updates->steps = {*step};
  others.erase(step);
  if (!others.empty()) {
    Expr outer = integer(DType::Bool, 1);
    Expr inner = outer;
    for (const Expr& each : conjuncts(updates->guard)) {
      Expr& side = usesAny(each, others) ? inner : outer;
      side = side && each;
    }
    // Over no other steps, no term would be skipped, and so the fill would not count.
    if (sizes(others).product().min() == 0 && !updates->initial.same(identity(e.combiner(), e.dtype())))
      return std::nullopt;
    updates->guard = simplify(outer);
    updates->term = reduce(e.combiner(), others, simplify(select(inner, updates->term, updates->initial)));
  }
  accountForFill(*updates);
  return updates;
}

StepRange rangeOf(const Expr& condition, const Expr& axis) {
  StepRange range{0, axis.size(), integer(DType::Bool, 1)};
  for (const Expr& part : conjuncts(condition)) {
    const auto limits = [&](size_t side) {
      return (part.op() == Op::Lt || part.op() == Op::Le) && part.arg(side).same(axis) &&
             !part.arg(1 - side).dependsOn(axis);
    };
    const auto after = [&](const Expr& step) { return minimum(step, axis.size() - 1) + 1; };
    if (limits(0)) {
      range.end = minimum(range.end, part.op() == Op::Lt ? part.arg(1) : after(part.arg(1)));
    } else if (limits(1)) {
      range.begin = maximum(range.begin, part.op() == Op::Le ? part.arg(0) : after(part.arg(0)));
    } else {
      range.rest = range.rest && part;
    }
  }
  return {simplify(range.begin), simplify(range.end), simplify(range.rest)};
}

std::optional<Clamped> asClamped(const Expr& index) {
  if (index.dtype() != DType::I64) return std::nullopt;
  const Expr& upper = index.op() == Op::Max && index.arg(1).same(0) ? index.arg(0) : index;
  if (upper.op() != Op::Min || (upper.same(index) && !isAtLeast(upper.arg(0), 0))) return std::nullopt;
  const std::optional<Extent> last = asExtent(upper.arg(1));
  return last ? std::optional(Clamped{upper.arg(0), *last}) : std::nullopt;
}

}  // namespace irc::te
