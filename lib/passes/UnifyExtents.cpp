#include "UnifyExtents.h"

#include <algorithm>
#include <utility>

#include "Requirements.h"
#include "irc/ir/Builder.h"
#include "irc/ops/Term.h"

namespace irc::passes {
namespace {

ExtentValues replacementsFor(const Function& entry) {
  ExtentValues given;
  ExtentValues kept = namedExtents(Node{.type = entry.resultType()});
  for (const Value param : entry.params())
    (entry[param].type.isTensor() ? given : kept).merge(namedExtents(entry[param]));
  const auto mayReplace = [&](const Extent& name, const Extent& other) {
    if (name.kind() != Extent::Kind::Named || !given.contains(name.name()) || kept.contains(name.name())) return false;
    // Of two names, the one with the narrower range proves more.
    if (other.kind() == Extent::Kind::Named && (other.min() < name.min() || other.max() > name.max())) return false;
    return std::ranges::all_of(other.names(),
                               [&](const Extent& each) { return each != name && given.contains(each.name()); });
  };
  ExtentValues replacements;
  if (given.empty()) return replacements;
  for (const Requirement& each : standingRequirements(entry)) {
    if (!each.condition.isEquality()) continue;
    Extent name = each.condition.right().with(replacements);
    Extent other = each.condition.left().with(replacements);
    if (!mayReplace(name, other)) std::swap(name, other);
    if (!mayReplace(name, other)) continue;
    for (auto& earlier : replacements) earlier.second = earlier.second.with({{name.name(), other}});
    replacements.emplace(name.name(), other);
  }
  return replacements;
}

/// `body` behind the parameters of `entry`.
FunctionRef withSignatureOf(const Function& entry, const Function& body) {
  Builder b(entry.registry(), entry.name(), entry.attrs(), entry.loc());
  Values arguments;
  for (const Value param : entry.params()) {
    b.setLoc(entry[param].loc);
    const ops::Term given(b, b.append(entry[param]));
    arguments.push_back(given.type() == body[param].type ? given : given.reshape(body[param].type.extents()));
  }
  return b.finish(b.inlineCall(body, arguments));
}

}  // namespace

Module unifyExtents(Module module, const FunctionRef& entry) {
  try {
    const ExtentValues replacements = replacementsFor(*entry);
    if (replacements.empty()) return module;
    Module unified = bindExtents(module, replacements);
    FunctionRef& body = unified.functions.back();
    if (body->resultType() != entry->resultType()) return module;
    body = withSignatureOf(*entry, *body);
    return keepRequirements({&entry, 1}, std::move(unified));
  } catch (const Error&) {
    return module;  // Some node cannot hold under the equality, perhaps in a side of an `if`.
  } catch (const OpenExtent&) {
    return module;
  }
}

}  // namespace irc::passes
