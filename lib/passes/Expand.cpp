#include "Expand.h"

#include <algorithm>

#include "Common.h"
#include "ir/SetExtents.h"
#include "irc/ir/Builder.h"

namespace irc {
namespace {

bool hasExpansion(const Node& node) { return node.kind == NodeKind::Op && node.op->expand; }

/// `primitiveForm` would also inline a function's own calls, so it gets one node at a time. Null where the expansion
/// needs a fixed extent.
FunctionRef expansionOf(const Node& node, const Builder& b) {
  try {
    return primitiveForm(*isolate(node, b.nodes(), b.registry()));
  } catch (const OpenExtent&) {
    return nullptr;
  }
}

FunctionRef expandSome(const FunctionRef& fn, bool (*mayExpand)(const Node&), bool (*isWanted)(const Function&)) {
  if (std::ranges::none_of(fn->nodes(), mayExpand)) return fn;
  return rewrite(*fn, [&](Builder& b, const Node& node, Value) -> std::optional<Value> {
    const FunctionRef expansion = mayExpand(node) ? expansionOf(node, b) : nullptr;
    if (!expansion || !isWanted(*expansion)) return std::nullopt;
    return b.inlineCall(*expansion, node.operands);
  });
}

}  // namespace

FunctionRef passes::expandInlineOps(FunctionRef fn) {
  const auto isInline = [](const Node& node) { return hasExpansion(node) && node.op->isInline; };
  // The builder has refused expansions that nest without end.
  while (std::ranges::any_of(fn->nodes(), isInline)) {
    fn = rewrite(*fn, [&](Builder& b, const Node& node, Value) -> std::optional<Value> {
      if (!isInline(node)) return std::nullopt;
      Value added{static_cast<uint32_t>(b.nodes().size())};
      const Value result = b.expand(node);
      // The body's own names would hide the one that the source gave the result.
      for (; added.id < b.nodes().size(); ++added.id) b.setName(added, {});
      return result;
    });
  }
  return fn;
}

FunctionRef passes::expandSetters(const FunctionRef& fn) {
  const auto maySet = [](const Node& node) {
    const auto isOpen = [](const Attrs::Entry& entry) { return entry.second.isOpen(); };
    return hasExpansion(node) &&
           (node.op->setsExtent ||
            (!node.op->builtin && (node.type.isOpen() || std::ranges::any_of(node.attrs, isOpen))));
  };
  return expandSome(fn, maySet, [](const Function& expansion) { return !extentsSetIn(expansion).empty(); });
}

Module expandOps(const Module& module, const PassContext& context) {
  return passes::mapOpenFunctions(module, context, [](const FunctionRef& fn) {
    return expandSome(fn, hasExpansion, [](const Function&) { return true; });
  });
}

}  // namespace irc
