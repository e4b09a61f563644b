#include "Simplify.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "Intervals.h"
#include "OpenBounds.h"
#include "Walk.h"

namespace irc::te {
namespace {

bool isConst(const Expr& e) { return e.op() == Op::Const; }
bool equals(const Expr& e, int value) { return isConst(e) && e.real() == value; }
Expr truth(bool value) { return integer(DType::Bool, value ? 1 : 0); }

/// The divisor of `e` if it is an `op` by a positive constant; otherwise 0.
int64_t divisorOf(const Expr& e, Op op) {
  return e.op() == op && isConst(e.arg(1)) && e.arg(1).integer() > 0 ? e.arg(1).integer() : 0;
}

/// Far enough from the ends of int64 that no part of the sum wraps, so the rules of whole numbers hold.
bool isSmall(const Linear& sum) {
  constexpr int64_t kLimit = int64_t{1} << 56;
  for (const auto& term : sum.terms) {
    if (!Linear{{term}}.bounds().within(-kLimit, kLimit)) return false;
  }
  return sum.bounds().within(-kLimit, kLimit);
}

/// Whether the rules for quotients and remainders can work without overflow.
bool canDivide(const Linear& sum, int64_t divisor) { return isSmall(sum) && divisor <= INT32_MAX * int64_t{1024}; }

/// `sum` as `quotient * divisor + rest`, where the rest has the terms that `divisor` does not divide.
struct Division {
  Linear quotient;
  Linear rest;

