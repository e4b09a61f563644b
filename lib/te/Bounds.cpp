#include "Bounds.h"

#include <algorithm>
#include <map>

#include "Intervals.h"
#include "Print.h"
#include "Simplify.h"
#include "Walk.h"
#include "irc/support/Diagnostic.h"

namespace irc::te {
namespace {

/// What the selects around an expression say: sums that are at least zero, and sums that are not zero.
class Facts {
 public:
  /// The cases in which `condition` is `holds`. A conjunction is one case, and a disjunction has one for each side.
  std::vector<Facts> given(const Expr& condition, bool holds) const {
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

  bool contradict() const {
    const auto hasNoValue = [&](const Linear::Term& term) {
      const Interval range = bounds(term.atom);
      return range.min > range.max;
    };
    return std::any_of(sums_.begin(), sums_.end(), [&](const Linear& sum) {
      return std::any_of(sum.terms.begin(), sum.terms.end(), hasNoValue) || bounds(sum).max < 0;
    });
  }

  /// Subtracting what is known to be at least zero can only lower a sum, and adding it can only raise it.
  Interval bounds(const Linear& sum, int depth = 2) const {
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

 private:
  static constexpr size_t kMaxCases = 64;

  Facts with(Linear sum, int64_t atLeast) const {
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

  std::vector<Facts> givenBoth(const Expr& condition, bool holds) const {
    std::vector<Facts> cases;
    const auto append = [&](const std::vector<Facts>& more) { cases.insert(cases.end(), more.begin(), more.end()); };
    if (holds == (condition.op() == Op::And)) {
      for (const Facts& first : given(condition.arg(0), holds)) append(first.given(condition.arg(1), holds));
    } else {
      for (const Expr& side : condition.args()) append(given(side, holds));
    }
    return cases.size() > kMaxCases ? std::vector{*this} : cases;
  }

  Interval bounds(const Expr& atom) const {
    Interval range = atom.bounds();
    if (atom.op() == Op::Select) {
      range = {INT64_MAX, INT64_MIN};
      for (const size_t side : {1, 2}) {
        for (const Facts& facts : given(atom.arg(0), side == 1)) {
          const Interval each = facts.bounds(Linear::of(atom.arg(side)), 1);
          range = {std::min(range.min, each.min), std::max(range.max, each.max)};
        }
      }
    } else if (atom.op() >= Op::Add && atom.op() <= Op::Max && atom.depth() < 16) {
      range = combine(atom.op(), bounds(Linear::of(atom.arg(0)), 1), bounds(Linear::of(atom.arg(1)), 1));
    }
    for (const Linear& fact : sums_) {
      if (fact.terms.size() != 1 || !fact.terms[0].atom.same(atom)) continue;
      if (fact.terms[0].coefficient > 0) range.min = std::max(range.min, -fact.constant);
      if (fact.terms[0].coefficient < 0) range.max = std::min(range.max, fact.constant);
    }
    return range;
  }

  std::vector<Linear> sums_;
};

class ReadChecker {
 public:
  void check(const Expr& e, const Facts& facts, ExprSet& seen) {
    if (!isDoubtful(e) || !seen.insert(e).second) return;
    if (e.op() == Op::Select) {
      check(e.arg(0), facts, seen);
      for (const size_t side : {1, 2}) checkSide(e, side, facts);
      return;
    }
    if (e.op() == Op::Reduce && std::any_of(e.reducedAxes().begin(), e.reducedAxes().end(), isEmpty)) return;
    for (const Expr& arg : e.args()) check(arg, facts, seen);
    if (e.op() != Op::Load) return;
    for (size_t d = 0; d < e.args().size(); ++d) checkIndex(e, d, facts);
  }

  static bool isEmpty(const Expr& axis) { return axis.extent() == 0; }

 private:
  /// Conditions nested so deeply that their cases multiply are refused rather than waited for.
  static constexpr int kMaxSteps = 100'000;

  /// Whether `e` holds a read that its axes' extents alone do not prove.
  bool isDoubtful(const Expr& e) {
    if (!e.hasLoad()) return false;
    if (const auto found = doubtful_.find(e); found != doubtful_.end()) return found->second;
    bool doubtful = false;
    for (size_t i = 0; i < e.args().size(); ++i) {
      doubtful |= isDoubtful(e.arg(i));
      doubtful |= e.op() == Op::Load && !e.arg(i).bounds().within(0, e.tensor().shape()[i] - 1);
    }
    return doubtful_[e] = doubtful;
  }

  void checkSide(const Expr& select, size_t side, const Facts& facts) {
    if (!isDoubtful(select.arg(side))) return;
    for (const Facts& more : facts.given(simplify(select.arg(0)), side == 1)) {
      if (++steps_ > kMaxSteps) throw error({}, "too many nested conditions to prove that the reads are in range");
      ExprSet seen;
      if (!more.contradict()) check(select.arg(side), more, seen);
    }
  }

  static void checkIndex(const Expr& load, size_t d, const Facts& facts) {
    const int64_t extent = load.tensor().shape()[d];
    if (load.arg(d).bounds().within(0, extent - 1)) return;
    const Interval range = facts.bounds(Linear::of(simplify(load.arg(d))));
    if (range.within(0, extent - 1) || range.min > range.max) return;
    throw error({}, "index {} of %{} runs from {} to {}, but axis {} of its shape {} has {} elements",
                print(load.arg(d)), load.tensor().name(), range.min, range.max, d, shapeText(load.tensor().shape()),
                extent)
        .hint("guard the read with where(...), or bound the index with minimum and maximum");
  }

  ExprMap<bool> doubtful_;
  int steps_ = 0;
};

Expr clampDataIndices(const Expr& e) {
  if (e.op() != Op::Load) return e;
  Exprs indices = e.args();
  for (size_t d = 0; d < indices.size(); ++d) {
    const int64_t last = e.tensor().shape()[d] - 1;
    if (indices[d].hasLoad() && !indices[d].bounds().within(0, last)) indices[d] = clamp(indices[d], 0, last);
  }
  return e.with(std::move(indices));
}

}  // namespace

Expr checkReads(const Expr& body) {
  Expr safe = transform(body, clampDataIndices);
  const auto axes = safe.freeAxes();
  ExprSet seen;
  if (std::none_of(axes.begin(), axes.end(), ReadChecker::isEmpty)) ReadChecker().check(safe, {}, seen);
  return safe;
}

}  // namespace irc::te
