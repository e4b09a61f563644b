#include "AxisLists.h"

#include <algorithm>
#include <iterator>

namespace irc::te {

Extents sizes(std::span<const Expr> axes) {
  Extents shape;
  for (const Expr& axis : axes) shape.push_back(axis.size());
  return shape;
}

double points(std::span<const Expr> axes) {
  double product = 1;
  for (const Expr& axis : axes)
    product *= static_cast<double>(std::max<int64_t>(axis.size().typical(), axis.isOpen() ? 1 : 0));
  return product;
}

bool contains(std::span<const Expr> list, const Expr& e) {
  return std::any_of(list.begin(), list.end(), [&](const Expr& each) { return each.same(e); });
}

Exprs joined(Exprs first, const Exprs& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Exprs axesUsed(const Expr& e, std::span<const Expr> axes) {
  Exprs used;
  std::copy_if(axes.begin(), axes.end(), std::back_inserter(used), [&](const Expr& axis) { return e.dependsOn(axis); });
  return used;
}

}  // namespace irc::te
