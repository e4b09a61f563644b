#include "Branches.h"

#include <algorithm>

#include "ir/SetExtents.h"

namespace irc::passes {

std::vector<uint32_t> branchesOf(const Function& fn) {
  const std::vector<Node>& nodes = fn.nodes();
  std::vector<uint32_t> branches(nodes.size());
  if (std::ranges::none_of(nodes, [](const Node& node) { return node.kind == NodeKind::If; })) return branches;

  const std::vector<Values> setters = extentSetters(nodes, fn.result());
  // A branch has a higher number than the one around it.
  std::vector<uint32_t> around{0};
  std::vector<bool> isUsed(nodes.size());
  const auto use = [&](Value value, uint32_t branch) {
    if (fn[value].kind == NodeKind::Param || fn[value].kind == NodeKind::Constant) return;
    uint32_t& common = branches[value.id];
    if (!isUsed[value.id]) common = branch;
    isUsed[value.id] = true;
    while (common != branch && common != 0) {
      uint32_t& inner = common > branch ? common : branch;
      inner = around[inner];
    }
  };
  for (size_t id = nodes.size(); id-- > 0;) {
    for (size_t i = 0; i < nodes[id].operands.size(); ++i) {
      const bool isSide = nodes[id].kind == NodeKind::If && i > 0;
      if (isSide) around.push_back(branches[id]);
      use(nodes[id].operands[i], isSide ? static_cast<uint32_t>(around.size() - 1) : branches[id]);
    }
    if (setters.empty()) continue;
    for (const Value setter : setters[id]) use(setter, branches[id]);
  }
  return branches;
}

}  // namespace irc::passes
