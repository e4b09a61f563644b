#include "Polynomial.h"

#include <algorithm>
#include <utility>

namespace irc {
namespace {

using Term = Polynomial::Term;
using Kind = Extent::Kind;

/// Each minimum of a chain may mention the one before it twice, so that the formula doubles.
constexpr int64_t kMostWeight = 4000;

const std::string& textOf(const AtomRef& atom) { return atom->text; }

bool comesFirst(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, {}, textOf, textOf);
}

bool isSaturated(int64_t value) { return value == INT64_MAX || value == INT64_MIN; }

/// A bound that has saturated stands for no bound, so it stays.
int64_t addBounds(int64_t a, int64_t b, int64_t none) { return a == none || b == none ? none : saturatingAdd(a, b); }

std::pair<int64_t, int64_t> boundsOf(const Term& term) {
  std::pair bounds(term.coefficient, term.coefficient);
  for (const AtomRef& atom : term.factors) {
    bounds = std::minmax({saturatingMultiply(bounds.first, atom->min), saturatingMultiply(bounds.first, atom->max),
                          saturatingMultiply(bounds.second, atom->min), saturatingMultiply(bounds.second, atom->max)});
  }
  return bounds;
}

std::string spellAtom(const AtomRef& atom) {
  if (atom->kind == Kind::Named) return atom->text;
  const char* name = atom->kind == Kind::Quotient  ? "floor_divide"
                     : atom->kind == Kind::Minimum ? "minimum"
                                                   : "maximum";
  return fmt::format("{}({}, {})", name, atom->a, atom->b);
}

template <typename Spelling>
void appendText(const Term& term, Spelling spelling, std::string& text) {
  const bool isNegative = term.coefficient < 0;
  text += text.empty() ? (isNegative ? "-" : "") : (isNegative ? " - " : " + ");
  const auto magnitude = static_cast<uint64_t>(term.coefficient);
  const char* separator = "";
  if (term.factors.empty() || (term.coefficient != 1 && term.coefficient != -1)) {
    text += std::to_string(isNegative ? -magnitude : magnitude);
    separator = " * ";
  }
  for (const AtomRef& atom : term.factors) text.append(std::exchange(separator, " * ")).append(spelling(atom));
}

/// `dividend` without the factors of `divisor`, if it has them all.
std::optional<Term> divided(Term dividend, const Term& divisor) {
  if (dividend.coefficient == INT64_MIN || dividend.coefficient % divisor.coefficient != 0) return std::nullopt;
  dividend.coefficient /= divisor.coefficient;
  for (const AtomRef& atom : divisor.factors) {
    const auto found = std::ranges::find(dividend.factors, atom->text, textOf);
    if (found == dividend.factors.end()) return std::nullopt;
    dividend.factors.erase(found);
  }
  return dividend;
}

/// Takes the atoms out one by one, outermost first, each for a bound on the side that matters.
class Prover {
 public:
  bool proves(const Extent& e) {
    if (e.min() >= 0) return true;
    if (e.typical() < 0 || --steps_ < 0) return false;
    const std::vector<Term> terms = Polynomial::termsOf(e);
    AtomRef atom;
    for (const Term& term : terms) {
      for (const AtomRef& each : term.factors) {
        if (!atom || rankOf(*each) > rankOf(*atom)) atom = each;
      }
    }
    std::vector<Term> factor;
    std::vector<Term> rest;
    for (const Term& term : terms) {
      std::optional<Term> each = divided(term, {1, {atom}});
      each ? factor.push_back(std::move(*each)) : rest.push_back(term);
    }
    return provesSum(*atom, Polynomial::sum(std::move(factor)), Polynomial::sum(std::move(rest)));
  }

 private:
  static int64_t rankOf(const Atom& atom) { return atom.weight; }

  /// Of `atom * factor + rest`.
  bool provesSum(const Atom& atom, const Extent& factor, const Extent& rest) {
    const auto at = [&](const Extent& value) { return proves(value * factor + rest); };
    const bool rises = proves(factor);
    const bool falls = !rises && proves(-factor);
    if (atom.kind == Kind::Minimum || atom.kind == Kind::Maximum) {
      const bool eitherBounds = atom.kind == Kind::Minimum ? falls : rises;
      return eitherBounds ? at(atom.a) || at(atom.b) : at(atom.a) && at(atom.b);
    }
    if (atom.kind == Kind::Quotient && atom.b.min() > 0 && (rises || falls)) {
      // The quotient times its divisor is up to divisor - 1 below the dividend. A whole number above -1 is at least 0.
      const Extent slack = atom.b - 1;
      if (proves((rises ? atom.a - slack : atom.a) * factor + rest * atom.b + slack)) return true;
    }
    if (atom.kind == Kind::Quotient && falls && proves(atom.a) && at(atom.a)) return true;
    return (falls || at(atom.min)) && (rises || at(atom.max));
  }

