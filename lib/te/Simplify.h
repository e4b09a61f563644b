#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "irc/te/Expr.h"

namespace irc::te {

/// An int64 expression as `constant + sum(coefficient * atom)`. An atom is an axis or anything else that is no sum.
struct Linear {
  struct Term {
    Expr atom;
    int64_t coefficient;
  };
  std::vector<Term> terms;
  int64_t constant = 0;

  static Linear of(const Expr& index);
  /// Adds `scale * other`.
  void add(const Linear& other, int64_t scale = 1);
  Expr expr() const;
  Interval bounds() const;
  /// How far the value moves when `axis` rises by 1; nothing if that is not a constant.
  std::optional<int64_t> stride(const Expr& axis) const;
};

/// An expression of the same value, bit for bit, with indices in canonical form and decided conditions removed.
Expr simplify(const Expr& e);

/// Replaces `from` by `to` in simplified `roots`, and simplifies what that changed. Undefined roots stay so.
Exprs substituteAndSimplify(const Exprs& roots, const Exprs& from, const Exprs& to);

}  // namespace irc::te
