#include "irc/support/Extent.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "Polynomial.h"

namespace irc {
namespace {

using Kind = Extent::Kind;
using Term = Polynomial::Term;

int64_t divideDown(int64_t a, int64_t b) {
  if (b == 0 || b == -1) return saturatingMultiply(a, b);
  return a / b - (a % b != 0 && (a < 0) != (b < 0) ? 1 : 0);
}

/// For a divisor that is never negative.
Extent plainQuotient(const Extent& a, const Extent& b) {
  const int64_t least = std::max<int64_t>(b.min(), 1);
  const auto [low, high] =
      std::minmax({divideDown(a.min(), least), divideDown(a.max(), least), divideDown(a.min(), b.max()),
                   divideDown(a.max(), b.max()), b.min() > 0 ? divideDown(a.min(), least) : 0});
  if (low == high) return low;
  return Polynomial::compound(Kind::Quotient, a, b, a.min() == INT64_MIN ? INT64_MIN : low,
                              a.max() == INT64_MAX ? INT64_MAX : high, divideDown(a.typical(), b.typical()));
}

/// For a divisor above 1.
Extent divideByNumber(const Extent& a, int64_t divisor) {
  std::vector<Term> terms = Polynomial::termsOf(a);
  const int64_t constant = terms.back().factors.empty() ? terms.back().coefficient : 0;
  Extent whole = Polynomial::quotient(a - constant, divisor) + divideDown(constant, divisor);
  const Extent rest = a - whole * divisor;
  if (!rest.isOpen()) return whole;

  terms = Polynomial::termsOf(rest);
  const int64_t offset = terms.back().factors.empty() ? terms.back().coefficient : 0;
  int64_t common = divisor;
  for (const Term& term : terms) common = term.factors.empty() ? common : std::gcd(common, term.coefficient);
  if (common > 1)
    return whole + floorDiv(Polynomial::quotient(rest - offset, common) + offset / common, divisor / common);
  // A chain of strided layers gives one quotient, whichever way it went.
  const Extent inner = rest - offset;
  if (const Atom* atom = Polynomial::atomOf(inner); atom && atom->kind == Kind::Quotient && !atom->b.isOpen())
    return whole + floorDiv(atom->a + atom->b * offset, atom->b * divisor);
  return whole + plainQuotient(rest, divisor);
}

void addNames(const Extent& extent, ExtentValues& names) {
  for (const Term& term : Polynomial::termsOf(extent)) {
    for (const AtomRef& atom : term.factors) {
      if (atom->kind == Kind::Named) names.emplace(atom->text, Polynomial::of(*atom));
      addNames(atom->a, names);
      addNames(atom->b, names);
    }
  }
}

std::string complaint(const std::string& user, const std::vector<std::string>& names) {
  return fmt::format("{} needs a fixed value for '{}'", user, fmt::join(names, "' and '"));
}

}  // namespace

Extent Extent::named(std::string name, int64_t min, int64_t max, int64_t typical) {
  if (min < 0 || min > max || max > kLargest) {
    throw error({}, "the extent '{}' cannot range from {} to {}", name, min, max)
        .hint(fmt::format("a range rises, and lies within 0..{}", kLargest));
  }
  if (min == max) return min;
  return Polynomial::of({Kind::Named, std::move(name), min, max, std::clamp(typical, min, max)});
}

int64_t Extent::throwOpen() const { throw OpenExtent(*this); }
int64_t Extent::min() const { return open_ ? open_->min : constant_; }
int64_t Extent::max() const { return open_ ? open_->max : constant_; }
int64_t Extent::typical() const { return open_ ? open_->typical : constant_; }
const std::string& Extent::name() const { return open_->text; }
std::string Extent::str() const { return open_ ? Polynomial::spell(*this) : std::to_string(constant_); }

Kind Extent::kind() const {
  if (!open_) return Kind::Fixed;
  if (const Atom* atom = Polynomial::atomOf(*this)) return atom->kind;
  return open_->terms.size() > 1 ? Kind::Sum : Kind::Product;
}

std::pair<Extent, Extent> Extent::operands() const {
  if (const Atom* atom = Polynomial::atomOf(*this)) return {atom->a, atom->b};
  std::vector<Term> terms = Polynomial::termsOf(*this);
  Term last = terms.at(terms.size() - 1);
  terms.pop_back();
  if (!terms.empty()) return {Polynomial::sum(std::move(terms)), Polynomial::sum({std::move(last)})};
  if (last.coefficient != 1) return {last.coefficient, Polynomial::sum({{1, std::move(last.factors)}})};
  const AtomRef factor = last.factors.back();
  last.factors.pop_back();
  return {Polynomial::sum({std::move(last)}), Polynomial::of(*factor)};
}

std::vector<Extent> Extent::names() const {
  ExtentValues found;
  addNames(*this, found);
  std::vector<Extent> list;
  for (const auto& entry : found) list.push_back(entry.second);
  return list;
}

Extent Extent::with(const ExtentValues& values) const {
  if (!open_) return *this;
  if (kind() == Kind::Named) {
    const auto found = values.find(name());
    return found == values.end() ? *this : found->second;
  }
  const auto [first, second] = operands();
  const Extent a = first.with(values);
  const Extent b = second.with(values);
  switch (kind()) {
    case Kind::Sum: return a + b;
    case Kind::Product: return a * b;
    case Kind::Quotient: return divide(a, b);
    default: return pick(kind(), a, b);
  }
}

Extent operator+(const Extent& a, const Extent& b) {
  if (!a.open_ && !b.open_) return saturatingAdd(a.constant_, b.constant_);
  if (a == 0 || b == 0) return a.open_ ? a : b;
  std::vector<Term> terms = Polynomial::termsOf(a);
  for (Term& term : Polynomial::termsOf(b)) terms.push_back(std::move(term));
  return Polynomial::sum(std::move(terms));
}

Extent operator*(const Extent& a, const Extent& b) {
  if (a == 1 || b == 1) return a == 1 ? b : a;
  if (!a.open_ && !b.open_) return saturatingMultiply(a.constant_, b.constant_);
  std::vector<Term> terms;
  for (const Term& first : Polynomial::termsOf(a)) {
    for (Term& second : Polynomial::termsOf(b)) {
      second.coefficient = saturatingMultiply(first.coefficient, second.coefficient);
      second.factors.insert(second.factors.end(), first.factors.begin(), first.factors.end());
      terms.push_back(std::move(second));
    }
  }
  return Polynomial::sum(std::move(terms));
}

Extent Extent::divide(const Extent& a, const Extent& b) {
  if (!b.open_) {
    if (!a.open_) return divideDown(a.constant_, b.constant_);
    if (b.constant_ < 0) return divide(-a, -b);
    return b.constant_ <= 1 ? a * b : divideByNumber(a, b.constant_);
  }
  if (!isNeverNegative(b)) throw OpenExtent(b);
  Extent whole = Polynomial::quotient(a, b);
  const Extent rest = a - whole * b;
  if (rest == 0) return whole;
  for (const int step : {0, -1}) {
    if (isNeverNegative(rest - b * step) && isNeverNegative(b * (step + 1) - 1 - rest)) return whole + step;
  }
  return plainQuotient(a, b);
}

Extent Extent::pick(Kind kind, const Extent& a, const Extent& b) {
  const bool isLeast = kind == Kind::Minimum;
  if (Condition::atMost(a, b).alwaysHolds()) return isLeast ? a : b;
  if (Condition::atMost(b, a).alwaysHolds()) return isLeast ? b : a;
  if (!a.open_ || (b.open_ && b.open_->text < a.open_->text)) return pick(kind, b, a);
  // Of two numbers that bound one extent, only the tighter counts.
  if (const Atom* inner = Polynomial::atomOf(a); inner && inner->kind == kind && !inner->b.open_ && !b.open_)
    return pick(kind, inner->a, b);
  const auto of = [&](int64_t x, int64_t y) { return isLeast ? std::min(x, y) : std::max(x, y); };
  return Polynomial::compound(kind, a, b, of(a.min(), b.min()), of(a.max(), b.max()), of(a.typical(), b.typical()));
}

bool operator==(const Extent& a, const Extent& b) {
  if (!a.open_ || !b.open_) return a.open_ == b.open_ && a.constant_ == b.constant_;
  return a.open_->text == b.open_->text;
}

bool operator<=(const Extent& a, const Extent& b) {
  const Condition condition = Condition::atMost(a, b);
  if (condition.alwaysHolds()) return true;
  if (condition.neverHolds()) return false;
  throw OpenExtent(b - a);
}

bool Extents::isOpen() const { return std::ranges::any_of(*this, &Extent::isOpen); }

Shape Extents::values() const {
  Shape shape(size());
  std::ranges::transform(*this, shape.begin(), &Extent::value);
  return shape;
}

Shape Extents::typical() const {
  Shape shape(size());
  std::ranges::transform(*this, shape.begin(), &Extent::typical);
  return shape;
}

Extent Extents::product() const { return std::accumulate(begin(), end(), Extent(1), std::multiplies()); }

Extents Extents::with(const ExtentValues& values) const {
  Extents result;
  for (const Extent& extent : *this) result.push_back(extent.with(values));
  return result;
}

std::string Extents::str() const { return fmt::format("({})", fmt::join(begin(), end(), ", ")); }

bool Condition::alwaysHolds() const {
  if (left_ == right_) return true;
  if (isEquality_) return atMost(left_, right_).alwaysHolds() && atMost(right_, left_).alwaysHolds();
  if (left_.max() <= right_.min()) return true;
  return left_.typical() <= right_.typical() && isNeverNegative(right_ - left_);
}

bool Condition::neverHolds() const {
  const auto exceeds = [](const Extent& a, const Extent& b) {
    return a.min() > b.max() || (a.typical() > b.typical() && isNeverNegative(a - b - 1));
  };
  return exceeds(left_, right_) || (isEquality_ && exceeds(right_, left_));
}

std::string Condition::str() const { return fmt::format("{} {} {}", left_, isEquality_ ? "==" : "<=", right_); }

OpenExtent::OpenExtent(const Extent& extent) {
  for (const Extent& each : extent.names()) names_.push_back(each.name());
  reason_.message = complaint("the model", names_);
}

void OpenExtent::blame(const std::string& user, const SourceLoc& loc) {
  if (!std::exchange(isBlamed_, true)) reason_ = {loc, complaint(user, names_)};
}

}  // namespace irc
