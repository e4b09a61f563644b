#pragma once

#include <vector>

#include "Simplify.h"

namespace irc::te {

/// What the selects around an expression say: sums that are at least zero.
class Facts {
 public:
  /// The cases in which `condition` is `holds`. A conjunction is one case, and a disjunction has one for each side.
  std::vector<Facts> given(const Expr& condition, bool holds) const;
  bool contradict() const;
  /// Subtracting what is known to be at least zero can only lower a sum, and adding it can only raise it.
  Interval bounds(const Linear& sum, int depth = 2) const;
  const std::vector<Linear>& sums() const { return sums_; }

 private:
  Facts with(Linear sum, int64_t atLeast) const;
  std::vector<Facts> givenBoth(const Expr& condition, bool holds) const;
  Interval bounds(const Expr& atom) const;

  std::vector<Linear> sums_;
  /// The atoms whose operands are being bounded.
  mutable Exprs entered_;
};

}  // namespace irc::te
