#include "Expand.h"

#include <algorithm>

#include "Common.h"
#include "irc/ir/Builder.h"

namespace irc {
namespace {

bool hasExpansion(const Node& node) { return node.kind == NodeKind::Op && node.op->expand; }

FunctionRef expandFunction(const FunctionRef& fn) {
  if (std::none_of(fn->nodes().begin(), fn->nodes().end(), hasExpansion)) return fn;
  return rewrite(*fn, [](Builder& b, const Node& node, Value) -> std::optional<Value> {
    if (!hasExpansion(node)) return std::nullopt;
    // `primitiveForm` would also inline the function's own calls, so it gets one node at a time.
    return b.inlineCall(*primitiveForm(*isolate(node, b.nodes(), b.registry())), node.operands);
  });
}

}  // namespace

Module expandOps(const Module& module, const PassContext& context) {
  return passes::mapOpenFunctions(module, context, expandFunction);
}

}  // namespace irc
