#include "Facts.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "Intervals.h"

namespace irc::te {

std::vector<Facts> Facts::given(const Expr& condition, bool holds) const {
  const Op op = condition.op();
  if (op == Op::Const) return (condition.integer() != 0) == holds ? std::vector{*this} : std::vector<Facts>{};
  if (op == Op::Not) return given(condition.arg(0), !holds);
  if (op == Op::And || op == Op::Or) return givenBoth(condition, holds);
  if (op < Op::Eq || op > Op::Le || condition.hasLoad() || !isInteger(condition.arg(0).dtype())) return {*this};
  Linear gap = Linear::of(simplify(cast(DType::I64, condition.arg(1))));
  gap.add(Linear::of(simplify(cast(DType::I64, condition.arg(0)))), -1);
  if (!isBounded(gap.bounds())) return {*this};
  Linear negated;
  negated.add(gap, -1);
  if (op == Op::Lt || op == Op::Le) return {with(holds ? gap : negated, holds == (op == Op::Lt) ? 1 : 0)};
  if (holds == (op == Op::Eq)) return {with(gap, 0).with(negated, 0)};
  return {with(gap, 1), with(negated, 1)};
}

bool Facts::contradict() const {
  const auto hasNoValue = [&](const Linear::Term& term) {
    const Interval range = bounds(term.atom);
    return range.min > range.max;
  };
  return std::any_of(sums_.begin(), sums_.end(), [&](const Linear& sum) {
    return std::any_of(sum.terms.begin(), sum.terms.end(), hasNoValue) || bounds(sum).max < 0;
  });
}

Interval Facts::bounds(const Linear& sum, int depth) const {
  Interval range{sum.constant, sum.constant};
  for (const auto& term : sum.terms) {
    range = combine(Op::Add, range, combine(Op::Mul, bounds(term.atom), {term.coefficient, term.coefficient}));
  }
  if (depth == 0) return range;
  for (const Linear& fact : sums_) {
    for (const auto& known : fact.terms) {
      for (const auto& term : sum.terms) {
        if (!term.atom.same(known.atom) || term.coefficient % known.coefficient != 0) continue;
        const int64_t times = term.coefficient / known.coefficient;
        Linear rest = sum;
        rest.add(fact, -times);
        const Interval other = bounds(rest, depth - 1);
        range = times > 0 ? combine(Op::Max, range, {other.min, INT64_MIN})
                          : combine(Op::Min, range, {INT64_MAX, other.max});
      }
    }
  }
  return range;
}

Facts Facts::with(Linear sum, int64_t atLeast) const {
  sum.constant -= atLeast;
  Facts more = *this;
  // A fact about one atom bounds it directly, whatever its coefficient.
  if (sum.terms.size() == 1) {
    const int64_t size = std::abs(sum.terms[0].coefficient);
    sum = {{{sum.terms[0].atom, sum.terms[0].coefficient / size}}, divideDown(sum.constant, size)};
  }
  more.sums_.push_back(std::move(sum));
  return more;
}

std::vector<Facts> Facts::givenBoth(const Expr& condition, bool holds) const {
  constexpr size_t kMaxCases = 64;
  std::vector<Facts> cases;
  const auto append = [&](const std::vector<Facts>& more) { cases.insert(cases.end(), more.begin(), more.end()); };
  if (holds == (condition.op() == Op::And)) {
    for (const Facts& first : given(condition.arg(0), holds)) append(first.given(condition.arg(1), holds));
  } else {
    for (const Expr& side : condition.args()) append(given(side, holds));
  }
  // What must be proved of a case that says nothing, as one about data, holds for the others too.
  const auto saysNothing = [&](const Facts& each) { return each.sums_.size() == sums_.size(); };
  return cases.size() > kMaxCases || std::ranges::any_of(cases, saysNothing) ? std::vector{*this} : cases;
}

Interval Facts::bounds(const Expr& atom) const {
  Interval range = atom.bounds();
  // A fact about an operand may mention the atom itself, as `minimum(i, k) < i` does.
  const bool isEntered = std::ranges::any_of(entered_, [&](const Expr& outer) { return outer.same(atom); });
  entered_.push_back(atom);
  if (!isEntered && atom.op() == Op::Select) {
    range = {INT64_MAX, INT64_MIN};
    for (const size_t side : {1, 2}) {
      for (const Facts& facts : given(atom.arg(0), side == 1)) {
        const Interval each = facts.bounds(Linear::of(atom.arg(side)), 1);
        range = {std::min(range.min, each.min), std::max(range.max, each.max)};
      }
    }
  } else if (!isEntered && atom.op() >= Op::Add && atom.op() <= Op::Max && atom.depth() < 16) {
    range = combine(atom.op(), bounds(Linear::of(atom.arg(0)), 1), bounds(Linear::of(atom.arg(1)), 1));
  }
  entered_.pop_back();
  for (const Linear& fact : sums_) {
    if (fact.terms.size() != 1 || !fact.terms[0].atom.same(atom)) continue;
    if (fact.terms[0].coefficient > 0) range.min = std::max(range.min, -fact.constant);
    if (fact.terms[0].coefficient < 0) range.max = std::min(range.max, fact.constant);
  }
  return range;
}

}  // namespace irc::te