  Division(const Linear& sum, int64_t divisor) {
    for (const auto& term : sum.terms) {
      if (term.coefficient % divisor == 0) {
        quotient.terms.push_back({term.atom, term.coefficient / divisor});
      } else {
        rest.terms.push_back(term);
      }
    }
    quotient.constant = divideDown(rest.bounds().min + sum.constant, divisor);
    rest.constant = sum.constant - quotient.constant * divisor;
  }
  bool isExact(int64_t divisor) const { return rest.bounds().within(0, divisor - 1); }
};

/// A factor of `divisor` by which `sum` divides exactly, as 8 does for (8 * x + y) / 16 where y < 8; otherwise 1.
int64_t exactFactor(const Linear& sum, int64_t divisor) {
  for (const auto& term : sum.terms) {
    const int64_t factor = std::gcd(term.coefficient, divisor);
    if (factor > 1 && factor < divisor && Division(sum, factor).isExact(factor)) return factor;
  }
  return 1;
}

const Expr* loneAtom(const Linear& sum) {
  return sum.terms.size() == 1 && sum.terms[0].coefficient == 1 && sum.constant == 0 ? &sum.terms[0].atom : nullptr;
}

Linear modulo(const Linear& sum, int64_t divisor);

Linear quotient(const Linear& sum, int64_t divisor) {
  if (!canDivide(sum, divisor)) return Linear::of(floorDiv(sum.expr(), divisor));
  Division parts(sum, divisor);
  if (parts.isExact(divisor)) return parts.quotient;
  const Expr* atom = loneAtom(parts.rest);
  const int64_t innerDivisor = atom != nullptr ? divisorOf(*atom, Op::FloorDiv) : 0;
  const int64_t innerModulus = atom != nullptr ? divisorOf(*atom, Op::FloorMod) : 0;
  if (const int64_t factor = exactFactor(parts.rest, divisor); factor > 1) {
    parts.quotient.add(quotient(Division(parts.rest, factor).quotient, divisor / factor));
  } else if (innerDivisor > 0 && innerDivisor < INT64_MAX / divisor) {
    parts.quotient.add(quotient(Linear::of(atom->arg(0)), innerDivisor * divisor));
  } else if (innerModulus > 0 && innerModulus % divisor == 0) {
    parts.quotient.add(modulo(quotient(Linear::of(atom->arg(0)), divisor), innerModulus / divisor));
  } else {
    parts.quotient.add(Linear::of(floorDiv(parts.rest.expr(), divisor)));
  }
  return parts.quotient;
}

Linear modulo(const Linear& sum, int64_t divisor) {
  if (divisor == 1) return {};
  if (!canDivide(sum, divisor)) return Linear::of(floorMod(sum.expr(), divisor));
  const Division parts(sum, divisor);
  if (parts.isExact(divisor)) return parts.rest;
  if (const int64_t factor = exactFactor(parts.rest, divisor); factor > 1) {
    Division inner(parts.rest, factor);
    inner.rest.add(modulo(inner.quotient, divisor / factor), factor);
    return inner.rest;
  }
  const Expr* atom = loneAtom(parts.rest);
  if (const int64_t inner = atom != nullptr ? divisorOf(*atom, Op::FloorMod) : 0; inner > 0 && inner % divisor == 0) {
    return modulo(Linear::of(atom->arg(0)), divisor);
  }
  return Linear::of(floorMod(parts.rest.expr(), divisor));
}

/// Joins the digits of a split index again: x / c * c + x % c is x, and x / c % d * c + x % c is x % (c * d).
bool rejoinOnce(Linear& sum) {
  for (const auto& low : sum.terms) {
    const int64_t modulus = divisorOf(low.atom, Op::FloorMod);
    if (modulus == 0) continue;
    const Linear whole = Linear::of(low.atom.arg(0));
    const Expr upper = quotient(whole, modulus).expr();
    for (const auto& high : sum.terms) {
      if (high.coefficient / modulus != low.coefficient || high.coefficient % modulus != 0) continue;
      const int64_t digits = divisorOf(high.atom, Op::FloorMod);
      const bool wraps = digits > 0 && digits < INT64_MAX / modulus && high.atom.arg(0).same(upper);
      if (!wraps && !high.atom.same(upper)) continue;
      Linear change{{low, high}};
      change.add(wraps ? modulo(whole, modulus * digits) : whole, -low.coefficient);
      sum.add(change, -1);
      return true;
    }
  }
  return false;
}

/// The same for an open extent: x / n * n + x % n is x.
bool rejoinOpenOnce(Linear& sum) {
  const auto isOpenDigit = [](const auto& term) { return term.atom.op() == Op::FloorMod && term.atom.arg(1).isOpen(); };
  const auto hasOpenDigit = [&](const Linear::Term& term) {
    return isOpenDigit(Linear::Term{term.atom.op() == Op::Mul ? term.atom.arg(0) : term.atom});
  };
  if (std::ranges::none_of(sum.terms, hasOpenDigit)) return false;
  const OpenLinear open = OpenLinear::of(sum);
  for (const OpenLinear::Term& low : open.terms) {
    const std::optional<Extent> modulus = isOpenDigit(low) ? asExtent(low.atom.arg(1)) : std::nullopt;
    if (!modulus || modulus->min() < 1) continue;
    const Expr upper = apply(Op::FloorDiv, low.atom.arg(0), low.atom.arg(1));
    for (const OpenLinear::Term& high : open.terms) {
      if (!high.atom.same(upper) || high.coefficient != low.coefficient * *modulus) continue;
      sum.add(OpenLinear{{low, high}, 0}.linear(), -1);
      sum.add(Linear::of(low.atom.arg(0) * low.coefficient));
      return true;
    }
  }
  return false;
}

Expr canonical(Linear sum) {
  while (sum.terms.size() > 1 && ((isSmall(sum) && rejoinOnce(sum)) || rejoinOpenOnce(sum))) {
  }
  return sum.expr();
}

/// The bounds of an open sum, narrowed to the side of 0 on which it is proved to lie.
Interval withProvedSign(const Linear& sum) {
  Interval range = sum.bounds();
  const Expr e = sum.expr();
  if (range.min <= 0 && isAtLeast(e, 0)) range.min = isAtLeast(e, 1) ? 1 : 0;
  if (range.max >= 0 && range.min <= 0 && isBelow(e, 1)) range.max = isBelow(e, 0) ? -1 : 0;
  return range;
}

/// Bounds of `a - b` for integers; unbounded where nothing is known.
Interval difference(const Expr& a, const Expr& b) {
  if (isFloat(a.dtype()) || (a.dtype() == DType::U64 && (a.bounds().min < 0 || b.bounds().min < 0))) return {};
  if (a.dtype() == DType::I64) {
    Linear gap = Linear::of(a);
    const Linear other = Linear::of(b);
    if (isSmall(gap) && isSmall(other)) {
      gap.add(other, -1);
      return a.isOpen() || b.isOpen() ? withProvedSign(gap) : gap.bounds();
    }
  }
  return combine(Op::Sub, a.bounds(), b.bounds());
}

Expr simplifyOrder(const Expr& e) {
  const Interval gap = difference(e.arg(0), e.arg(1));
  switch (e.op()) {
    case Op::Min: return gap.max <= 0 ? e.arg(0) : gap.min >= 0 ? e.arg(1) : e;
    case Op::Max: return gap.min >= 0 ? e.arg(0) : gap.max <= 0 ? e.arg(1) : e;
    case Op::Lt: return gap.max < 0 || gap.min >= 0 ? truth(gap.max < 0) : e;
    case Op::Le: return gap.max <= 0 || gap.min > 0 ? truth(gap.max <= 0) : e;
    default:
      if (gap.within(0, 0)) return truth(e.op() == Op::Eq);
      return gap.min > 0 || gap.max < 0 ? truth(e.op() == Op::Ne) : e;
  }
}

Expr simplifyCast(const Expr& e) {
  const Expr& from = e.arg(0);
  if (isConst(from)) {
    if (isFloat(from.dtype())) return constant(e.dtype(), from.real());
    const bool convertsExactly = !isFloat(e.dtype()) || from.bounds().within(-(1 << 24), 1 << 24);
    return convertsExactly ? integer(e.dtype(), from.integer()) : e;
  }
  // A small count comes back from float32 as it was, and keeps its bounds.
  if (from.op() == Op::Cast && from.dtype() == DType::F32 && from.arg(0).dtype() == e.dtype() &&
      e.dtype() == DType::I32 && from.arg(0).bounds().within(-(1 << 24), 1 << 24))
    return from.arg(0);
  if (from.op() != Op::Cast || !isInteger(from.dtype()) || isFloat(from.arg(0).dtype())) return e;
  const Interval before = from.arg(0).bounds();
  const bool keepsValue =
      isBounded(before) && before.within(from.bounds().min, from.bounds().max) && isBounded(from.bounds());
  // A byte widens through int32 on its way to a float, which is the form that the planner looks for.
  return keepsValue && !isFloat(e.dtype()) ? cast(e.dtype(), from.arg(0)) : e;
}

Expr simplifyLogic(const Expr& e) {
  if (e.dtype() != DType::Bool) return e;
  if (e.op() == Op::Not) return isConst(e.arg(0)) ? truth(e.arg(0).integer() == 0) : e;
  for (const size_t side : {0, 1}) {
    if (isConst(e.arg(side))) return e.arg((e.arg(side).integer() != 0) == (e.op() == Op::And) ? 1 - side : side);
  }
  return e;
}

Expr simplifyArithmetic(const Expr& e) {
  const Expr& a = e.arg(0);
  const Expr& b = e.arg(1);
  const Op op = e.op();
  if (isFloat(e.dtype()) && isConst(a) && isConst(b)) {
    // Rounding a double result of two narrower floats again gives the correctly rounded one.
    const double x = a.real();
    const double y = b.real();
    return constant(e.dtype(), op == Op::Add ? x + y : op == Op::Sub ? x - y : op == Op::Mul ? x * y : x / y);
  }
  if ((op == Op::Mul || op == Op::Div) && equals(b, 1)) return a;
  if (op == Op::Mul && equals(a, 1)) return b;
  if (op == Op::Sub && equals(b, 0) && !std::signbit(b.real())) return a;
  if (op == Op::Add && !isFloat(e.dtype())) return equals(b, 0) ? a : equals(a, 0) ? b : e;
  return e;
}

/// By a positive extent: (i * n + j) / n is i, where j < n.
Expr simplifyOpenDivision(const Expr& e, const Extent& divisor) {
  OpenLinear rest = OpenLinear::of(Linear::of(e.arg(0)));
  OpenLinear whole;
  for (const auto& [atom, coefficient] : std::vector(rest.terms)) {
    const Extent times = floorDiv(coefficient, divisor);
    if (times * divisor != coefficient) continue;
    whole.add(atom, times);
    rest.add(atom, -coefficient);
  }
  const Expr remainder = rest.linear().expr();
  const bool isExact = isAtLeast(remainder, 0) && isBelow(remainder, divisor);
  const Expr by = Linear::of(divisor).expr();
  if (e.op() == Op::Mod || e.op() == Op::FloorMod) return isExact ? remainder : floorMod(remainder, by);
  Linear result = whole.linear();
  if (!isExact) result.add(Linear::of(floorDiv(remainder, by)));
  return result.expr();
}

Expr simplifyIndexDivision(const Expr& e) {
  const bool truncates = e.op() == Op::Div || e.op() == Op::Mod;
  if (const std::optional<Extent> divisor = e.arg(1).isOpen() ? asExtent(e.arg(1)) : std::nullopt) {
    const bool mayWrap = e.hasLoad() && !isSmall(Linear::of(e.arg(0)));
    if (divisor->min() < 1 || mayWrap || (truncates && !isAtLeast(e.arg(0), 0))) return e;
    return simplifyOpenDivision(e, *divisor);
  }
  if (divisorOf(e, e.op()) == 0 || (truncates && e.arg(0).bounds().min < 0)) return e;
  const auto divide = e.op() == Op::Div || e.op() == Op::FloorDiv ? quotient : modulo;
  return canonical(divide(Linear::of(e.arg(0)), e.arg(1).integer()));
}

/// The walk has already replaced each axis of one step by 0.
Expr simplifyReduce(const Expr& e) {
  Exprs axes;
  for (const Expr& each : e.reducedAxes()) {
    if (each.op() != Op::Axis) continue;
    if (each.size() == 0) return identity(e.combiner(), e.dtype());
    axes.push_back(each);
  }
  return axes.size() == e.reducedAxes().size() ? e : reduce(e.combiner(), axes, e.arg(0));
}

Expr simplifyNode(const Expr& e) {
  if (e.op() == Op::Axis) return e.size() == 1 ? Expr(0) : e;
  if (e.op() == Op::Extent) return Linear::of(e).expr();
  if (const std::optional<Extent> value = e.isOpen() ? asExtent(e) : std::nullopt) return Linear::of(*value).expr();
  if (e.op() == Op::Reduce) return simplifyReduce(e);
  if (!isConst(e) && e.bounds().min == e.bounds().max && e.freeAxes().empty())
    return integer(e.dtype(), e.bounds().min);
  const bool isIndex = e.dtype() == DType::I64;
  switch (e.op()) {
    case Op::Add:
    case Op::Sub:
    case Op::Mul: return isIndex ? canonical(Linear::of(e)) : simplifyArithmetic(e);
    case Op::Neg: return isIndex ? canonical(Linear::of(e)) : e;
    case Op::Div: return isIndex ? simplifyIndexDivision(e) : simplifyArithmetic(e);
    case Op::Mod:
    case Op::FloorDiv:
    case Op::FloorMod: return isIndex ? simplifyIndexDivision(e) : e;
    case Op::Min:
    case Op::Max:
    case Op::Eq:
    case Op::Ne:
    case Op::Lt:
    case Op::Le: return simplifyOrder(e);
    case Op::And:
    case Op::Or:
    case Op::Not: return simplifyLogic(e);
    case Op::Cast: return simplifyCast(e);
    case Op::Select:
      if (isConst(e.arg(0))) return e.arg(e.arg(0).integer() != 0 ? 1 : 2);
      return e.arg(1).same(e.arg(2)) ? e.arg(1) : e;
    default: return e;
  }
}

bool isIndexSum(const Expr& e) {
  return e.dtype() == DType::I64 && e.op() >= Op::Add && e.op() <= Op::Mul && !e.hasLoad();
}

/// Rebuilds bottom-up, like `transform`, but puts a whole sum of indices into canonical form in one step.
class Simplifier {
 public:
  explicit Simplifier(bool isSimplified) : isSimplified_(isSimplified) {}

