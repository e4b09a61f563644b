#include "Backward.h"

#include <algorithm>
#include <map>
#include <utility>

#include "RecordedLoop.h"
#include "ir/Branches.h"
#include "ir/Loop.h"
#include "irc/ops/Term.h"
#include "passes/Structure.h"
#include "te/Surrogate.h"

namespace irc::grad {
namespace {

/// For each tensor of a value, whether it depends on an input whose gradient is wanted.
using Flags = std::vector<bool>;

bool any(const Flags& flags) { return std::ranges::count(flags, true) > 0; }

size_t firstLeafOfField(const Type& tuple, int field) {
  size_t first = 0;
  for (const Type& earlier : std::span(tuple.fields()).first(field)) first += earlier.leaves().size();
  return first;
}

/// Extends `varies` to the nodes that have been added to `graph`. `wanted` has the parameters' tensors.
void track(const std::vector<Node>& graph, const Flags& wanted, std::vector<Flags>& varies) {
  for (size_t id = varies.size(); id < graph.size(); ++id) {
    const Node& node = graph[id];
    const auto count = std::ssize(node.type.leaves());
    Flags all;
    size_t first = 0;
    for (const Value operand : node.operands)
      all.insert(all.end(), varies[operand.id].begin(), varies[operand.id].end());
    if (node.kind == NodeKind::Param) {
      all = wanted;
      for (const Flags& earlier : varies) first += earlier.size();
    } else if (node.kind == NodeKind::Field) {
      first = firstLeafOfField(graph[node.operands[0].id].type, node.field);
    } else if (node.kind != NodeKind::Tuple) {
      all = Flags(count, any(all));
    }
    const auto begin = all.begin() + static_cast<ptrdiff_t>(first);
    varies.emplace_back(begin, begin + count);
  }
}

/// Inlines the calls and expands the operators that lie on the gradient's way. Each node is named after the operator
/// that the user wrote.
class Flattener {
 public:
  Flattener(const Function& fn, const Flags& wanted, const std::string& origin)
      : builder_(fn.registry()), wanted_(wanted), origin_(origin) {
    Values params;
    for (const Value param : fn.params()) params.push_back(builder_.append(fn[param]));
    flat_ = builder_.finish(add(fn, params));
  }

  FunctionRef take() { return std::move(flat_); }

 private:
  /// Recurses on the depth of calls, which `Builder::finish` limits.
  Value add(const Function& fn, Values renamed) {
    for (Node node : std::span(fn.nodes()).subspan(renamed.size())) {
      for (Value& operand : node.operands) operand = renamed[operand.id];
      builder_.setLoc(node.loc);
      renamed.push_back(add(std::move(node)));
    }
    return renamed[fn.result().id];
  }

  Value add(Node node) {
    if (node.kind == NodeKind::Call) return add(*node.callee, node.operands);
    if (node.kind == NodeKind::Field) return builder_.field(node.operands[0], node.field);
    if (node.kind == NodeKind::Loop) node.name = origin_;
    if (node.kind != NodeKind::Op) return builder_.append(std::move(node));
    track(builder_.nodes(), wanted_, varies_);
    const std::string origin = origin_.empty() ? node.op->name : origin_;
    const bool varies = std::ranges::any_of(node.operands, [&](Value operand) { return any(varies_[operand.id]); });
    const bool givesFloats = std::ranges::any_of(node.type.leaves(), isFloat, &Type::dtype);
    Value added{static_cast<uint32_t>(builder_.nodes().size())};
    const Value result =
        node.op->expand && varies && givesFloats
            ? builder_.inlineCall(*primitiveForm(*isolate(node, builder_.nodes(), builder_.registry())), node.operands)
            : builder_.append(std::move(node));
    for (; added.id < builder_.nodes().size(); ++added.id) {
      if (builder_[added].kind != NodeKind::Constant) builder_.setName(added, origin);
    }
    return result;
  }

