#include <algorithm>
#include <unordered_map>
#include <utility>

#include "Recheck.h"
#include "irc/ir/Builder.h"
#include "support/Limits.h"
#include "te/Surrogate.h"

namespace irc {
namespace {

Builder builderLike(const Function& fn) { return Builder(fn.registry(), fn.name(), fn.attrs(), fn.loc()); }

/// Adds `node` unchanged, except that a field of a tuple that has come into sight is that tuple's operand.
Value keep(Builder& builder, Node&& node) {
  if (node.kind == NodeKind::Field && builder[node.operands[0]].kind == NodeKind::Tuple) {
    return builder.field(node.operands[0], node.field);
  }
  return builder.append(std::move(node));
}

bool isPrimitive(const Node& node) {
  if (node.kind == NodeKind::Loop) return std::ranges::all_of(node.callee->nodes(), isPrimitive);
  if (te::KeepSurrogates::isActive() && node.is("surrogate")) return true;
  return !node.callee && !(node.op && node.op->expand);
}

/// Adds a call, a loop or an expanding operator in primitive form. The levels in between are left for `finish` to drop.
Value addPrimitives(Builder& builder, const Node& node, int depth) {
  if (depth > kMaxExpansionDepth) {
    throw error(node.loc, "expansions nest deeper than the limit of {}", kMaxExpansionDepth);
  }
  if (node.kind == NodeKind::Loop) {
    Node loop = node;
    loop.callee = primitiveForm(*node.callee);
    return builder.append(std::move(loop));
  }
  const auto first = static_cast<uint32_t>(builder.nodes().size());
  const Value result = node.callee ? builder.inlineCall(*node.callee, node.operands) : builder.expand(node);
  const auto last = static_cast<uint32_t>(builder.nodes().size());
  Values renamed;
  const auto current = [&](Value value) { return value.id < first ? value : renamed[value.id - first]; };
  for (Value value{first}; value.id < last; ++value.id) {
    const Values& operands = builder[value].operands;
    if (isPrimitive(builder[value]) &&
        std::all_of(operands.begin(), operands.end(), [&](Value operand) { return current(operand) == operand; })) {
      renamed.push_back(value);
      continue;
    }
    Node inner = builder[value];
    for (Value& operand : inner.operands) operand = current(operand);
    renamed.push_back(isPrimitive(inner) ? keep(builder, std::move(inner))
                                         : addPrimitives(builder, inner, node.callee ? depth : depth + 1));
  }
  return current(result);
}

class FunctionMapper {
 public:
  explicit FunctionMapper(const std::function<FunctionRef(const FunctionRef&)>& change) : change_(change) {}

  /// Recurses on the depth of calls, which `Builder::finish` limits.
  FunctionRef map(const FunctionRef& fn) {
    if (const auto found = done_.find(fn.get()); found != done_.end()) return found->second;
    bool calleeChanged = false;
    for (const Node& node : fn->nodes()) {
      if (node.callee && map(node.callee) != node.callee) calleeChanged = true;
    }
    const auto repoint = [this](Builder& builder, const Node& node, Value) -> std::optional<Value> {
      if (!node.callee) return std::nullopt;
      Node repointed = node;
      repointed.callee = done_.at(node.callee.get());
      return addChecked(builder, repointed);
    };
    FunctionRef changed = change_(calleeChanged ? rewrite(*fn, repoint) : fn);
    done_.emplace(fn.get(), changed);
    return changed;
  }

 private:
  const std::function<FunctionRef(const FunctionRef&)>& change_;
  std::unordered_map<const Function*, FunctionRef> done_;
};

class ExtentBinder {
 public:
  explicit ExtentBinder(const ExtentValues& values) : values_(values) {}

  FunctionRef bind(const FunctionRef& fn) {
    if (const auto found = done_.find(fn.get()); found != done_.end()) return found->second;
    Builder builder = builderLike(*fn);
    Values renamed;
    for (Node node : fn->nodes()) {
      for (Value& operand : node.operands) operand = renamed[operand.id];
      node.type = node.type.with(values_);
      for (const auto& [name, value] : Attrs(node.attrs)) node.attrs.set(name, value.with(values_));
      if (node.callee) node.callee = bind(node.callee);
      builder.setLoc(node.loc);
      const size_t first = builder.nodes().size();
      renamed.push_back(addChecked(builder, node));
      if (renamed.back().id >= first) builder.setName(renamed.back(), node.name);
    }
    return done_[fn.get()] = builder.finish(renamed[fn->result().id]);
  }

