#pragma once

#include <vector>

#include "irc/te/Expr.h"

namespace irc::schedule {

/// Cook and Toom's algorithm for a tile of results of a filter, which is a line or a square. It evaluates at 0, at
/// pairs of points ±p, which share their even and odd parts, at one more point if that leaves one over, and at
/// infinity. Squares are given and returned row by row.
class CookToom {
 public:
  /// The side of a square filter.
  static constexpr int kWindow = 3;
  /// The greatest length of a transformed line. It loses as many digits as a square of 6 by 6 does.
  static constexpr int kLinePoints = 8;

  /// `outputs`, the side of a square of results, is 2, 3 or 4. With `exact`, all factors are whole numbers.
  CookToom(int outputs, bool exact);
  /// In floats, for a filter of `window` taps. The transformed line has 6 points, or `kLinePoints`.
  static CookToom ofLine(int outputs, int window);

  // Along one axis: the results, the taps and the transformed values.
  int outputs() const { return outputs_; }
  int window() const { return window_; }
  int size() const { return outputs_ + window_ - 1; }
  /// How many cells a tile has if `side` lie along each axis.
  int cells(int side) const { return isLine_ ? side : side * side; }

  /// What one tap contributes to one point of the transformed weights.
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
  int window_ = kWindow;
  bool isLine_ = false;
  bool exact_;
  Row points_;
};

}  // namespace irc::schedule
