#include "Requirements.h"

#include <algorithm>
#include <map>
#include <set>
#include <string>
#include <unordered_set>
#include <utility>

#include "ir/Branches.h"
#include "ir/SetExtents.h"
#include "irc/ir/Builder.h"
#include "irc/ops/Term.h"

namespace irc::passes {
namespace {

/// Those of `wanted` that `fn` does not make, and whose names it has values for.
std::vector<Requirement> lostFrom(const Function& fn, std::vector<Requirement> wanted) {
  std::set<std::string> kept;
  for (const Requirement& each : standingRequirements(fn)) kept.insert(each.condition.str());
  ExtentValues known = extentsSetIn(fn);
  for (const Value param : fn.params()) known.merge(namedExtents(fn[param]));
  const auto isKnown = [&](const Extent& side) {
    return std::ranges::all_of(side.names(), [&](const Extent& name) { return known.contains(name.name()); });
  };
  std::erase_if(wanted, [&](const Requirement& each) {
    return kept.contains(each.condition.str()) || !isKnown(each.condition.left()) || !isKnown(each.condition.right());
  });
  return wanted;
}

FunctionRef requiring(const Function& fn, const std::vector<Requirement>& requirements) {
  Builder b(fn.registry(), fn.name(), fn.attrs(), fn.loc());
  for (const Node& node : fn.nodes()) b.append(node);
  Node result = fn[fn.result()];
  if (result.kind == NodeKind::Param) {
    // Inlining a function leaves its parameters behind.
    const ops::Term param(b, fn.result());
    const std::vector<ops::Term> fields = param.fields();
    result = b[result.type.isTensor() ? param.call("copy").value() : b.tuple({fields.begin(), fields.end()})];
  }
  result.requirements.insert(result.requirements.end(), requirements.begin(), requirements.end());
  return b.finish(b.append(std::move(result)));
}

}  // namespace

std::vector<Requirement> standingRequirements(const Function& fn) {
  std::vector<Requirement> found;
  std::set<std::string> conditions;
  std::unordered_set<const Function*> seen;
  for (std::vector<const Function*> pending{&fn}; !pending.empty();) {
    const Function& next = *pending.back();
    pending.pop_back();
    const std::vector<uint32_t> branches = branchesOf(next);
    for (size_t id = 0; id < branches.size(); ++id) {
      const Node& node = next.nodes()[id];
      if (branches[id] != 0) continue;
      if (node.callee && seen.insert(node.callee.get()).second) pending.push_back(node.callee.get());
      for (const Requirement& each : node.requirements) {
        if (conditions.insert(each.condition.str()).second) found.push_back(each);
      }
    }
  }
  return found;
}

Module keepRequirements(std::span<const FunctionRef> before, Module after) {
  std::map<std::string, std::vector<Requirement>> wanted;
  for (const FunctionRef& fn : before) {
    if (std::vector<Requirement> own = standingRequirements(*fn); !own.empty())
      wanted.emplace(fn->name(), std::move(own));
  }
  if (wanted.empty()) return after;
  return mapFunctions(after, [&](const FunctionRef& fn) {
    const auto found = wanted.find(fn->name());
    const bool isLocal = fn->name().empty() && std::ranges::count(after.functions, fn) == 0;
    if (found == wanted.end() || isLocal) return fn;
    const std::vector<Requirement> lost = lostFrom(*fn, found->second);
    return lost.empty() ? fn : requiring(*fn, lost);
  });
}

}  // namespace irc::passes
