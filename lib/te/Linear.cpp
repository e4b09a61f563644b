#include <algorithm>
#include <tuple>

#include "Intervals.h"
#include "OpenBounds.h"
#include "Simplify.h"
#include "support/Polynomial.h"

namespace irc::te {
namespace {

// Sums and products wrap in expressions, so they must wrap here too.
int64_t multiplyAdd(int64_t a, int64_t b, int64_t c) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b) + static_cast<uint64_t>(c));
}

void addTerm(Linear& sum, const Expr& atom, int64_t coefficient) {
  const auto found = std::find_if(sum.terms.begin(), sum.terms.end(), [&](const auto& t) { return t.atom.same(atom); });
  if (found == sum.terms.end()) {
    if (coefficient != 0) sum.terms.push_back({atom, coefficient});
    return;
  }
  found->coefficient = multiplyAdd(coefficient, 1, found->coefficient);
  if (found->coefficient == 0) sum.terms.erase(found);
}

/// For an extent, or a product with one, whose terms each get a product of names as their last factor.
std::optional<Linear> distributed(const Expr& e) {
  const auto isMonomial = [](const Expr& part) { return Polynomial::isMonomial(part.size()); };
  if (e.op() == Op::Extent && !isMonomial(e)) return OpenLinear{{}, e.size()}.linear();
  if (e.op() != Op::Mul || !e.isOpen()) return std::nullopt;
  const Op first = e.arg(0).op();
  const bool isAtom = first == Op::Axis || (first > Op::Mul && first != Op::Neg && !e.arg(0).freeAxes().empty());
  if (isAtom && e.arg(1).op() == Op::Extent && isMonomial(e.arg(1))) return std::nullopt;
  for (const size_t side : {1, 0}) {
    const std::optional<Extent> factor = asExtent(e.arg(side));
    if (!factor) continue;
    OpenLinear product = OpenLinear::of(Linear::of(e.arg(1 - side)));
    for (OpenLinear::Term& term : product.terms) term.coefficient *= *factor;
    product.constant *= *factor;
    return product.linear();
  }
  return std::nullopt;
}

/// `budget` bounds the work on shared operands, as in a long chain of `x + x`; past it a sum stays one atom.
void accumulate(Linear& sum, const Expr& e, int64_t scale, int& budget) {
  const Op op = --budget > 0 || e.op() == Op::Const ? e.op() : Op::Load;
  if (op == Op::Const) {
    sum.constant = multiplyAdd(e.integer(), scale, sum.constant);
  } else if (op == Op::Add || op == Op::Sub) {
    accumulate(sum, e.arg(0), scale, budget);
    accumulate(sum, e.arg(1), multiplyAdd(scale, op == Op::Add ? 1 : -1, 0), budget);
  } else if (op == Op::Neg) {
    accumulate(sum, e.arg(0), multiplyAdd(scale, -1, 0), budget);
  } else if (op == Op::Mul && (e.arg(0).op() == Op::Const || e.arg(1).op() == Op::Const)) {
    const size_t factor = e.arg(1).op() == Op::Const ? 1 : 0;
    accumulate(sum, e.arg(1 - factor), multiplyAdd(scale, e.arg(factor).integer(), 0), budget);
  } else if (const std::optional<Linear> parts = op == e.op() ? distributed(e) : std::nullopt) {
    sum.add(*parts, scale);
  } else {
    addTerm(sum, e, scale);
  }
}

/// Terms of older axes come first, so that the sums for outer loops are shared prefixes.
auto orderOf(const Linear::Term& term) {
  const auto axes = term.atom.freeAxes();
  // An extent's fingerprint is the same in every layer, where an axis's is not. So equal layers get equal code.
  const bool isScaled = term.atom.op() == Op::Mul && term.atom.arg(1).op() == Op::Extent;
  return std::tuple(axes.empty() ? 0 : axes.back().id(), -static_cast<double>(term.coefficient), term.atom.depth(),
                    isScaled ? term.atom.arg(1).fingerprint() : Fingerprint(), term.atom.fingerprint());
}

}  // namespace

Linear Linear::of(const Expr& index) {
  Linear sum;
  int budget = 1000;
  accumulate(sum, index, 1, budget);
  return sum;
}

void Linear::add(const Linear& other, int64_t scale) {
  for (const Term& term : other.terms) addTerm(*this, term.atom, multiplyAdd(term.coefficient, scale, 0));
  constant = multiplyAdd(other.constant, scale, constant);
}

Expr Linear::expr() const {
  std::vector<Term> sorted = terms;
  std::sort(sorted.begin(), sorted.end(), [](const Term& a, const Term& b) { return orderOf(a) < orderOf(b); });
  Expr sum;
  for (const Term& term : sorted) {
    const bool subtract = sum.defined() && term.coefficient < 0;
    const int64_t factor = multiplyAdd(term.coefficient, subtract ? -1 : 1, 0);
    const Expr scaled = factor == 1 ? term.atom : term.atom * factor;
    sum = !sum.defined() ? scaled : subtract ? sum - scaled : sum + scaled;
  }
  if (!sum.defined()) return constant;
  if (constant == 0) return sum;
  return constant < 0 ? sum - multiplyAdd(constant, -1, 0) : sum + constant;
}

Interval Linear::bounds() const {
  Interval sum{constant, constant};
  for (const Term& term : terms) {
    sum = combine(Op::Add, sum, combine(Op::Mul, term.atom.bounds(), {term.coefficient, term.coefficient}));
  }
  return sum;
}

std::optional<int64_t> Linear::stride(const Expr& axis) const {
  int64_t step = 0;
  for (const Term& term : terms) {
    if (!term.atom.dependsOn(axis)) continue;
    if (term.atom.op() != Op::Axis) return std::nullopt;
    step = term.coefficient;
  }
  return step;
}

}  // namespace irc::te
