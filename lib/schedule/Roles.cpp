#include "Roles.h"

#include <algorithm>

#include "stage/Accesses.h"
#include "te/Walk.h"

namespace irc::schedule {

using te::Expr;
using te::Exprs;

Roles rolesIn(const Stage& stage, const std::vector<Reduction>& reductions, const Tiling& tiling) {
  const Expr across = tiling.columnAxis();
  if (reductions.empty() || !across.defined()) return {};
  Expr panel;
  Expr shared;
  for (const Expr& operand : reductions[0].operands) (operand.dependsOn(across) ? panel : shared) = operand;
  if (!panel.defined() || !shared.defined()) return {};
  Roles roles{panel, {}, {}};
  for (const Expr& axis : byStride(stage, stage.stores[0].target)) {
    if (!panel.dependsOn(axis)) roles.rows.push_back(axis);
    if (panel.dependsOn(axis) && !shared.dependsOn(axis)) roles.columns.push_back(axis);
  }
  const auto bytesOf = [&](const Expr& operand, const Exprs& along) {
    const double bytes = points(along) * points(axesUsed(operand, reductions[0].axes)) * byteSize(operand.dtype());
    if (contains(tiling.packed, operand)) return bytes;
    // A window reads the same elements again and again.
    return std::min(bytes, static_cast<double>(byteCount(te::collect(operand, te::Op::Load).back().tensor())));
  };
  roles.rowBytes = bytesOf(shared, roles.rows);
  roles.panelBytes = bytesOf(panel, roles.columns);
  return roles;
}

Exprs byStride(const Stage& stage, const Expr& access) {
  Exprs axes = stage.axes;
  const auto reach = [&](const Expr& axis) {
    const int64_t stride = std::abs(strideAlong(access, axis).value_or(2));
    return stride != 0 ? stride : std::abs(strideAlong(stage.stores[0].target, axis).value_or(2));
  };
  std::stable_sort(axes.begin(), axes.end(), [&](const Expr& a, const Expr& b) { return reach(a) > reach(b); });
  return axes;
}

}  // namespace irc::schedule
