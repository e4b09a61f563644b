#include "OpenBounds.h"

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>

#include "Intervals.h"
#include "support/Polynomial.h"

namespace irc::te {
namespace {

using Bound = std::optional<Extent>;

Bound boundOf(const Expr& index, bool upper);

/// Of a `Min`, a `Max` or a `Select`, whose value is one of its last two operands.
Bound boundOfEither(const Expr& e, bool upper) {
  const Bound a = boundOf(e.args().end()[-2], upper);
  const Bound b = boundOf(e.args().back(), upper);
  const bool eitherBounds = e.op() == (upper ? Op::Min : Op::Max);
  if (!a || !b) return !eitherBounds ? std::nullopt : a ? a : b;
  return upper == eitherBounds ? minimum(*a, *b) : maximum(*a, *b);
}

Bound boundOfAtom(const Expr& e, bool upper) {
  const Op op = e.op();
  if (op == Op::Axis) return upper ? e.size() - 1 : 0;
  if (e.isOpen() && (op == Op::Min || op == Op::Max || op == Op::Select)) return boundOfEither(e, upper);
  if (e.isOpen() && (op == Op::FloorDiv || op == Op::FloorMod)) {
    const Bound divisor = asExtent(e.arg(1));
    if (divisor && Condition::atMost(1, *divisor).alwaysHolds()) {
      if (op == Op::FloorMod) return upper ? *divisor - 1 : 0;
      if (const Bound dividend = boundOf(e.arg(0), upper)) return floorDiv(*dividend, *divisor);
    }
  }
  constexpr int64_t kLimit = int64_t{1} << 48;
  const int64_t bound = upper ? e.bounds().max : e.bounds().min;
  return bound > -kLimit && bound < kLimit ? Bound(bound) : std::nullopt;
}

Bound boundOf(const Expr& index, bool upper) {
  const OpenLinear sum = OpenLinear::of(Linear::of(index));
  // An index that is read from a tensor may be so large that adding to it wraps around.
  const bool isLone = sum.terms.size() == 1 && sum.terms[0].coefficient == 1 && sum.constant == 0;
  Extent total = sum.constant;
  for (const auto& [atom, coefficient] : sum.terms) {
    if (!isLone && atom.hasLoad() && !isBounded(atom.bounds())) return std::nullopt;
    const bool rises = Condition::atMost(0, coefficient).alwaysHolds();
    if (!rises && !Condition::atMost(coefficient, 0).alwaysHolds()) return std::nullopt;
    const Bound each = boundOfAtom(atom, upper == rises);
    if (!each) return std::nullopt;
    total += *each * coefficient;
  }
  return total;
}

bool provesOpenBound(const Expr& index, const Extent& bound, bool upper) {
  try {
    const Bound found = boundOf(index, upper);
    return found && (upper ? Condition::atMost(*found, bound) : Condition::atMost(bound, *found)).alwaysHolds();
  } catch (const OpenExtent&) {
    return false;  // The bound overflowed.
  }
}

bool provesBound(const Expr& index, const Extent& bound, bool upper) {
  if (upper ? index.bounds().max <= bound.min() : index.bounds().min >= bound.max()) return true;
  if (!index.isOpen() && !bound.isOpen()) return false;
  if (index.freeAxes().empty()) return provesOpenBound(index, bound, upper);
  // Planning asks the same again and again. An axis belongs to one module, so here a name tells its range.
  constexpr size_t kMostRemembered = 2048;
  thread_local std::map<std::tuple<Fingerprint, std::string, bool>, bool> answers;
  if (answers.size() > kMostRemembered) answers.clear();
  const auto [answer, isNew] =
      answers.try_emplace({index.fingerprint(), bound.isOpen() ? Polynomial::keyOf(bound) : bound.str(), upper});
  if (isNew) answer->second = provesOpenBound(index, bound, upper);
  return answer->second;
}

}  // namespace

std::optional<Extent> asExtent(const Expr& e) {
  if (e.dtype() != DType::I64 || e.hasLoad() || e.hasReduce() || !e.freeAxes().empty()) return std::nullopt;
  if (e.op() == Op::Const) return e.integer();
  if (e.op() == Op::Extent) return e.size();
  // Deeper ones are left to the simplifier, which works from the operands up and visits shared ones once.
  constexpr int kMostDepth = 12;
  if (e.op() < Op::Add || e.op() > Op::Neg || e.depth() > kMostDepth) return std::nullopt;
  const Bound a = asExtent(e.arg(0));
  const Bound b = a ? asExtent(e.args().back()) : std::nullopt;
  if (!a || !b) return std::nullopt;
  const auto divides = [&] {
    const bool rounds = e.op() == Op::FloorDiv || e.op() == Op::FloorMod || Condition::atMost(0, *a).alwaysHolds();
    return rounds && Condition::atMost(1, *b).alwaysHolds();
  };
  switch (e.op()) {
    case Op::Add: return *a + *b;
    case Op::Sub: return *a - *b;
    case Op::Mul: return *a * *b;
    case Op::Neg: return -*a;
    case Op::Min: return minimum(*a, *b);
    case Op::Max: return maximum(*a, *b);
    case Op::Div:
    case Op::FloorDiv: return divides() ? Bound(floorDiv(*a, *b)) : std::nullopt;
    case Op::Mod:
    case Op::FloorMod: return divides() ? Bound(floorMod(*a, *b)) : std::nullopt;
    default: return std::nullopt;
  }
}

std::optional<Extent> upperBound(const Expr& index) { return boundOf(index, true); }

bool isAtLeast(const Expr& index, const Extent& least) { return provesBound(index, least, false); }
bool isBelow(const Expr& index, const Extent& limit) { return provesBound(index, limit - 1, true); }

OpenLinear OpenLinear::of(const Linear& sum) {
  OpenLinear result{{}, sum.constant};
  for (const auto& [atom, coefficient] : sum.terms) {
    if (atom.op() == Op::Extent) {
      result.constant += atom.size() * coefficient;
    } else if (atom.op() == Op::Mul && atom.arg(1).op() == Op::Extent) {
      result.add(atom.arg(0), atom.arg(1).size() * coefficient);
    } else {
      result.add(atom, coefficient);
    }
  }
  return result;
}

void OpenLinear::add(const Expr& atom, const Extent& coefficient) {
  const auto found = std::ranges::find_if(terms, [&](const Term& term) { return term.atom.same(atom); });
  (found == terms.end() ? terms.emplace_back(Term{atom, 0}) : *found).coefficient += coefficient;
  std::erase_if(terms, [](const Term& term) { return term.coefficient == 0; });
}

Linear OpenLinear::linear() const {
  Linear sum;
  const auto addMultiple = [&](const Expr& atom, Extent coefficient) {
    while (coefficient != 0) {
      Extent product = std::exchange(coefficient, 0);
      if (product.kind() == Extent::Kind::Sum) std::tie(coefficient, product) = product.operands();
      Extent number = 1;
      if (!product.isOpen()) std::swap(number, product);
      if (product.kind() == Extent::Kind::Product && !product.operands().first.isOpen())
        std::tie(number, product) = product.operands();
      const Expr factor = !atom.defined() ? Expr(product) : product == 1 ? atom : atom * product;
      sum.add(factor.op() == Op::Const ? Linear{{}, 1} : Linear{{{factor, 1}}}, number.value());
    }
  };
  for (const auto& [atom, coefficient] : terms) addMultiple(atom, coefficient);
  addMultiple({}, constant);
  return sum;
}

}  // namespace irc::te
