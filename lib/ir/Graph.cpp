#include "irc/ir/Graph.h"

#include <fmt/format.h>

#include <set>
#include <unordered_set>

#include "Recheck.h"

namespace irc {
namespace {

using FunctionSet = std::unordered_set<const Function*>;

/// Adds the functions that `fn` calls, directly or not.
void addCallees(const Function& fn, FunctionSet& called) {
  for (const Node& node : fn.nodes()) {
    if (node.callee && called.insert(node.callee.get()).second) addCallees(*node.callee, called);
  }
}

/// `verified` holds the global functions before `fn`, and the local ones seen so far.
void verifyFunction(const Function& fn, FunctionSet& verified) {
  Builder builder(fn.registry());
  for (size_t i = 0; i < fn.nodes().size(); ++i) {
    const Node& node = fn.nodes()[i];
    if ((node.kind == NodeKind::Param) != (i < fn.params().size())) throw error(node.loc, "parameters must come first");
    if ((node.kind == NodeKind::Call || node.kind == NodeKind::Loop) != (node.callee != nullptr))
      throw error(node.loc, "only calls and loops have a callee");
    if (node.callee && !verified.contains(node.callee.get())) {
      if (!node.callee->name().empty()) {
        throw error(node.loc, "the callee @{} is not among the module's functions before its caller",
                    node.callee->name());
      }
      verifyFunction(*node.callee, verified);
    }
    builder.setLoc(node.loc);
    const Node& checked = builder[addChecked(builder, node)];
    if (checked.type != node.type) {
      throw error(node.loc, "a node has the type {}, but its operands give {}", node.type, checked.type);
    }
    if ((node.op || node.kind == NodeKind::Loop) && checked.attrs != node.attrs) {
      throw error(node.loc, "{}: the node does not hold every attribute in the operator's order",
                  node.op ? node.op->name : "loop");
    }
    // A field of a tuple adds no node, but positions must stay the same.
    if (builder.nodes().size() == i) builder.append(node);
  }
  verified.insert(&fn);
}

void addNames(const Extents& extents, ExtentValues& names) {
  for (const Extent& extent : extents) {
    for (const Extent& each : extent.names()) names.emplace(each.name(), each);
  }
}

void addNames(const Attr& value, ExtentValues& names) {
  if (value.is<Extent>()) addNames(value.extents(), names);
  if (!value.is<Attr::List>()) return;
  for (const Attr& item : value.list()) addNames(item, names);
}

}  // namespace

ExtentValues namedExtents(const Node& node) {
  ExtentValues names;
  if (node.type.isOpen()) {
    for (const Type& leaf : node.type.leaves()) addNames(leaf.extents(), names);
  }
  for (const Attrs::Entry& attr : node.attrs) addNames(attr.second, names);
  return names;
}

ExtentValues namedExtents(const Function& fn) {
  FunctionSet functions{&fn};
  addCallees(fn, functions);
  ExtentValues names;
  for (const Function* each : functions) {
    for (const Node& node : each->nodes()) names.merge(namedExtents(node));
  }
  return names;
}

bool Node::is(std::string_view opName) const { return op && op->builtin && op->name == opName; }

std::vector<Values> usersOf(const Function& fn) {
  std::vector<Values> users(fn.nodes().size());
  for (uint32_t id = 0; id < users.size(); ++id) {
    for (const Value operand : fn.nodes()[id].operands) users[operand.id].push_back({id});
  }
  return users;
}

FunctionRef Module::find(std::string_view name) const {
  for (const FunctionRef& fn : functions) {
    if (fn->name() == name) return fn;
  }
  return nullptr;
}

FunctionRef Module::entry(std::string_view name) const {
  if (name.starts_with('@') && !find(name)) name.remove_prefix(1);
  if (FunctionRef found = find(name.empty() ? "main" : name)) return found;
  if (functions.empty()) throw error({}, "there is no function to run");
  std::vector<std::string> names;
  if (!name.empty()) {
    for (const FunctionRef& fn : functions) names.push_back(fn->name());
    const std::optional<std::string> nearest = nearestName(name, names);
    throw error({}, "there is no function @{}", name)
        .hint(nearest ? fmt::format("did you mean @{}?", *nearest)
                      : fmt::format("there is @{}", fmt::join(names, ", @")));
  }
  FunctionSet called;
  for (const FunctionRef& fn : functions) addCallees(*fn, called);
  FunctionRef root;
  for (const FunctionRef& fn : functions) {
    if (called.contains(fn.get())) continue;
    root = fn;
    names.push_back(fn->name());
  }
  if (names.size() == 1) return root;
  throw error(root->loc(), "there is no @main, and any of @{} could be the entry", fmt::join(names, ", @"))
      .hint("choose one with --entry NAME");
}

void verify(const Module& module) {
  FunctionSet verified;
  std::set<std::string_view> names;
  for (const FunctionRef& fn : module.functions) {
    if (!fn) throw error({}, "the module holds a null function");
    if (!names.insert(fn->name()).second) throw error(fn->loc(), "two functions are named @{}", fn->name());
    verifyFunction(*fn, verified);
  }
}

}  // namespace irc
