#include "OpenProof.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "Intervals.h"

namespace irc::te {
namespace {

constexpr int kMostSteps = 500;

OpenLinear sumOf(const Expr& e) { return OpenLinear::of(Linear::of(e)); }

/// `a * aTimes + b * bTimes`.
OpenLinear combined(const OpenLinear& a, const Extent& aTimes, const OpenLinear& b, const Extent& bTimes) {
  OpenLinear sum{{}, a.constant * aTimes + b.constant * bTimes};
  for (const auto& [atom, coefficient] : a.terms) sum.add(atom, coefficient * aTimes);
  for (const auto& [atom, coefficient] : b.terms) sum.add(atom, coefficient * bTimes);
  return sum;
}

std::vector<OpenLinear> without(std::vector<OpenLinear> sums, size_t position) {
  sums.erase(sums.begin() + static_cast<std::ptrdiff_t>(position));
  return sums;
}

/// Whether an operand of a minimum or a quotient is the whole number that its formula says.
bool cannotWrap(const Expr& e) {
  return isBounded(e.bounds()) || (e.op() != Op::Neg && (e.op() < Op::Add || e.op() > Op::Mul));
}

/// Compound atoms go first, since their bounds bring in axes; then inner axes, whose guards mention outer ones.
auto orderOf(const OpenLinear::Term& term) {
  return std::pair(term.atom.depth(), term.atom.op() == Op::Axis ? term.atom.id() : 0);
}

/// The last number from `holds` towards `fails` for which `test` is true.
template <typename Test>
int64_t lastThat(int64_t holds, int64_t fails, const Test& test) {
  while (holds + 1 < fails || fails + 1 < holds) {
    const int64_t middle = std::midpoint(holds, fails);
    (test(middle) ? holds : fails) = middle;
  }
  return holds;
}

}  // namespace

OpenProof::OpenProof(const Expr& load, const Facts& guards, std::span<const Condition> given) {
  for (const Expr& axis : load.freeAxes()) learn(axis.size() - 1);
  for (const Condition& condition : given) {
    learn(condition.right() - condition.left());
    if (condition.isEquality()) learn(condition.left() - condition.right());
  }
  for (const Linear& guard : guards.sums()) learn(guard, guards_);
  for (const OpenLinear& guard : guards_) {
    if (guard.terms.empty()) learn(guard.constant);
  }
}

void OpenProof::learn(const Extent& fact) {
  if (fact.min() >= 0) return;
  facts_.push_back(fact);
  // That `h * w - 1` is at least 0 rules out 0 for both names.
  for (const Extent& written : fact.names()) {
    const Extent name = written.with(narrowed_);
    if (!name.isOpen()) continue;
    const auto failsUpTo = [&](int64_t last) {
      ExtentValues trial = narrowed_;
      trial[name.name()] = Extent::named(name.name(), name.min(), last);
      return fact.with(trial).max() < 0;
    };
    if (!failsUpTo(name.min())) continue;
    const int64_t least = failsUpTo(name.min() + 1) ? lastThat(name.min(), name.max(), failsUpTo) + 1 : name.min() + 1;
    narrowed_[name.name()] = Extent::named(name.name(), least, name.max());
  }
}

void OpenProof::learn(const Linear& fact, Known& known) {
  OpenLinear& sum = known.emplace_back(OpenLinear::of(fact));
  // Of whole numbers, 2 * i <= n says i <= floor_divide(n, 2).
  int64_t common = 0;
  for (const auto& term : sum.terms)
    common = term.coefficient.isOpen() ? 1 : std::gcd(common, term.coefficient.value());
  if (common <= 1) return;
  for (auto& term : sum.terms) term.coefficient = floorDiv(term.coefficient, common);
  sum.constant = floorDiv(sum.constant, common);
}

bool OpenProof::follows(const Extent& goal) const {
  const auto holds = [&](const Extent& e) { return Condition::atMost(0, e.with(narrowed_)).alwaysHolds(); };
  if (holds(goal)) return true;
  for (auto first = facts_.begin(); first != facts_.end(); ++first) {
    const Extent rest = goal - *first;
    if (holds(rest) || std::any_of(first, facts_.end(), [&](const Extent& second) { return holds(rest - second); }))
      return true;
  }
  return false;
}

/// `i != n - 1` has a case for `i > n - 1`, which an axis of `n` steps never reaches.
bool OpenProof::contradict(const Known& known) {
  if (std::exchange(isRefuting_, true)) return false;
  const bool mayAssume = std::exchange(mayAssume_, false);
  bool found = false;
  for (size_t i = 0; i < known.size() && !found; ++i)
    found = search(combined(known[i], -1, {{}, -1}, 1), without(known, i));
  mayAssume_ = mayAssume;
  isRefuting_ = false;
  return found;
}

bool OpenProof::provesInside(const Expr& index, const Extent& extent, bool mayAssume) {
  const OpenLinear sum = sumOf(index);
  const auto provesBothEnds = [&](bool assumes) {
    return std::ranges::all_of(std::array{sum, combined(sum, -1, {{}, extent - 1}, 1)}, [&](const OpenLinear& goal) {
      mayAssume_ = assumes;
      steps_ = 0;
      return proves(goal, guards_);
    });
  };
  // Most reads are plainly inside, and the search for a contradiction among many guards is long.
  if (provesBothEnds(false)) return true;
  steps_ = 0;
  return contradict(guards_) || (mayAssume && provesBothEnds(true));
}

bool OpenProof::proves(const OpenLinear& goal, const Known& known) {
  const bool mayAssume = std::exchange(mayAssume_, false);
  const bool proved = search(goal, known);
  mayAssume_ = mayAssume;
  if (proved || !mayAssume) return proved;
  const size_t before = assumed_.size();
  if (search(goal, known)) return true;
  assumed_.erase(assumed_.begin() + static_cast<std::ptrdiff_t>(before), assumed_.end());
  return false;
}

bool OpenProof::search(const OpenLinear& goal, const Known& known) {
  if (++steps_ > kMostSteps) return false;
  if (goal.terms.empty()) return provesOfExtents(goal.constant, known);
  const auto [atom, factor] = std::ranges::max(goal.terms, {}, orderOf);
  const bool rises = follows(factor);
  if (!rises && !follows(-factor)) return false;
  OpenLinear rest = goal;
  rest.add(atom, -factor);
  return provesByGuard(atom, factor, rest, rises, known) || provesByForm(atom, factor, rest, rises, known);
}

bool OpenProof::provesOfExtents(const Extent& goal, const Known& known) {
  const auto helps = [&](const OpenLinear& fact) { return fact.terms.empty() && follows(goal - fact.constant); };
  if (follows(goal) || std::ranges::any_of(known, helps)) return true;
  const Condition condition = Condition::atMost(0, goal);
  if (!mayAssume_ || condition.with(narrowed_).neverHolds()) return false;
  assumed_.push_back(condition);
  return true;
}

bool OpenProof::provesByGuard(const Expr& atom, const Extent& factor, const OpenLinear& rest, bool rises,
                              const Known& known) {
  const int sign = rises ? 1 : -1;
  for (size_t i = 0; i < known.size(); ++i) {
    const auto term = std::ranges::find_if(known[i].terms, [&](const auto& each) { return each.atom.same(atom); });
    if (term == known[i].terms.end()) continue;
    const Extent scale = term->coefficient * sign;
    if (!follows(scale - 1)) continue;
    // A whole number is at least 0 if `scale` times it is above `-scale`.
    OpenLinear goal = combined(rest, scale, known[i], -factor * sign);
    goal.add(atom, factor * scale);
    goal.constant += scale - 1;
    if (proves(goal, without(known, i))) return true;
  }
  return false;
}

bool OpenProof::provesWith(const Expr& value, const Extent& factor, const OpenLinear& rest, const Known& known) {
  return cannotWrap(value) && proves(combined(sumOf(value), factor, rest, 1), known);
}

bool OpenProof::provesByForm(const Expr& atom, const Extent& factor, const OpenLinear& rest, bool rises,
                             const Known& known) {
  const auto at = [&](const Expr& value) { return provesWith(value, factor, rest, known); };
  const Op op = atom.op();
  if (op == Op::Axis) return at(rises ? Extent(0) : atom.size() - 1);
  if (op == (rises ? Op::Max : Op::Min)) {
    // The limit of a clamp is its second operand, and says more than the value that it clamps.
    return at(atom.arg(1)) || at(atom.arg(0));
  }
  if (op == Op::Min || op == Op::Max) return at(atom.arg(0)) && at(atom.arg(1));
  if (op == Op::Select) {
    for (const size_t side : {1, 2}) {
      for (const Facts& each : Facts().given(atom.arg(0), side == 1)) {
        Known more = known;
        for (const Linear& fact : each.sums()) learn(fact, more);
        if (!contradict(more) && !provesWith(atom.arg(side), factor, rest, more)) return false;
      }
    }
    return true;
  }
  if (op == Op::Abs && isBounded(atom.arg(0).bounds())) return rises ? at(0) : at(atom.arg(0)) && at(-atom.arg(0));
  if (op >= Op::Div && op <= Op::FloorMod && provesOfDivision(atom, factor, rest, rises, known)) return true;
  // An open atom's interval is that of the whole range, which is nothing to require of each call.
  const bool mayAssume = std::exchange(mayAssume_, mayAssume_ && !atom.isOpen());
  const int64_t bound = rises ? atom.bounds().min : atom.bounds().max;
  const bool proved = bound > INT32_MIN * int64_t{1024} && bound < INT32_MAX * int64_t{1024} && at(bound);
  mayAssume_ = mayAssume;
  return proved;
}

bool OpenProof::provesOfDivision(const Expr& atom, const Extent& factor, const OpenLinear& rest, bool rises,
                                 const Known& known) {
  const std::optional<Extent> divisor = asExtent(atom.arg(1));
  if (!divisor || !provesOfExtents(*divisor - 1, known)) return false;
  const Expr& dividend = atom.arg(0);
  const bool truncates = atom.op() == Op::Div || atom.op() == Op::Mod;
  if (truncates && !provesWith(dividend, 1, {}, known)) return false;
  if (atom.op() == Op::Mod || atom.op() == Op::FloorMod) {
    if (provesWith(rises ? Extent(0) : *divisor - 1, factor, rest, known)) return true;
    return !rises && provesWith(dividend, 1, {}, known) && provesWith(dividend, factor, rest, known);
  }
  // The quotient times its divisor is up to divisor - 1 below the dividend.
  const Extent slack = *divisor - 1;
  return provesWith(dividend, factor, combined(rest, *divisor, {{}, slack}, rises ? 1 - factor : 1), known);
}

}  // namespace irc::te
