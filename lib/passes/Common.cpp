#include "Common.h"

#include <algorithm>
#include <unordered_set>

#include "Expand.h"
#include "Requirements.h"
#include "Sample.h"
#include "irc/ir/Builder.h"

namespace irc::passes {
namespace {

/// Everything that `roots` call, directly or not.
std::unordered_set<const Function*> calledBy(const std::vector<FunctionRef>& roots) {
  std::unordered_set<const Function*> called;
  std::vector<FunctionRef> pending = roots;
  while (!pending.empty()) {
    const FunctionRef fn = std::move(pending.back());
    pending.pop_back();
    for (const Node& node : fn->nodes()) {
      if (node.callee && called.insert(node.callee.get()).second) pending.push_back(node.callee);
    }
  }
  return called;
}

size_t hashOf(const Attr& attr) {
  if (attr.is<bool>()) return attr.flag() ? 1 : 2;
  if (attr.is<int64_t>() || attr.is<Extent>()) return static_cast<size_t>(attr.extent().typical());
  if (attr.is<double>()) return std::hash<double>()(attr.real());
  if (attr.is<std::string>()) return std::hash<std::string>()(attr.text());
  size_t hash = 0;
  if (attr.is<Attr::List>()) {
    for (const Attr& item : attr.list()) mix(hash, hashOf(item));
  }
  return hash;
}

}  // namespace

bool isSealed(const Function& fn) {
  const Attrs& attrs = fn.attrs();
  return attrs.find("Composite") != nullptr || attrs.find("Codegen") != nullptr || attrs.find("Compiler") != nullptr;
}

Module keepReachable(Module module, const std::vector<FunctionRef>& roots) {
  std::unordered_set<const Function*> live = calledBy(roots);
  for (const FunctionRef& root : roots) live.insert(root.get());
  std::erase_if(module.functions, [&](const FunctionRef& fn) { return !live.contains(fn.get()); });
  return module;
}

Module mapOpenFunctions(const Module& module, const PassContext& context,
                        const std::function<FunctionRef(const FunctionRef&)>& change) {
  Module changed =
      mapFunctions(module, [&](const FunctionRef& fn) { return isSealed(*fn) ? fn : change(expandInlineOps(fn)); });
  if (module.functions.size() < 2) return keepRequirements(module.functions, std::move(changed));
  const std::unordered_set<const Function*> called = calledBy(module.functions);
  std::unordered_set<std::string> entries = {"main", context.entry};
  for (const FunctionRef& fn : module.functions) {
    if (!called.contains(fn.get())) entries.insert(fn->name());
  }
  const auto entriesOf = [&](std::vector<FunctionRef> functions) {
    std::erase_if(functions, [&](const FunctionRef& fn) { return !entries.contains(fn->name()); });
    return functions;
  };
  const std::vector<FunctionRef> roots = entriesOf(changed.functions);
  return keepRequirements(entriesOf(module.functions), keepReachable(std::move(changed), roots));
}

double elementsOf(const Type& type) {
  if (type.isTensor()) return static_cast<double>(sampleOf(type.count()));
  double count = 0;
  for (const Type& field : type.fields()) count += elementsOf(field);
  return count;
}

size_t hashOf(const Attrs& attrs) {
  size_t hash = 0;
  for (const Attrs::Entry& entry : attrs) mix(hash, hashOf(entry.second));
  return hash;
}

size_t hashOf(const Type& type) {
  auto hash = static_cast<size_t>(type.dtype());
  for (int axis = 0; axis < type.rank(); ++axis) mix(hash, static_cast<size_t>(type.extent(axis).typical()));
  mix(hash, type.fields().size());
  return hash;
}

}  // namespace irc::passes
