#pragma once

#include <optional>

#include "irc/te/Expr.h"

/// A stable sort as a tensor expression, which takes cubic time as it is written, and the way to find it again.
namespace irc::te {

/// `a < b`, with NaN above every number.
Expr sortsBelow(const Expr& a, const Expr& b);

/// The order of the values that `key` takes along `axis`. Equal ones keep their order.
struct Order {
  Expr key;
  Expr axis;
  bool ascending;

  /// The int32 count of the keys that come before the one at `position`.
  Expr rank(const Expr& position) const;
  /// The int32 position of the key whose rank is `place`.
  Expr positionAt(const Expr& place) const;
};

struct SortedPositions {
  Order order;
  /// One of the result's axes; undefined if the result has only the first place.
  Expr place;
  /// The result's other axes.
  Exprs rows;

  Extent count() const { return place.defined() ? place.size() : 1; }
};

/// If `e`, over the result's `axes`, is an `Order::positionAt` whose key is a load or a constant.
std::optional<SortedPositions> asSortedPositions(const Expr& e, const Exprs& axes);

}  // namespace irc::te
