#include "Simplify.h"

#include <algorithm>
#include <string>
#include <string_view>
#include <unordered_map>

#include "Algebra.h"
#include "Common.h"
#include "FoldScales.h"
#include "UnifyExtents.h"
#include "ir/Branches.h"
#include "irc/ir/IndexCheck.h"

namespace irc {
namespace {

using passes::mix;

/// Constants up to this size are compared by their bytes, and larger ones by their address.
constexpr size_t kMaxComparedBytes = 4096;
constexpr size_t kMaxInlinedNodes = 64;

bool isInlined(const Node& node) {
  return node.kind == NodeKind::Call && node.callee->name().empty() && node.callee->attrs().empty() &&
         node.callee->nodes().size() <= kMaxInlinedNodes;
}

FunctionRef inlineSmallCalls(const FunctionRef& fn) {
  if (std::none_of(fn->nodes().begin(), fn->nodes().end(), isInlined)) return fn;
  return rewrite(*fn, [](Builder& b, const Node& node, Value) -> std::optional<Value> {
    if (!isInlined(node)) return std::nullopt;
    return b.inlineCall(*node.callee, node.operands);
  });
}

/// The larger of 0 and -0 may depend on their order, so of the float operators only sums and products count.
bool commutes(const Node& node) {
  return node.kind == NodeKind::Op && node.op->commutative && node.operands.size() == 2 &&
         (!isFloat(node.type.dtype()) || node.is("add") || node.is("multiply"));
}

size_t hashOf(const Node& node) {
  size_t hash = passes::hashOf(node.attrs);
  mix(hash, std::hash<OpRef>()(node.op) ^ std::hash<FunctionRef>()(node.callee) ^ node.field);
  if (commutes(node)) {
    mix(hash, std::min(node.operands[0], node.operands[1]).id);
    mix(hash, std::max(node.operands[0], node.operands[1]).id);
  } else {
    for (const Value operand : node.operands) mix(hash, operand.id);
  }
  if (node.kind != NodeKind::Constant) return hash;
  mix(hash, passes::hashOf(node.type));
  const Tensor& data = node.constant;
  if (!data.defined()) {
    mix(hash, std::hash<std::string>()(node.name));
  } else if (data.bytes() <= kMaxComparedBytes) {
    mix(hash, std::hash<std::string_view>()({static_cast<const char*>(data.data()), data.bytes()}));
  } else {
    mix(hash, std::hash<void*>()(data.data()));
  }
  return hash;
}

bool isSameValue(const Node& a, const Node& b) {
  if (a.kind != b.kind || a.op != b.op || a.callee != b.callee || a.field != b.field || a.type != b.type) return false;
  if (a.kind == NodeKind::Constant) {
    if (a.constant.defined() != b.constant.defined()) return false;
    if (!a.constant.defined()) return !a.name.empty() && a.name == b.name;
    return a.constant.data() == b.constant.data() ||
           (a.constant.bytes() <= kMaxComparedBytes && a.constant.identical(b.constant));
  }
  const bool swapped = commutes(a) && a.operands[0] == b.operands[1] && a.operands[1] == b.operands[0];
  return (a.operands == b.operands || swapped) && a.attrs == b.attrs;
}

/// The distinct values that a builder holds.
class ValueTable {
 public:
  /// The first value that equals `node`; otherwise what `add` gives, which becomes that value.
  template <typename Add>
  Value intern(const Builder& b, const Node& node, Add add) {
    const size_t hash = hashOf(node);
    for (auto [at, end] = values_.equal_range(hash); at != end; ++at) {
      if (isSameValue(b[at->second], node)) return at->second;
    }
    return values_.emplace(hash, add())->second;
  }

 private:
  std::unordered_multimap<size_t, Value> values_;
};

bool mayFail(const Node& node) { return node.kind == NodeKind::Loop || !node.requirements.empty() || hasChecks(node); }

FunctionRef simplifyNodes(const Function& fn, passes::StructureCache& structures) {
  ValueTable table;
  const std::vector<uint32_t> branches = branchesOf(fn);
  return rewrite(fn, [&](Builder& b, const Node& node, Value old) -> std::optional<Value> {
    // Merged with its like in another branch, it would run where neither is taken.
    if (branches[old.id] != 0 && mayFail(node)) return std::nullopt;
    if (node.op && node.op->setsExtent) return std::nullopt;
    if (node.kind == NodeKind::Field && b[node.operands[0]].kind == NodeKind::Tuple) return std::nullopt;
    const size_t firstNew = b.nodes().size();
    std::optional<Value> value = passes::applyAlgebra(b, node, structures);
    if (value && b[*value].type != node.type) value.reset();
    if (!value) return table.intern(b, node, [&] { return b.append(node); });
    // What a rule has built may simplify again. Each step leaves a shorter chain behind it, so this ends.
    while (value->id >= firstNew) {
      const std::optional<Value> simpler = passes::applyAlgebra(b, Node(b[*value]), structures);
      if (!simpler) return table.intern(b, b[*value], [&] { return *value; });
      value = simpler;
    }
    return value;
  });
}

}  // namespace

Module simplify(const Module& module, const PassContext& context) {
  passes::StructureCache structures(module.registry);
  const std::string entryName = context.entry.empty() ? "main" : context.entry;
  Module simpler = module;
  if (const FunctionRef entry = module.find(entryName)) {
    simpler = passes::unifyExtents(passes::keepReachable(std::move(simpler), {entry}), entry);
  }
  simpler = passes::mapOpenFunctions(simpler, context, [&](const FunctionRef& fn) {
    return passes::foldScales(simplifyNodes(*inlineSmallCalls(fn), structures), context);
  });
  const FunctionRef entry = simpler.find(entryName);
  return entry ? passes::keepReachable(std::move(simpler), {entry}) : simpler;
}

}  // namespace irc
