#include "Rewrite.h"

#include "Common.h"
#include "pattern/ApplyRules.h"

namespace irc {

Module applyRewrites(const Module& module, const PassContext& context) {
  const std::vector<RuleRef> rules = rulesOf(module, Rule::Kind::Rewrite);
  if (rules.empty()) return module;
  return passes::mapOpenFunctions(module, context,
                                  [&](const FunctionRef& fn) { return applyRules(fn, rules, context.remarks); });
}

}  // namespace irc
