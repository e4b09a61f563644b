#include "Branches.h"

#include <algorithm>

#include "SetExtents.h"

namespace irc {

Branches::Branches(const std::vector<Node>& nodes, Value result) : ofNode(nodes.size()) {
  if (std::ranges::count(nodes, NodeKind::If, &Node::kind) == 0) return;

  const std::vector<Values> setters = extentSetters(nodes, result);
  std::vector<bool> isUsed(nodes.size());
  const auto use = [&](Value value, uint32_t branch) {
    if (nodes[value.id].kind == NodeKind::Param || nodes[value.id].kind == NodeKind::Constant) return;
    uint32_t& common = ofNode[value.id];
    if (!isUsed[value.id]) common = branch;
    isUsed[value.id] = true;
    while (common != branch && common != 0) {
      uint32_t& inner = common > branch ? common : branch;
      inner = sides[inner].around;
    }
  };
  use(result, 0);
  for (auto id = static_cast<uint32_t>(nodes.size()); id-- > 0;) {
    for (size_t i = 0; i < nodes[id].operands.size(); ++i) {
      const bool isSide = nodes[id].kind == NodeKind::If && i > 0;
      if (isSide) sides.push_back({{id}, i - 1, ofNode[id]});
      use(nodes[id].operands[i], isSide ? static_cast<uint32_t>(sides.size() - 1) : ofNode[id]);
    }
    if (setters.empty()) continue;
    for (const Value setter : setters[id]) use(setter, ofNode[id]);
  }
}

}  // namespace irc