  Builder builder_;
  const Flags& wanted_;
  const std::string& origin_;
  std::vector<Flags> varies_;
  FunctionRef flat_;
};

/// Goes through a flat function from its result to its parameters. Its `Value`s are that function's, but for gradients.
class ReverseWalk {
 public:
  ReverseWalk(Builder& builder, DerivedOps& ops, const Function& fn, Values arguments, const Flags& wanted)
      : builder_(builder),
        ops_(ops),
        fn_(fn),
        structures_(fn.registry()),
        branches_(fn.nodes(), fn.result()),
        forward_(std::move(arguments)),
        isRead_(fn.nodes().size()) {
    track(fn.nodes(), wanted, varies_);
    for (const Flags& leaves : varies_) gradients_.emplace_back(leaves.size());
    for (Node node : std::span(fn.nodes()).subspan(forward_.size())) {
      for (Value& operand : node.operands) {
        if (node.kind == NodeKind::Op) isRead_[operand.id] = true;
        operand = forward_[operand.id];
      }
      forward_.push_back(addForward(static_cast<uint32_t>(forward_.size()), std::move(node)));
    }
  }

  Gradients run(const Gradients& incoming) {
    pass(incoming, 0, fn_.result());
    for (size_t id = fn_.nodes().size(); id-- > fn_.params().size();) {
      if (std::ranges::any_of(gradients_[id], &std::optional<Value>::has_value)) visit({static_cast<uint32_t>(id)});
    }
    Gradients all;
    for (const Value param : fn_.params())
      all.insert(all.end(), gradients_[param.id].begin(), gradients_[param.id].end());
    return all;
  }

 private:
  Value addForward(uint32_t id, Node node) {
    if (node.kind == NodeKind::Loop && any(varies_[id]) && !LoopParts(node).dependsOnData())
      return loops_.try_emplace(id, builder_, std::move(node)).first->second.value();
    builder_.setLoc(node.loc);
    if (node.kind == NodeKind::Field) return builder_.field(node.operands[0], node.field);
    if (node.kind != NodeKind::Constant) node.name.clear();
    return builder_.append(std::move(node));
  }

  /// Adds `parts`, which come from a user in `branch`, to the gradients of the tensors of `operand` from `first` on.
  void pass(std::span<const std::optional<Value>> parts, uint32_t branch, Value operand, size_t first = 0) {
    for (size_t i = 0; i < parts.size(); ++i) {
      const std::optional<Value>& part = parts[i];
      if (!part || !varies_[operand.id][first + i]) continue;
      accumulate(builder_, gradients_[operand.id][first + i], ifTaken(*part, branch, branches_.ofNode[operand.id]));
    }
  }

  /// Takes a gradient out of an `inner` branch, whose backward pass thus runs only if its forward pass does.
  Value ifTaken(Value part, uint32_t inner, uint32_t outer) {
    for (; inner != outer && inner != 0; inner = branches_.sides[inner].around) {
      const Branches::Side& side = branches_.sides[inner];
      const Value condition = forward_[fn_[side.choice].operands[0].id];
      const Value zeros = zerosOf(builder_, builder_.type(part));
      part = side.which == 0 ? builder_.ifElse(condition, part, zeros) : builder_.ifElse(condition, zeros, part);
    }
    return part;
  }

  void passToOperands(const Gradients& parts, Value user) {
    size_t first = 0;
    for (const Value operand : fn_[user].operands) {
      const size_t count = varies_[operand.id].size();
      pass(std::span(parts).subspan(first, count), branches_.ofNode[user.id], operand);
      first += count;
    }
  }

  void visit(Value value) {
    const Node& node = fn_[value];
    const Gradients& own = gradients_[value.id];
    const uint32_t branch = branches_.ofNode[value.id];
    builder_.setLoc(node.loc);
    if (node.kind == NodeKind::Tuple) return passToOperands(own, value);
    if (node.kind == NodeKind::Field)
      return pass(own, branch, node.operands[0], firstLeafOfField(fn_[node.operands[0]].type, node.field));
    if (node.kind == NodeKind::If) {
      for (uint32_t side = 1; side < branches_.sides.size(); ++side) {
        if (branches_.sides[side].choice == value) pass(own, side, node.operands[1 + branches_.sides[side].which]);
      }
      return;
    }
    if (const auto loop = loops_.find(value.id); loop != loops_.end()) {
      Flags varies;
      for (const Value operand : node.operands) varies.push_back(varies_[operand.id].front());
      return passToOperands(loop->second.gradients(ops_, own, varies), value);
    }
    if (node.kind == NodeKind::Loop || node.op->external) return refuse(node);
    if (const std::optional<Value>& incoming = own.front()) visitOp(value, *incoming);
  }

