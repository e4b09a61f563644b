#pragma once

#include <optional>
#include <vector>

#include "Simplify.h"

/// Indices in terms of open extents, where `Expr::bounds` can only take each at its largest.
namespace irc::te {

/// The extent that an integer expression of extents and numbers is.
std::optional<Extent> asExtent(const Expr& e);

/// At least as large as an int64 `index` at every point of its axes; nothing if no bound is known.
std::optional<Extent> upperBound(const Expr& index);

/// Whether that holds for an int64 `index` at every point of its axes, in every call.
bool isAtLeast(const Expr& index, const Extent& least);
bool isBelow(const Expr& index, const Extent& limit);

/// A `Linear` whose coefficients may be open, as the strides of an open tensor are.
struct OpenLinear {
  struct Term {
    Expr atom;
    Extent coefficient;
  };
  std::vector<Term> terms;
  Extent constant;

  static OpenLinear of(const Linear& sum);
  void add(const Expr& atom, const Extent& coefficient);
  Linear linear() const;
};

}  // namespace irc::te
