#pragma once

#include <algorithm>
#include <string>
#include <unordered_set>
#include <utility>
#include <vector>

#include "irc/inspect/Compilation.h"
#include "irc/ir/Op.h"

namespace irc::inspect {

inline PlaceKey keyOf(const SourceLoc& loc) { return {loc.source.get(), loc.offset}; }

template <typename T>
void addOnce(std::vector<T>& list, const T& item) {
  if (std::find(list.begin(), list.end(), item) == list.end()) list.push_back(item);
}

/// The operator's name for a node that computes something itself; else empty.
inline std::string operatorName(const Node& node) {
  return node.op ? node.op->name : node.kind == NodeKind::If ? "if" : node.kind == NodeKind::Loop ? "loop" : "";
}

/// What `values` holds for each operand of `node`, one after another.
template <typename T>
std::vector<T> operandsOf(const Node& node, const std::vector<std::vector<T>>& values) {
  std::vector<T> operands;
  for (const Value each : node.operands)
    operands.insert(operands.end(), values[each.id].begin(), values[each.id].end());
  return operands;
}

/// Calls `each` on the nodes of `fn` and of all that it calls, each function once, at its first call.
template <typename Each>
void forEachNode(const Function& fn, const Each& each) {
  std::unordered_set<const Function*> seen;
  for (std::vector<std::pair<const Function*, size_t>> stack{{&fn, 0}}; !stack.empty();) {
    auto& [current, next] = stack.back();
    if (next == current->nodes().size()) {
      stack.pop_back();
      continue;
    }
    const Node& node = current->nodes()[next++];
    each(node);
    if (node.callee && seen.insert(node.callee.get()).second) stack.emplace_back(node.callee.get(), 0);
  }
}

}  // namespace irc::inspect
