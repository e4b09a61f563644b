#include <fmt/ranges.h>

#include "Tiles.h"

namespace irc::schedule {

using te::Expr;
using te::Exprs;

Expr Tiling::columnAxis() const {
  if (vector.defined()) return vector;
  return unrolled.empty() ? Expr() : unrolled.back().axis;
}

std::string Tiling::text() const {
  std::vector<std::string> parts;
  for (const Unrolled& each : unrolled) parts.push_back(fmt::format("{} {}", each.axis.name(), each.count));
  if (taps.axis.defined()) parts.push_back(fmt::format("{} {}", taps.axis.name(), taps.count));
  for (const Expr& axis : vector.defined() ? Exprs{vector} : reducedVectors)
    parts.push_back(fmt::format("{} {}x{}", axis.name(), vectors, lanes));
  return parts.empty() ? "scalar" : fmt::format("{}", fmt::join(parts, ", "));
}

int Tiling::count(const Expr& axis) const {
  for (const Unrolled& each : unrolled) {
    if (each.axis.same(axis)) return each.count;
  }
  return vector.defined() && vector.same(axis) ? lanes * vectors : 1;
}

}  // namespace irc::schedule
