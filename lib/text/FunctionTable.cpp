#include "FunctionTable.h"

#include <algorithm>
#include <iterator>
#include <unordered_set>

#include "Statics.h"
#include "support/Limits.h"

namespace irc::text {

FunctionTable::FunctionTable(const SyntaxTree& tree, RegistryRef registry, const ReadOptions& options)
    : tree_(tree), registry_(std::move(registry)), options_(options), extents_(tree, options) {
  for (const FunctionSyntax* function : tree.globals) {
    if (const auto [first, added] = globals_.emplace(function->name, function); !added) {
      throw error(tree.loc(function->range), "there are two functions called @{}", function->name)
          .note(tree.loc(first->second->range), "the first is here");
    }
  }
  if (tree.metadata != 0) metadata_.emplace(tree);
}

std::vector<FunctionRef> FunctionTable::readAll() {
  const std::vector<const FunctionSyntax*> order = calleesFirst();
  addEntries();
  for (const FunctionSyntax* function : order) {
    const std::vector<Type> ignored;
    if (entries_.contains(function)) {
      instance(*function, nullptr, {});
    } else if (fullyTyped(*function)) {
      instance(*function, &ignored, {});
    }
  }
  extents_.checkGivenNames();
  std::vector<FunctionRef> all;
  for (const FunctionSyntax* function : order) std::ranges::move(finished_[function], std::back_inserter(all));
  return all;
}

/// Comes before any body is read, since each may use the names of these parameters' extents.
void FunctionTable::addEntries() {
  std::unordered_set<std::string_view> called;
  for (const FunctionSyntax* function : tree_.globals) {
    for (const Syntax& reference : function->globals) called.insert(reference.text);
  }
  std::vector<const FunctionSyntax*> mainFirst = tree_.globals;
  std::ranges::stable_partition(mainFirst, [](const FunctionSyntax* function) { return function->name == "main"; });
  for (const FunctionSyntax* function : mainFirst) {
    if (!called.contains(function->name)) entries_.emplace(function, extents_.addParams(*function));
  }
  for (const ExtentDeclaration& each : tree_.extents) extents_.introduce(each.name, each.range);
}

const FunctionSyntax& FunctionTable::global(const Syntax& reference) const {
  if (const auto found = globals_.find(reference.text); found != globals_.end()) return *found->second;
  std::vector<std::string> names;
  for (const FunctionSyntax* function : tree_.globals) names.emplace_back(function->name);
  Error failure = error(tree_.loc(reference), "there is no function @{}", reference.text);
  const auto nearest = nearestName(reference.text, names);
  throw nearest ? std::move(failure).hint(fmt::format("did you mean @{}?", *nearest)) : failure;
}

std::vector<const FunctionSyntax*> FunctionTable::calleesFirst() const {
  std::vector<const FunctionSyntax*> order;
  std::unordered_map<const FunctionSyntax*, bool> done;
  std::vector<std::pair<const FunctionSyntax*, size_t>> path;
  for (const FunctionSyntax* root : tree_.globals) {
    if (done.emplace(root, false).second) path.emplace_back(root, 0);
    while (!path.empty()) {
      auto& [function, next] = path.back();
      if (next == function->globals.size()) {
        done[function] = true;
        order.push_back(function);
        path.pop_back();
        continue;
      }
      const Syntax& reference = function->globals[next++];
      const FunctionSyntax* callee = &global(reference);
      if (const auto [state, added] = done.emplace(callee, false); added) {
        path.emplace_back(callee, 0);
      } else if (!state->second) {
        throw error(tree_.loc(reference), "@{} calls itself{}: recursion is not supported", callee->name,
                    callee == function ? "" : fmt::format(" through @{}", function->name));
      }
    }
  }
  return order;
}

bool FunctionTable::fullyTyped(const FunctionSyntax& function) const {
  const Statics none(tree_);
  return std::all_of(function.params.begin(), function.params.end(),
                     [&](const Binding* param) { return param->type && none.decides(param->type); });
}

FunctionRef FunctionTable::instance(const FunctionSyntax& function, const std::vector<Type>* arguments,
                                    const SourceLoc& call) {
  const bool typed = arguments != nullptr && fullyTyped(function);
  const std::pair key(&function, typed || arguments == nullptr ? "" : Type::tuple(*arguments).str());
  if (const auto found = instances_.find(key); found != instances_.end()) return found->second;
  if (!open_.insert(&function).second) throw error(call, "this function calls itself: recursion is not supported");

  std::vector<Type> declared;
  for (size_t i = 0; typed && i < function.params.size(); ++i) {
    declared.push_back(Statics(tree_).evaluateType(function.params[i]->type));
  }
  FunctionRef made = read(function, typed ? &declared : arguments, call);
  open_.erase(&function);
  // Functions that each call the one before with two new types would otherwise double at every level.
  if (copies_[&function]++ > 0) copiedNodes_ += std::ssize(made->nodes());
  if (copiedNodes_ > kMaxExpansionNodes) {
    throw error(call,
                "a function is copied for each set of argument types, and the copies are past the limit of {} nodes",
                kMaxExpansionNodes);
  }
  if (!function.name.empty()) finished_[&function].push_back(made);
  return instances_[key] = made;
}

std::string FunctionTable::unusedName(const FunctionSyntax& function) {
  std::string name(function.name);
  if (name.empty() || copies_[&function] == 0) return name;
  name += fmt::format("_{}", copies_[&function] + 1);
  while (!copyNames_.insert(name).second || globals_.contains(name)) name += '_';
  return name;
}

}  // namespace irc::text