 private:
  const ExtentValues& values_;
  std::unordered_map<const Function*, FunctionRef> done_;
};

}  // namespace

Module bindExtents(const Module& module, const ExtentValues& values) {
  ExtentBinder binder(values);
  Module result = module;
  for (FunctionRef& fn : result.functions) fn = binder.bind(fn);
  return result;
}

FunctionRef bindExtents(const FunctionRef& fn, const ExtentValues& values) { return ExtentBinder(values).bind(fn); }

Value addChecked(Builder& builder, const Node& node) {
  switch (node.kind) {
    case NodeKind::Param: return builder.param(node.name, node.type);
    case NodeKind::Constant:
      return node.constant.defined() ? builder.constant(node.constant) : builder.missingConstant(node.name, node.type);
    case NodeKind::Op: return builder.call(std::span(&node.op, node.op ? 1 : 0), node.operands, node.attrs);
    case NodeKind::Call: return builder.call(node.callee, node.operands);
    case NodeKind::Loop: return builder.loop(node.callee, node.operands, node.attrs);
    case NodeKind::Tuple: return builder.tuple(node.operands);
    case NodeKind::Field: return builder.field(node.operands.at(0), node.field);
    default: return builder.ifElse(node.operands.at(0), node.operands.at(1), node.operands.at(2));
  }
}

FunctionRef rewrite(const Function& fn, const NodeVisitor& visit) {
  Builder builder = builderLike(fn);
  builder.reserve(fn.nodes().size());
  Values renamed;
  renamed.reserve(fn.nodes().size());
  // The users of a value whose type has changed cannot be copied: they are checked again.
  std::vector<char> retyped(fn.nodes().size());
  for (const Node& original : fn.nodes()) {
    const Value old{static_cast<uint32_t>(renamed.size())};
    Node node = original;
    bool stale = false;
    for (Value& operand : node.operands) {
      stale = stale || retyped[operand.id];
      operand = renamed[operand.id];
    }
    builder.setLoc(node.loc);
    const size_t first = builder.nodes().size();
    std::optional<Value> replacement = node.kind == NodeKind::Param ? std::nullopt : visit(builder, node, old);
    if (!replacement && stale) replacement = addChecked(builder, node);
    if (!replacement) {
      renamed.push_back(keep(builder, std::move(node)));
      continue;
    }
    renamed.push_back(*replacement);
    if (replacement->id >= builder.nodes().size()) continue;  // A pass may stand in for a value that nothing will use.
    retyped[old.id] = static_cast<char>(builder[*replacement].type != node.type);
    if (replacement->id >= first && builder[*replacement].name.empty()) builder.setName(*replacement, node.name);
  }
  return builder.finish(renamed[fn.result().id]);
}

Module mapFunctions(const Module& module, const std::function<FunctionRef(const FunctionRef&)>& change) {
  FunctionMapper mapper(change);
  Module result = module;
  for (FunctionRef& fn : result.functions) fn = mapper.map(fn);
  return result;
}

FunctionRef bindParams(const Function& fn, const NamedTensors& values) {
  Builder builder = builderLike(fn);
  Values arguments;
  for (const Value value : fn.params()) {
    const Node& param = fn[value];
    const auto found = values.find(param.name);
    if (found == values.end()) {
      arguments.push_back(builder.append(param));
      continue;
    }
    if (Type::of(found->second) != param.type) {
      throw error(param.loc, "the parameter %{} is {}, but the value given for it is {}", param.name, param.type,
                  Type::of(found->second));
    }
    builder.setLoc(param.loc);
    arguments.push_back(builder.constant(found->second));
    builder.setName(arguments.back(), param.name);
  }
  const FunctionRef bound = builder.finish(builder.inlineCall(fn, arguments));
  // An operator may refuse a constant operand's value, such as a scale that is not positive.
  return rewrite(*bound, [](Builder& b, const Node& node, Value) -> std::optional<Value> {
    const auto mayBeBound = [&](Value v) { return b[v].kind == NodeKind::Constant || b[v].kind == NodeKind::Tuple; };
    if (!node.op || std::none_of(node.operands.begin(), node.operands.end(), mayBeBound)) return std::nullopt;
    return addChecked(b, node);
  });
}

FunctionRef primitiveForm(const Function& fn) {
  return rewrite(fn, [](Builder& builder, const Node& node, Value) -> std::optional<Value> {
    if (isPrimitive(node)) return std::nullopt;
    return addPrimitives(builder, node, 0);
  });
}

FunctionRef isolate(const Node& node, const std::vector<Node>& graph, RegistryRef registry) {
  Builder builder(std::move(registry), {}, {}, node.loc);
  Node copy = node;
  for (size_t i = 0; i < copy.operands.size(); ++i) {
    const Node& source = graph[node.operands[i].id];
    copy.operands[i] = builder.param(fmt::format("p{}", i), source.type);
    if (source.kind == NodeKind::Constant) copy.operands[i] = builder.append(source);
  }
  return builder.finish(builder.append(std::move(copy)));
}

}  // namespace irc
