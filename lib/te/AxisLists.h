#pragma once

#include <span>

#include "irc/te/Expr.h"

namespace irc::te {

Shape extents(std::span<const Expr> axes);
/// The product of the extents.
double points(std::span<const Expr> axes);
bool contains(std::span<const Expr> list, const Expr& e);
Exprs joined(Exprs first, const Exprs& second);
/// Those of `axes` on which `e` depends.
Exprs axesUsed(const Expr& e, std::span<const Expr> axes);
/// How many blocks of `size` steps cover `extent`.
inline int64_t ceilDiv(int64_t extent, int64_t size) { return (extent + size - 1) / size; }

}  // namespace irc::te
