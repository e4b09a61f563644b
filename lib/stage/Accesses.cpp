#include "Accesses.h"

#include <algorithm>

#include "te/AxisLists.h"
#include "te/OpenBounds.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Op;

/// Adds the parts of a conjunction, or of a negated disjunction; false if one is no ordering of indices.
bool addSlacks(const Expr& condition, bool holds, te::ExprSet& slacks) {
  if (condition.op() == Op::Not) return addSlacks(condition.arg(0), !holds, slacks);
  if (condition.op() == (holds ? Op::And : Op::Or)) {
    return addSlacks(condition.arg(0), holds, slacks) && addSlacks(condition.arg(1), holds, slacks);
  }
  const std::optional<te::Linear> slack = slackOf(condition);
  if (slack) slacks.insert(te::simplify(holds ? slack->expr() : -1 - slack->expr()));
  return slack.has_value();
}

}  // namespace

int64_t typicalCount(const te::Tensor& tensor) {
  return tensor.isOpen() ? std::max<int64_t>(tensor.extents().product().typical(), 1) : elementCount(tensor.shape());
}

int64_t byteCount(const te::Tensor& tensor) { return typicalCount(tensor) * byteSize(tensor.dtype()); }

bool hasAsManyPoints(std::span<const Expr> axes, const te::Tensor& tensor) {
  return te::sizes(axes).product() == tensor.extents().product();
}

double largestSource(const Expr& e) {
  int64_t largest = 0;
  for (const Expr& load : te::collect(e, Op::Load)) largest = std::max(largest, typicalCount(load.tensor()));
  return static_cast<double>(largest);
}

bool isInside(const Expr& load) {
  for (size_t d = 0; d < load.args().size(); ++d) {
    if (!te::isAtLeast(load.arg(d), 0) || !te::isBelow(load.arg(d), load.tensor().extents()[d])) return false;
  }
  return true;
}

te::Linear offsetOf(const Expr& load) {
  if (load.args().size() == 1) return te::Linear::of(load.arg(0));
  return te::Linear::of(te::simplify(te::flatten(load.args(), load.tensor().extents())));
}

std::optional<te::Linear> slackOf(const Expr& comparison) {
  if (comparison.op() != Op::Lt && comparison.op() != Op::Le) return std::nullopt;
  constexpr int64_t kLimit = int64_t{1} << 56;
  for (const Expr& side : comparison.args()) {
    if (side.dtype() != DType::I64 || side.hasLoad() || !side.bounds().within(-kLimit, kLimit)) return std::nullopt;
  }
  return te::Linear::of(comparison.arg(1) - comparison.arg(0) - (comparison.op() == Op::Lt ? 1 : 0));
}

std::optional<PaddedLoad> asPadded(const Expr& e) {
  PaddedLoad padded{e, {}};
  te::ExprSet conditions;
  while (padded.load.op() == Op::Select) {
    const Expr select = padded.load;
    const bool holds = select.arg(2).op() == Op::Const;
    const Expr& fill = select.arg(holds ? 2 : 1);
    if (fill.op() != Op::Const || (padded.fill.defined() && !padded.fill.same(fill))) return std::nullopt;
    if (!addSlacks(select.arg(0), holds, conditions)) return std::nullopt;
    padded = {select.arg(holds ? 1 : 2), fill};
  }
  if (padded.load.op() != Op::Load) return std::nullopt;
  if (!padded.fill.defined()) return padded;
  const Expr expected = te::simplify(te::padded(padded.load.tensor(), padded.load.args(), padded.fill));
  te::ExprSet edges;
  if (expected.op() != Op::Select || !addSlacks(expected.arg(0), true, edges)) return std::nullopt;
  const bool same = edges.size() == conditions.size() && std::all_of(edges.begin(), edges.end(), [&](const Expr& edge) {
                      return conditions.contains(edge);
                    });
  return same ? std::optional(padded) : std::nullopt;
}

}  // namespace irc::plan
