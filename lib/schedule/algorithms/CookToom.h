#pragma once

#include <vector>

#include "irc/te/Expr.h"

namespace irc::schedule {

/// Cook and Toom's algorithm for a square of results of a 3x3 filter. It evaluates at 0, at pairs of points ±p, which
/// share their even and odd parts, at one more point if `outputs` is odd, and at infinity. Squares are given and
/// returned row by row.
class CookToom {
 public:
  static constexpr int kWindow = 3;

  /// `outputs`, the side of a square of results, is 2, 3 or 4. With `exact`, all factors are whole numbers.
  CookToom(int outputs, bool exact);

  int outputs() const { return outputs_; }
  /// The side of a transformed square.
  int size() const { return outputs_ + kWindow - 1; }

  /// What one of the nine taps contributes to one point of the transformed weights.
  double weight(int point, int tap) const;
  /// Of an exact transform at one point, if the elements that go into it lie in the given range.
  te::Interval inputRange(int point, te::Interval data) const;
  te::Interval weightRange(int point, te::Interval weights) const;
  te::Exprs transformInput(const te::Exprs& data) const;
  te::Exprs transformOutput(const te::Exprs& products) const;
  /// Exact results are right in wrapping int32 arithmetic as long as they are smaller than this.
  int64_t resultLimit() const;

 private:
  using Row = std::vector<double>;

  te::Exprs inputLine(const te::Exprs& data) const;
  te::Exprs outputLine(const te::Exprs& products) const;
  Row polynomialWithout(size_t skipped, size_t alsoSkipped) const;
  /// By which interpolation divides the product at a point.
  double denominator(size_t point) const;
  /// The exact form multiplies by this in place of each division, and divides once at the end.
  int64_t commonDenominator() const;

  int outputs_;
  bool exact_;
  Row points_;
};

}  // namespace irc::schedule
