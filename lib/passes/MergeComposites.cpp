#include "MergeComposites.h"

#include "Common.h"
#include "pattern/ApplyRules.h"

namespace irc {

Module mergeComposites(const Module& module, const PassContext& context) {
  const std::vector<RuleRef> rules = rulesOf(module, Rule::Kind::Composite);
  if (rules.empty()) return module;
  return passes::mapOpenFunctions(module, context, [&](const FunctionRef& fn) {
    // A fused group is one kernel already.
    return fn->attrs().find("Primitive") ? fn : applyRules(fn, rules, context.remarks);
  });
}

}  // namespace irc
