#include "ExactArithmetic.h"

#include <bit>
#include <cmath>
#include <numeric>
#include <utility>

#include "te/Walk.h"

namespace irc::onnx {
namespace {

using te::Op;

/// Leaves 18 of float32's 24 bits to the whole part.
constexpr int64_t kLargestDenominator = 64;
constexpr double kLargestWholeFloat = 1 << 24;

/// A value of any dtype. A bool is 0 or 1.
struct Fraction {
  Extent numerator;
  int64_t denominator = 1;
  /// The float is only the one nearest to the fraction. Both lie between the same whole numbers.
  bool isRounded = false;
};
using Exact = std::optional<Fraction>;

Exact reduced(const Extent& numerator, int64_t denominator) {
  if (denominator % 2 == 0 && floorMod(numerator, 2) == 0) return reduced(floorDiv(numerator, 2), denominator / 2);
  return denominator <= kLargestDenominator ? Exact({numerator, denominator}) : std::nullopt;
}

bool isNeverNegative(const Extent& value) { return Condition::atMost(0, value).alwaysHolds(); }
Extent isPositive(const Extent& value) { return minimum(maximum(value, 0), 1); }

Extent isNonZero(const Extent& value) {
  return Condition::equal(value, 0).neverHolds() ? 1 : isPositive(maximum(value, -value));
}

/// Toward zero, by a divisor that is fixed or never negative.
Extent truncatedQuotient(const Extent& a, const Extent& b) {
  return floorDiv(maximum(a, 0), b) - floorDiv(maximum(-a, 0), b);
}

Exact constantOf(const te::Expr& e) {
  if (!isFloat(e.dtype())) return e.dtype() == DType::U64 && e.integer() < 0 ? std::nullopt : Exact({e.integer()});
  const double parts = e.real() * kLargestDenominator;
  if (!(std::abs(e.real()) <= kLargestWholeFloat) || parts != std::floor(parts)) return std::nullopt;
  return reduced(static_cast<int64_t>(parts), kLargestDenominator);
}

Exact integerDivision(Op op, const Extent& a, const Extent& b) {
  if (b == 0 || (b.isOpen() && !isNeverNegative(b))) return std::nullopt;
  const bool truncates = op == Op::Div || op == Op::Mod;
  const int sign = b.max() < 0 ? -1 : 1;
  const Extent quotient = truncates ? truncatedQuotient(a * sign, b * sign) : floorDiv(a, b);
  return Fraction{op == Op::Div || op == Op::FloorDiv ? quotient : a - quotient * b};
}

Exact realDivision(const Fraction& a, const Fraction& b) {
  if (b.numerator.isOpen() || b.numerator <= 0 || b.numerator > INT32_MAX) return std::nullopt;
  const Fraction quotient{a.numerator * b.denominator, a.denominator * b.numerator.value(), true};
  const bool isBinary = std::has_single_bit(static_cast<uint64_t>(quotient.denominator));
  const Exact exact = isBinary ? reduced(quotient.numerator, quotient.denominator) : std::nullopt;
  return exact ? exact : quotient;
}

Exact unary(const te::Expr& e, const Fraction& a) {
  const Extent& top = a.numerator;
  switch (e.op()) {
    case Op::Cast:
      if (e.dtype() == DType::Bool) return Fraction{isNonZero(top)};
      return isFloat(e.dtype()) ? a : Fraction{truncatedQuotient(top, a.denominator)};
    case Op::Floor: return Fraction{floorDiv(top, a.denominator)};
    case Op::Ceil: return Fraction{ceilDiv(top, a.denominator)};
    case Op::Trunc: return Fraction{truncatedQuotient(top, a.denominator)};
    case Op::Neg: return Fraction{-top, a.denominator, a.isRounded};
    case Op::Abs: return Fraction{maximum(top, -top), a.denominator, a.isRounded};
    case Op::Not: return e.dtype() == DType::Bool ? Exact({1 - top}) : std::nullopt;
    default: return std::nullopt;
  }
}

Exact binary(const te::Expr& e, const Fraction& first, const Fraction& second) {
  if (first.isRounded || second.isRounded) return std::nullopt;
  const int64_t common = std::lcm(first.denominator, second.denominator);
  const Extent a = first.numerator * (common / first.denominator);
  const Extent b = second.numerator * (common / second.denominator);
  const bool onFlags = e.dtype() == DType::Bool;
  switch (e.op()) {
    case Op::Add: return reduced(a + b, common);
    case Op::Sub: return reduced(a - b, common);
    case Op::Mul: return reduced(a * b, common * common);
    case Op::Min: return reduced(minimum(a, b), common);
    case Op::Max: return reduced(maximum(a, b), common);
    case Op::Div: return isFloat(e.dtype()) ? realDivision(first, second) : integerDivision(e.op(), a, b);
    case Op::Mod:
    case Op::FloorDiv:
    case Op::FloorMod: return isFloat(e.dtype()) ? std::nullopt : integerDivision(e.op(), a, b);
    case Op::Lt: return Fraction{isPositive(b - a)};
    case Op::Le: return Fraction{isPositive(b - a + 1)};
    case Op::Eq: return Fraction{1 - isNonZero(a - b)};
    case Op::Ne: return Fraction{isNonZero(a - b)};
    case Op::And: return onFlags ? Exact({minimum(a, b)}) : std::nullopt;
    case Op::Or: return onFlags ? Exact({maximum(a, b)}) : std::nullopt;
    case Op::Xor: return onFlags ? Exact({isNonZero(a - b)}) : std::nullopt;
    default: return std::nullopt;
  }
}

/// Whether `dtype` has that value, or is taken to.
bool holds(DType dtype, const Fraction& value) {
  const Extent& top = value.numerator;
  if (isFloat(dtype)) return !isHalf(dtype) && (top.isOpen() || std::abs(top.value()) <= kLargestWholeFloat);
  if (dtype == DType::I64 || (dtype == DType::I32 && top.isOpen())) return true;
  return static_cast<double>(top.min()) >= te::lowest(dtype).real() &&
         static_cast<double>(top.max()) <= te::highest(dtype).real();
}

class Calculator {
 public:
  Exact valueOf(const te::Expr& e) {
    if (const auto found = done_.find(e); found != done_.end()) return found->second;
    Exact value = calculate(e);
    return done_[e] = value && holds(e.dtype(), *value) ? std::move(value) : std::nullopt;
  }