  ExprMap<Expr> done;

  Expr operator()(const Expr& e) {
    if (isConst(e)) return e;
    if (const auto found = done.find(e); found != done.end()) return found->second;
    Expr result = rebuild(e);
    done.emplace(e, result);
    return result;
  }

 private:
  Expr rebuild(const Expr& e) {
    if (isIndexSum(e)) {
      const Linear given = Linear::of(e);
      if (given.terms.size() != 1 || !given.terms[0].atom.same(e)) {
        Linear sum{{}, given.constant};
        for (const auto& term : given.terms) sum.add(Linear::of((*this)(term.atom)), term.coefficient);
        return canonical(std::move(sum));
      }
    }
    Exprs args;
    args.reserve(e.args().size());
    for (const Expr& arg : e.args()) args.push_back((*this)(arg));
    const Expr rebuilt = e.with(std::move(args));
    return isSimplified_ && rebuilt.same(e) ? e : simplifyNode(rebuilt);
  }

  bool isSimplified_;
};

}  // namespace

Expr simplify(const Expr& e) { return Simplifier(false)(e); }

Exprs substituteAndSimplify(const Exprs& roots, const Exprs& from, const Exprs& to) {
  Simplifier simplifier(true);
  for (size_t i = 0; i < from.size(); ++i) simplifier.done.emplace(from[i], simplify(to[i]));
  Exprs results;
  for (const Expr& root : roots) results.push_back(root.defined() ? simplifier(root) : root);
  return results;
}

}  // namespace irc::te
