#include "Order.h"

#include "AxisLists.h"
#include "Simplify.h"
#include "Walk.h"

namespace irc::te {
namespace {

bool isCount(const Expr& e) {
  return e.op() == Op::Reduce && e.dtype() == DType::I32 && e.combiner() == Op::Add && e.reducedAxes().size() == 1 &&
         e.arg(1).op() == Op::Axis;
}

Expr positionAlong(const Expr& position, const Order& order, const Expr& place) {
  const Expr isThere = eq(cast(DType::I64, order.rank(position)), place);
  return sum({position}, select(isThere, cast(DType::I32, position), integer(DType::I32, 0)));
}

}  // namespace

Expr sortsBelow(const Expr& a, const Expr& b) { return isFloat(a.dtype()) ? a < b || (eq(a, a) && ne(b, b)) : a < b; }

Expr Order::rank(const Expr& position) const {
  const Expr own = substitute(key, {{axis, position}});
  const auto precedes = [&](const Expr& a, const Expr& b) { return ascending ? sortsBelow(a, b) : sortsBelow(b, a); };
  return sum({axis}, cast(DType::I32, select(axis < position, !precedes(own, key), precedes(key, own))));
}

Expr Order::positionAt(const Expr& place) const { return positionAlong(te::axis("j", axis.size()), *this, place); }

std::optional<SortedPositions> asSortedPositions(const Expr& e, const Exprs& axes) {
  if (!isCount(e) || !e.arg(0).hasReduce()) return std::nullopt;
  const Expr rank = collect(e, Op::Reduce).front();
  if (!isCount(rank) || rank.arg(1).size() != e.arg(1).size()) return std::nullopt;
  Expr key = integer(DType::I32, 0);
  for (const Expr& load : collect(rank, Op::Load)) {
    if (load.dependsOn(rank.arg(1))) key = simplify(load);
  }
  if (key.dependsOn(e.arg(1))) return std::nullopt;
  const Expr given = simplify(e);
  SortedPositions found{{key, rank.arg(1), true}, {}, {}};
  for (const Expr& axis : axesUsed(given, axes)) {
    if (key.dependsOn(axis)) {
      found.rows.push_back(axis);
    } else {
      found.place = axis;
    }
  }
  if (found.rows.size() + (found.place.defined() ? 1 : 0) != given.freeAxes().size()) return std::nullopt;
  for (const bool ascending : {true, false}) {
    found.order.ascending = ascending;
    if (simplify(positionAlong(e.arg(1), found.order, found.place.defined() ? found.place : 0)).same(given))
      return found;
  }
  return std::nullopt;
}

}  // namespace irc::te