 private:
  Exact calculate(const te::Expr& e) {
    if (e.op() == Op::Const) return constantOf(e);
    if (e.op() == Op::Extent) return Fraction{e.size()};
    if (e.op() == Op::Load || e.op() == Op::Reduce || e.args().empty()) return std::nullopt;
    const Exact first = valueOf(e.arg(0));
    if (!first) return std::nullopt;
    if (e.op() == Op::Select) return choose(first->numerator, e.arg(1), e.arg(2));
    if (e.args().size() == 1) return unary(e, *first);
    const Exact second = valueOf(e.arg(1));
    return second ? binary(e, *first, *second) : std::nullopt;
  }

  Exact choose(const Extent& flag, const te::Expr& then, const te::Expr& otherwise) {
    if (!flag.isOpen()) return valueOf(flag == 1 ? then : otherwise);
    const Exact a = valueOf(then);
    const Exact b = valueOf(otherwise);
    if (!a || !b || a->denominator != 1 || b->denominator != 1) return std::nullopt;
    return Fraction{b->numerator + flag * (a->numerator - b->numerator)};
  }

  te::ExprMap<Exact> done_;
};

}  // namespace

std::optional<Extent> formulaOf(const te::Expr& e) {
  if (isFloat(e.dtype())) return std::nullopt;
  try {
    const Exact value = Calculator().valueOf(e);
    return value ? std::optional(value->numerator) : std::nullopt;
  } catch (const OpenExtent&) {
    return std::nullopt;  // The formula overflowed, or grew too long.
  }
}

}  // namespace irc::onnx