  int steps_ = 200;
};

}  // namespace

int64_t saturatingAdd(int64_t a, int64_t b) {
  int64_t sum = 0;
  return !__builtin_add_overflow(a, b, &sum) ? sum : a < 0 ? INT64_MIN : INT64_MAX;
}

int64_t saturatingMultiply(int64_t a, int64_t b) {
  int64_t product = 0;
  const bool isHuge = __builtin_mul_overflow(a, b, &product) || (product != 0 && (isSaturated(a) || isSaturated(b)));
  return !isHuge ? product : (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
}

std::vector<Term> Polynomial::termsOf(const Extent& extent) {
  if (extent.open_) return extent.open_->terms;
  return extent.constant_ == 0 ? std::vector<Term>() : std::vector<Term>{{extent.constant_, {}}};
}

Extent Polynomial::sum(std::vector<Term> terms) {
  for (Term& term : terms) std::ranges::sort(term.factors, {}, textOf);
  std::ranges::sort(terms, comesFirst);
  Extent::Open open;
  open.terms.reserve(terms.size());
  bool overflows = false;
  for (Term& term : terms) {
    overflows |= isSaturated(term.coefficient);
    if (open.terms.empty() || comesFirst(open.terms.back(), term)) {
      open.terms.push_back(std::move(term));
    } else {
      int64_t& total = open.terms.back().coefficient;
      overflows |= __builtin_add_overflow(total, term.coefficient, &total);
    }
  }
  std::erase_if(open.terms, [](const Term& term) { return term.coefficient == 0; });
  if (open.terms.empty()) return 0;
  if (open.terms[0].factors.empty()) return open.terms[0].coefficient;

  for (const Term& term : open.terms) {
    const auto [low, high] = boundsOf(term);
    open.min = addBounds(open.min, low, INT64_MIN);
    open.max = addBounds(open.max, high, INT64_MAX);
    int64_t typical = term.coefficient;
    for (const AtomRef& atom : term.factors) {
      typical = saturatingMultiply(typical, atom->typical);
      open.weight += atom->weight;
    }
    open.typical = saturatingAdd(open.typical, typical);
    appendText(term, textOf, open.text);
  }
  Extent result;
  result.open_ = std::make_shared<const Extent::Open>(std::move(open));
  if (overflows || result.open_->weight > kMostWeight) throw OpenExtent(result);
  return result;
}

Extent Polynomial::compound(Kind kind, const Extent& a, const Extent& b, int64_t min, int64_t max, int64_t typical) {
  std::string parts = std::to_string(static_cast<int>(kind));
  int64_t weight = 1;
  for (const Extent* each : {&a, &b}) {
    parts.append(",").append(each->open_ ? keyOf(*each) : each->str());
    weight += each->open_ ? each->open_->weight : 0;
  }
  // Two digests, since equal ones are taken for equal formulas. The tilde sorts after the names.
  const std::hash<std::string> digest;
  return of({kind, fmt::format("~{:x}{:x}", digest(parts), digest("~" + parts)), min, max, typical, a, b, weight});
}

const std::string& Polynomial::keyOf(const Extent& extent) { return extent.open_->text; }

std::string Polynomial::spell(const Extent& extent) {
  std::string text;
  for (const Term& term : termsOf(extent)) appendText(term, spellAtom, text);
  return text;
}

bool Polynomial::isMonomial(const Extent& extent) {
  return extent.open_ && extent.open_->terms.size() == 1 && extent.open_->terms[0].coefficient == 1;
}

const Atom* Polynomial::atomOf(const Extent& extent) {
  if (!extent.open_ || extent.open_->terms.size() != 1) return nullptr;
  const Term& term = extent.open_->terms[0];
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

Extent Polynomial::quotient(const Extent& dividend, const Extent& divisor) {
  const Term first = termsOf(divisor).at(0);
  Extent result;
  // Each round leaves only terms that come later in the order, so this ends.
  for (Extent rest = dividend;;) {
    std::vector<Term> multiples;
    for (const Term& term : termsOf(rest)) {
      if (std::optional<Term> each = divided(term, first)) multiples.push_back(std::move(*each));
    }
    if (multiples.empty()) return result;
    const Extent part = sum(std::move(multiples));
    result += part;
    rest -= part * divisor;
  }
}

bool isNeverNegative(const Extent& extent) {
  try {
    return Prover().proves(extent);
  } catch (const OpenExtent&) {
    return false;  // A step of the proof overflowed.
  }
}

}  // namespace irc
