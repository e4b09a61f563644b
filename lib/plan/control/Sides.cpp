#include "Sides.h"

#include <algorithm>
#include <span>

#include "ir/Branches.h"
#include "irc/ir/Builder.h"

namespace irc::plan {
namespace {

/// The nodes from `first` on as a graph of their own, in which one parameter stands for all those before.
std::vector<Node> tailOf(const std::vector<Node>& nodes, uint32_t first) {
  std::vector<Node> tail{{.kind = NodeKind::Param}};
  tail.insert(tail.end(), nodes.begin() + first, nodes.end());
  for (Node& node : tail) {
    for (Value& operand : node.operands) operand.id = operand.id < first ? 0 : operand.id - first + 1;
  }
  return tail;
}

/// A launch takes about as long as a few operations on this many elements.
constexpr int64_t kMostTrivialElements = 1024;
constexpr size_t kMostTrivialNodes = 16;

bool isTrivialPrimitive(const Node& node, const std::vector<Node>& nodes) {
  if (node.kind == NodeKind::Loop) return false;
  return !node.op || (node.op->compute && !node.op->checks && !node.op->setsExtent &&
                      node.type.size() <= kMostTrivialElements && !computeOf(node, nodes).body.hasReduce());
}

}  // namespace

Sides findSides(const std::vector<Node>& nodes, uint32_t first, Value result, size_t maxDepth) {
  Sides sides;
  if (result.id < first || std::ranges::count(std::span(nodes).subspan(first), NodeKind::If, &Node::kind) == 0) {
    for (uint32_t id = first; id < nodes.size(); ++id) sides.always.push_back({id});
    return sides;
  }

  const Branches branches(tailOf(nodes, first), {result.id - first + 1});
  // By the numbers of the branches.
  std::vector<Values*> lists{&sides.always};
  std::vector<size_t> depths{0};
  for (const auto& [choice, which, around] : std::span(branches.sides).subspan(1)) {
    depths.push_back(depths[around] + 1);
    Values* list = depths.back() > maxDepth ? lists[around] : &sides.ofIf[first + choice.id - 1][which];
    lists.push_back(list);
  }
  for (uint32_t id = first; id < nodes.size(); ++id) lists[branches.ofNode[id - first + 1]]->push_back({id});
  return sides;
}

bool isTrivial(const Values& side, const std::vector<Node>& nodes, const RegistryRef& registry) {
  size_t count = 0;
  for (const Value value : side) {
    const Node& node = nodes[value.id];
    if (node.kind == NodeKind::If) return false;
    if (!node.op && !node.callee) continue;
    // A back end may take over any function but a fused one.
    if (node.callee && (!node.callee->name().empty() || !node.callee->attrs().find("Primitive"))) return false;
    const FunctionRef alone = isolate(node, nodes, registry);
    if (!namedExtents(*alone).empty()) return false;
    const FunctionRef flat = primitiveForm(*alone);
    for (const Node& each : flat->nodes()) {
      if (each.op) ++count;
      if (count > kMostTrivialNodes || !isTrivialPrimitive(each, flat->nodes())) return false;
    }
  }
  return true;
}

}  // namespace irc::plan