  void visitOp(Value value, Value incoming) {
    const Node& node = fn_[value];
    ComputeNode compute{.value = forward_[value.id], .origin = node.name, .isRead = isRead_[value.id]};
    if (node.is("surrogate")) {
      // Its gradient is that of the broadcast of the second operand.
      const Value smooth = node.operands[1];
      compute.inputs = {forward_[smooth.id]};
      compute.varies = varies_[smooth.id];
      compute.value = builder_.call("broadcast_to", compute.inputs, {{"shape", node.type.extents()}});
      return pass(differentiate(compute, incoming), branches_.ofNode[value.id], smooth);
    }
    for (const Value operand : node.operands) {
      const Values leaves = leavesOf(builder_, forward_[operand.id]);
      compute.inputs.insert(compute.inputs.end(), leaves.begin(), leaves.end());
      compute.varies.insert(compute.varies.end(), varies_[operand.id].begin(), varies_[operand.id].end());
    }
    passToOperands(differentiate(compute, incoming), value);
  }

  /// Its gradient is a reshape too, which passes see through.
  bool isReshape(const ComputeNode& node) {
    const Node& forward = builder_[node.value];
    return node.inputs.size() == 1 && builder_[node.inputs[0]].type != forward.type &&
           passes::isReshape(forward, builder_.nodes(), structures_);
  }

  Gradients differentiate(const ComputeNode& node, Value incoming) {
    try {
      if (!isReshape(node)) return computeGradient(builder_, ops_, node, incoming);
      return {ops::Term(builder_, incoming).reshape(builder_.type(node.inputs[0]).extents()).value()};
    } catch (const Error& failure) {
      Diagnostic diagnostic = failure.diagnostic();
      if (diagnostic.loc) throw;
      diagnostic.loc = builder_.loc();
      diagnostic.message = fmt::format("{} has no gradient: {}", node.origin, diagnostic.message);
      throw Error(std::move(diagnostic));
    } catch (OpenExtent& open) {
      open.blame("the gradient of " + node.origin, builder_.loc());
      throw;
    }
  }

  /// Throws unless the node depends on the wanted inputs through integers alone.
  void refuse(const Node& node) const {
    for (const Value operand : node.operands) {
      const std::vector<Type> leaves = fn_[operand].type.leaves();
      for (size_t i = 0; i < leaves.size(); ++i) {
        if (!varies_[operand.id][i] || !isFloat(leaves[i].dtype())) continue;
        const std::string cause =
            node.op ? node.op->name + " is external code" : "the data decide how many steps it takes";
        const bool isLoopAsWritten = !node.op && node.name.empty();
        throw error(node.loc, "{} has no gradient: {}", isLoopAsWritten ? "this loop" : node.name, cause)
            .hint("state one with surrogate(value, smooth), or cut it off with surrogate(value, 0f)");
      }
    }
  }

  Builder& builder_;
  DerivedOps& ops_;
  const Function& fn_;
  passes::StructureCache structures_;
  const Branches branches_;
  // These have an entry for each node.
  Values forward_;
  std::vector<bool> isRead_;
  std::vector<Flags> varies_;
  std::vector<Gradients> gradients_;
  /// By their nodes.
  std::map<uint32_t, RecordedLoop> loops_;
};

}  // namespace

Values leavesOf(Builder& builder, Value value) {
  const Type type = builder.type(value);
  if (type.isTensor()) return {value};
  Values leaves;
  for (int field = 0; field < std::ssize(type.fields()); ++field) {
    const Values more = leavesOf(builder, builder.field(value, field));
    leaves.insert(leaves.end(), more.begin(), more.end());
  }
  return leaves;
}

Value zerosOf(Builder& builder, const Type& type) {
  return builder.call("zeros", {}, {{"shape", type.extents()}, {"dtype", type.dtype()}});
}

Gradients addBackwardPass(Builder& builder, DerivedOps& ops, const Function& fn, const Values& arguments,
                          const Gradients& incoming, const std::vector<bool>& wanted, const std::string& origin) {
  const te::KeepSurrogates keep;
  const FunctionRef flat = Flattener(fn, wanted, origin).take();
  return ReverseWalk(builder, ops, *flat, arguments, wanted).run(incoming);
}

}  // namespace irc::grad
