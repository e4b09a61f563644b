#include "irc/ir/IndexCheck.h"

#include <algorithm>

#include "te/Bounds.h"

namespace irc {

void IndexRange::require(uint64_t offset) const {
  if (offset < static_cast<uint64_t>(count().value())) return;
  const auto index = static_cast<int64_t>(offset + static_cast<uint64_t>(lowest().value()));
  throw error(loc, "{}: index {} is outside an axis of extent {}", user, index, extent);
}

te::Expr IndexCheck::largestOffset() const {
  const te::Expr offset = te::cast(DType::U64, te::cast(DType::I64, index)) + -range.lowest();
  const te::Exprs axes(index.freeAxes().begin(), index.freeAxes().end());
  return axes.empty() ? offset : te::reduce(te::Op::Max, axes, offset);
}

std::vector<IndexCheck> checksOf(const Node& node, const std::vector<Node>& graph, std::span<const te::Tensor> inputs) {
  if (!node.op->checks) return {};
  std::vector<IndexCheck> checks = node.op->checks(Call(node, graph, inputs));
  std::erase_if(checks, [](const IndexCheck& check) {
    return std::ranges::any_of(check.index.freeAxes(), [](const te::Expr& axis) { return axis.size() == 0; });
  });
  for (IndexCheck& check : checks) {
    check.range.loc = node.loc;
    if (check.range.user.empty()) check.range.user = node.op->name;
    if (!node.op->builtin) check.index = te::checkReads(check.index);
  }
  return checks;
}

bool hasChecks(const Node& node) {
  if (node.callee) return std::ranges::any_of(node.callee->nodes(), hasChecks);
  return node.op && node.op->checks;
}

}  // namespace irc
