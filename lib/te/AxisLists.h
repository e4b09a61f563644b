#pragma once

#include <span>

#include "irc/te/Expr.h"

namespace irc::te {

Extents sizes(std::span<const Expr> axes);
/// Throws `OpenExtent` if one is open.
inline Shape extents(std::span<const Expr> axes) { return sizes(axes).values(); }
/// The product of the extents, for costs: an open one counts with its typical value, and at least as 1.
double points(std::span<const Expr> axes);
inline double points(const Expr& axis) { return points({&axis, 1}); }
bool contains(std::span<const Expr> list, const Expr& e);
Exprs joined(Exprs first, const Exprs& second);
/// Those of `axes` on which `e` depends.
Exprs axesUsed(const Expr& e, std::span<const Expr> axes);
/// How many blocks of `size` steps cover `extent`.
inline int64_t ceilDiv(int64_t extent, int64_t size) { return (extent + size - 1) / size; }
/// The steps that those blocks have together.
inline int64_t roundUp(int64_t extent, int64_t size) { return ceilDiv(extent, size) * size; }

}  // namespace irc::te
