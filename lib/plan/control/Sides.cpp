#include "Sides.h"

#include <algorithm>
#include <span>

#include "ir/SetExtents.h"
#include "irc/ir/Builder.h"

namespace irc::plan {
namespace {

/// The tree of sides, whose root is what always runs.
class Scopes {
 public:
  static constexpr size_t kRoot = 0;
  static constexpr size_t kUnneeded = SIZE_MAX;

  size_t addWithin(size_t parent) {
    scopes_.push_back({parent, depth(parent) + 1});
    return scopes_.size() - 1;
  }
  size_t depth(size_t scope) const { return scopes_[scope].depth; }

  /// The innermost scope that encloses both.
  size_t common(size_t a, size_t b) const {
    if (a == kUnneeded) return b;
    while (a != b) {
      size_t& deeper = depth(a) > depth(b) ? a : b;
      deeper = scopes_[deeper].parent;
    }
    return a;
  }

 private:
  struct Scope {
    size_t parent;
    size_t depth;
  };
  std::vector<Scope> scopes_{{kRoot, 0}};
};

/// `extentSetters` among the nodes from `first` on, which it counts from there.
std::vector<Values> settersFrom(const std::vector<Node>& nodes, uint32_t first, Value result) {
  std::vector<Node> part(nodes.begin() + first, nodes.end());
  for (Node& node : part) {
    std::erase_if(node.operands, [&](Value operand) { return operand.id < first; });
    for (Value& operand : node.operands) operand.id -= first;
  }
  std::vector<Values> setters = extentSetters(part, {result.id - first});
  setters.resize(part.size());
  return setters;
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

Sides findSides(const std::vector<Node>& nodes, size_t first, Value result, size_t maxDepth) {
  Sides sides;
  const std::span<const Node> part = std::span(nodes).subspan(first);
  if (result.id < first || std::ranges::count(part, NodeKind::If, &Node::kind) == 0) {
    for (auto id = static_cast<uint32_t>(first); id < nodes.size(); ++id) sides.always.push_back({id});
    return sides;
  }

  const std::vector<Values> setters = settersFrom(nodes, first, result);
  Scopes scopes;
  std::vector<size_t> scopeOf(part.size(), Scopes::kUnneeded);
  std::vector<Values*> lists{&sides.always};
  const auto need = [&](size_t position, size_t scope) { scopeOf[position] = scopes.common(scopeOf[position], scope); };
  need(result.id - first, Scopes::kRoot);
  for (size_t position = part.size(); position-- > 0;) {
    const size_t scope = scopeOf[position];
    if (scope == Scopes::kUnneeded) continue;
    const Value value{static_cast<uint32_t>(first + position)};
    lists[scope]->push_back(value);
    const Node& node = part[position];
    const bool branches = node.kind == NodeKind::If && scopes.depth(scope) < maxDepth;
    for (size_t i = 0; i < node.operands.size(); ++i) {
      const bool isSide = branches && i > 0;
      if (isSide) lists.push_back(&sides.ofIf[value.id][i - 1]);
      const size_t inner = isSide ? scopes.addWithin(scope) : scope;
      if (node.operands[i].id >= first) need(node.operands[i].id - first, inner);
    }
    for (const Value setter : setters[position]) need(setter.id, scope);
  }
  for (Values* list : lists) std::ranges::reverse(*list);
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
