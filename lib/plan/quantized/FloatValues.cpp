#include "FloatValues.h"

#include <algorithm>
#include <vector>

#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Op;

constexpr int kAnyFraction = FloatValues::kAnyFraction;

FloatValues ofConstant(double value) {
  if (std::isnan(value)) return {};
  int bits = 0;
  while (bits < kAnyFraction && std::ldexp(value, bits) != std::trunc(std::ldexp(value, bits))) ++bits;
  return {value, value, bits, false};
}

FloatValues eitherOf(const FloatValues& a, const FloatValues& b) {
  return {std::min(a.low, b.low), std::max(a.high, b.high), std::max(a.fractionBits, b.fractionBits),
          a.mayBeNan || b.mayBeNan};
}

FloatValues roundedBy(double (*round)(double), const FloatValues& x) {
  return {round(x.low), round(x.high), 0, x.mayBeNan};
}

/// Rounding to float32 keeps the order of two results, and keeps a multiple of a power of two one.
FloatValues ofArithmetic(Op op, const FloatValues& a, const FloatValues& b) {
  const int bits = op == Op::Div   ? kAnyFraction
                   : op == Op::Mul ? std::min(a.fractionBits + b.fractionBits, kAnyFraction)
                                   : std::max(a.fractionBits, b.fractionBits);
  if (op == Op::Div && b.low <= 0 && b.high >= 0) return {};
  FloatValues result{INFINITY, -INFINITY, bits, a.mayBeNan || b.mayBeNan};
  for (const double x : {a.low, a.high}) {
    for (const double y : {b.low, b.high}) {
      const auto corner = static_cast<float>(op == Op::Add   ? x + y
                                             : op == Op::Sub ? x - y
                                             : op == Op::Mul ? x * y
                                                             : x / y);
      if (std::isnan(corner)) return {.fractionBits = bits};
      result.low = std::min<double>(result.low, corner);
      result.high = std::max<double>(result.high, corner);
      result.mayBeNan |= std::isinf(x) || std::isinf(y);
    }
  }
  return result;
}

/// In `x + (round(x) - x)`, which training writes to pass a gradient through, both steps are exact. Gives `round(x)`.
Expr roundingPassedThrough(const Expr& sum) {
  for (size_t side = 0; sum.op() == Op::Add && side < 2; ++side) {
    const Expr& x = sum.arg(side);
    const Expr& change = sum.arg(1 - side);
    if (change.op() != Op::Sub || !change.arg(1).same(x)) continue;
    const Expr& rounded = change.arg(0);
    if ((rounded.op() == Op::Round || rounded.op() == Op::RoundEven) && rounded.arg(0).same(x)) return rounded;
  }
  return {};
}

class Analysis {
 public:
  explicit Analysis(const std::function<te::Interval(const Expr&)>& boundsOf) : boundsOf_(boundsOf) {}

  FloatValues of(const Expr& e) {
    if (const auto found = known_.find(e); found != known_.end()) return found->second;
    const FloatValues values = e.dtype() == DType::F32 ? find(e) : FloatValues();
    return known_[e] = values;
  }

 private:
  struct Test {
    Expr condition;
    bool holds;
  };

  FloatValues find(const Expr& e) {
    // Compiled math functions may be off by a few units in the last place.
    constexpr double kAlmostOne = 1 + 1e-6;
    if (const Expr rounded = roundingPassedThrough(e); rounded.defined()) {
      FloatValues values = of(rounded);
      values.mayBeNan |= std::isinf(values.low) || std::isinf(values.high);
      return values;
    }
    switch (e.op()) {
      case Op::Const: return ofConstant(e.real());
      case Op::Cast:
        return isFloat(e.arg(0).dtype()) || e.arg(0).dtype() == DType::U64 ? FloatValues() : ofInteger(e.arg(0));
      case Op::Floor: return roundedBy(std::floor, of(e.arg(0)));
      case Op::Ceil: return roundedBy(std::ceil, of(e.arg(0)));
      case Op::Trunc: return roundedBy(std::trunc, of(e.arg(0)));
      case Op::Round: return roundedBy(std::round, of(e.arg(0)));
      case Op::RoundEven: return roundedBy(std::nearbyint, of(e.arg(0)));
      case Op::Tanh: return {-kAlmostOne, kAlmostOne};
      case Op::Sigmoid: return {0, kAlmostOne};
      case Op::Neg: return ofArithmetic(Op::Sub, ofConstant(0), of(e.arg(0)));
      case Op::Add:
      case Op::Sub:
      case Op::Mul:
      case Op::Div: return ofArithmetic(e.op(), of(e.arg(0)), of(e.arg(1)));
      case Op::Min:
      case Op::Max: return ofClamp(e.op(), of(e.arg(0)), of(e.arg(1)));
      case Op::Select: return ofPicked(e, {});
      default: return {};
    }
  }

  FloatValues ofInteger(const Expr& e) const {
    const te::Interval range = boundsOf_(e);
    return {static_cast<float>(range.min), static_cast<float>(range.max), 0, false};
  }

  static FloatValues ofClamp(Op op, const FloatValues& a, const FloatValues& b) {
    FloatValues values = eitherOf(a, b);
    if (op == Op::Min) values.high = std::min(a.high, b.high);
    if (op == Op::Max) values.low = std::max(a.low, b.low);
    return values;
  }

  /// Selects clamp a value that their conditions compare. `tests` are those on the way to `picked`.
  FloatValues ofPicked(const Expr& picked, const std::vector<Test>& tests) {
    constexpr size_t kMostTests = 2;
    const auto ofSide = [&](bool holds) {
      std::vector<Test> more = tests;
      more.push_back({picked.arg(0), holds});
      return ofPicked(picked.arg(holds ? 1 : 2), more);
    };
    const bool branches = picked.op() == Op::Select && tests.size() < kMostTests;
    FloatValues values = branches ? eitherOf(ofSide(true), ofSide(false)) : of(picked);
    for (const Test& test : tests) narrow(values, picked, test);
    if (values.low == values.high) values.fractionBits = ofConstant(values.low).fractionBits;
    return values;
  }

  void narrow(FloatValues& values, const Expr& e, const Test& test) {
    const auto& [condition, holds] = test;
    for (size_t side = 0; (condition.op() == Op::Lt || condition.op() == Op::Le) && side < 2; ++side) {
      if (!condition.arg(side).same(e)) continue;
      const FloatValues other = of(condition.arg(1 - side));
      if (!holds && other.mayBeNan) continue;
      if (holds == (side == 0)) {
        values.high = std::min(values.high, other.high);
      } else {
        values.low = std::max(values.low, other.low);
      }
      values.mayBeNan &= !holds;
    }
  }

  const std::function<te::Interval(const Expr&)>& boundsOf_;
  te::ExprMap<FloatValues> known_;
};

}  // namespace

FloatValues valuesOf(const Expr& e, const std::function<te::Interval(const Expr&)>& boundsOf) {
  return Analysis(boundsOf).of(e);
}

}  // namespace irc::plan
