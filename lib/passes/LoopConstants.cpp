#include "LoopConstants.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "Common.h"
#include "ir/Loop.h"
#include "irc/ir/Builder.h"

namespace irc::passes {

FunctionRef moveConstantsIntoLoops(const FunctionRef& fn,
                                   const std::function<FunctionRef(const FunctionRef&)>& optimise) {
  const auto passesConstants = [&](const Node& node) {
    return node.kind == NodeKind::Loop && !isSealed(*node.callee) &&
           std::ranges::any_of(LoopParts(node).invariant, [&](Value each) { return dataOf((*fn)[each]) != nullptr; });
  };
  if (std::ranges::none_of(fn->nodes(), passesConstants)) return fn;
  return rewrite(*fn, [&](Builder& b, const Node& loop, Value old) -> std::optional<Value> {
    if (!passesConstants((*fn)[old])) return std::nullopt;
    const Function& body = *loop.callee;
    const std::span<const Value> invariant = LoopParts(loop).invariant;
    const size_t varying = body.params().size() - invariant.size();
    Builder inner(body.registry(), {}, body.attrs(), body.loc());
    Values operands(loop.operands.begin(), loop.operands.end() - std::ssize(invariant));
    Values arguments;
    for (size_t i = 0; i < body.params().size(); ++i) {
      const bool moves = i >= varying && dataOf(b[invariant[i - varying]]) != nullptr;
      arguments.push_back(inner.append(moves ? b[invariant[i - varying]] : body[body.params()[i]]));
      if (i >= varying && !moves) operands.push_back(invariant[i - varying]);
    }
    return b.loop(optimise(inner.finish(inner.inlineCall(body, arguments))), std::move(operands), loop.attrs);
  });
}

}  // namespace irc::passes
