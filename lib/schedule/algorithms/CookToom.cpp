#include "CookToom.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>

#include "stage/IntrinsicCalls.h"

namespace irc::schedule {
namespace {

using plan::intrinsic;
using te::Expr;
using te::Exprs;

Expr combine(const std::vector<double>& factors, const Exprs& terms) {
  const auto unit = static_cast<size_t>(std::find(factors.begin(), factors.end(), 1.0) - factors.begin());
  Expr sum = unit < factors.size() ? terms[unit] : Expr();
  for (size_t i = 0; i < factors.size(); ++i) {
    if (i == unit || factors[i] == 0) continue;
    const Expr& term = terms[i];
    if (!sum.defined()) {
      sum = term * factors[i];
    } else if (isFloat(term.dtype()) && std::abs(factors[i]) != 1) {
      sum = intrinsic(Intrinsic::MulAdd, term.dtype(), {sum, term, te::like(term, factors[i])});
    } else {
      sum = factors[i] > 0 ? sum + term * factors[i] : sum - term * -factors[i];
    }
  }
  return sum;
}

Exprs bothWays(Exprs square, size_t side, const std::function<Exprs(const Exprs&)>& transform) {
  for (int pass = 0; pass < 2; ++pass) {
    const size_t lines = square.size() / side;
    Exprs transposed;
    for (size_t line = 0; line < lines; ++line) {
      const auto first = square.begin() + static_cast<ptrdiff_t>(line * side);
      const Exprs changed = transform({first, first + static_cast<ptrdiff_t>(side)});
      transposed.resize(changed.size() * lines);
      for (size_t i = 0; i < changed.size(); ++i) transposed[i * lines + line] = changed[i];
    }
    square = std::move(transposed);
  }
  return square;
}

te::Interval rangeOfSum(const std::vector<double>& factors, te::Interval terms) {
  te::Interval sum{0, 0};
  for (const double factor : factors) {
    sum.min += std::lround(factor) * (factor > 0 ? terms.min : terms.max);
    sum.max += std::lround(factor) * (factor > 0 ? terms.max : terms.min);
  }
  return sum;
}

/// The number that gives 1 when an odd `value` is multiplied by it modulo 2^32. Each step doubles the right bits.
uint32_t inverse(uint32_t value) {
  uint32_t result = value;
  for (int step = 0; step < 4; ++step) result *= 2 - value * result;
  return result;
}

}  // namespace

CookToom::CookToom(int outputs, bool exact) : outputs_(outputs), exact_(exact), points_{0, 1, -1} {
  if (outputs == 3) points_.push_back(2);
  // 5/8 and 3/2 are exact in binary, and lose a digit less than 1 and 2.
  if (outputs == 4) points_ = exact ? Row{0, 1, -1, 2, -2} : Row{0, 0.625, -0.625, 1.5, -1.5};
}

CookToom CookToom::ofLine(int outputs, int window) {
  CookToom line(outputs, false);
  line.window_ = window;
  line.isLine_ = true;
  // Of the sets that were tried, whose products are exact in binary, this one loses least.
  if (line.size() == kLinePoints) line.points_ = {0, 0.5625, -0.5625, 1, -1, 1.75, -1.75};
  return line;
}

double CookToom::denominator(size_t point) const {
  double product = 1;
  for (size_t other = 0; point < points_.size() && other < points_.size(); ++other) {
    if (other != point) product *= points_[point] - points_[other];
  }
  return product;
}

int64_t CookToom::commonDenominator() const {
  int64_t multiple = 1;
  for (size_t point = 0; point < points_.size(); ++point)
    multiple = std::lcm(multiple, std::lround(denominator(point)));
  return multiple;
}

int64_t CookToom::resultLimit() const {
  return int64_t{1} << (31 - 2 * std::countr_zero(static_cast<uint64_t>(commonDenominator())));
}

double CookToom::weight(int point, int tap) const {
  const auto along = [&](size_t at, int power) {
    if (at == points_.size()) return power == window_ - 1 ? 1.0 : 0.0;
    return std::pow(points_[at], power) / (exact_ ? 1 : denominator(at));
  };
  if (isLine_) return along(point, tap);
  return along(point / size(), tap / kWindow) * along(point % size(), tap % kWindow);
}

te::Interval CookToom::inputRange(int point, te::Interval data) const {
  const auto along = [&](size_t at) { return polynomialWithout(at, at); };
  return rangeOfSum(along(point / size()), rangeOfSum(along(point % size()), data));
}

te::Interval CookToom::weightRange(int point, te::Interval weights) const {
  Row factors;
  for (int tap = 0; tap < kWindow * kWindow; ++tap) factors.push_back(weight(point, tap));
  return rangeOfSum(factors, weights);
}

/// The coefficients, lowest first, of the product of (x - p) over the other points.
CookToom::Row CookToom::polynomialWithout(size_t skipped, size_t alsoSkipped) const {
  Row product{1};
  for (size_t point = 0; point < points_.size(); ++point) {
    if (point == skipped || point == alsoSkipped) continue;
    product.insert(product.begin(), 0);
    for (size_t i = 0; i + 1 < product.size(); ++i) product[i] -= points_[point] * product[i + 1];
  }
  return product;
}

Exprs CookToom::inputLine(const Exprs& data) const {
  Exprs result{combine(polynomialWithout(0, 0), data)};
  for (size_t point = 1; point + 1 < points_.size(); point += 2) {
    // The polynomial without p is (x + p) q(x), and the one without -p is (x - p) q(x).
    Row q = polynomialWithout(point, point + 1);
    const Expr shared = combine(q, data);
    q.insert(q.begin(), 0);
    const Expr shifted = combine(q, data);
    for (const size_t each : {point, point + 1}) result.push_back(combine({1, points_[each]}, {shifted, shared}));
  }
  for (size_t point = result.size(); point <= points_.size(); ++point)
    result.push_back(combine(polynomialWithout(point, point), data));
  return result;
}

Exprs CookToom::outputLine(const Exprs& products) const {
  const auto scale = [&](size_t point) {
    return exact_ ? static_cast<double>(commonDenominator()) / denominator(point) : 1;
  };
  Exprs result;
  for (int power = 0; power < outputs_; ++power) {
    Row factors{power == 0 ? scale(0) : 0, power == outputs_ - 1 ? scale(points_.size()) : 0};
    Exprs terms{products.front(), products.back()};
    for (size_t point = 1; point < points_.size(); point += 2) {
      const size_t partner = std::min(point + 1, points_.size() - 1);
      const Row shares{scale(point) / scale(partner), power % 2 == 0 ? 1.0 : -1.0};
      factors.push_back(std::pow(points_[point], power) * scale(partner));
      terms.push_back(partner == point ? products[point] : combine(shares, {products[point], products[partner]}));
    }
    result.push_back(combine(factors, terms));
  }
  return result;
}

Exprs CookToom::transformInput(const Exprs& data) const {
  if (isLine_) return inputLine(data);
  return bothWays(data, size(), [&](const Exprs& line) { return inputLine(line); });
}

Exprs CookToom::transformOutput(const Exprs& products) const {
  if (isLine_) return outputLine(products);
  Exprs results = bothWays(products, size(), [&](const Exprs& line) { return outputLine(line); });
  if (!exact_) return results;
  const auto divisor = static_cast<uint32_t>(commonDenominator() * commonDenominator());
  const int twos = std::countr_zero(divisor);
  for (Expr& result : results) result = (result * inverse(divisor >> twos)) >> twos;
  return results;
}

}  // namespace irc::schedule
