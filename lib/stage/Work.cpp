#include "Work.h"

#include <algorithm>

#include "te/OperationCost.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Op;

double ownCost(const Expr& e) {
  const bool isIndex = !e.hasLoad() && (e.dtype() == DType::I64 || e.dtype() == DType::Bool);
  if (isIndex || (e.isOpen() && e.freeAxes().empty() && !e.hasReduce() && !e.hasLoad())) return 0;
  switch (e.op()) {
    case Op::Load: return std::any_of(e.args().begin(), e.args().end(), std::mem_fn(&Expr::hasLoad)) ? 3 : 1;
    case Op::Reduce: return points(e.reducedAxes()) * (1 + cost(e.arg(0))) - cost(e.arg(0));
    default: return te::operationCost(e.op());
  }
}

}  // namespace

double cost(std::span<const Expr> roots) {
  double total = 0;
  te::visit(roots, [&](const Expr& e) { total += ownCost(e); });
  return total;
}

double work(const Stage& stage) {
  return points(stage.axes) * (cost(stage.values()) + static_cast<double>(stage.stores.size()));
}

}  // namespace irc::plan
