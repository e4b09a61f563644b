#include "irc/interp/Interpreter.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <map>
#include <optional>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <utility>

#include "FixedInputs.h"
#include "MatchExtents.h"
#include "OpenNodes.h"
#include "Rows.h"
#include "ir/Loop.h"
#include "ir/MissingConstants.h"
#include "ir/SetExtents.h"
#include "irc/ir/Builder.h"
#include "irc/ir/IndexCheck.h"
#include "support/Process.h"

namespace irc {
namespace {

using Tensors = std::vector<Tensor>;

size_t tensorCount(const Type& type) { return type.isTensor() ? 1 : type.leaves().size(); }

Tensors toVector(std::span<const Tensor> tensors) { return {tensors.begin(), tensors.end()}; }

Tensor checkAndCompute(const Node& node, const std::vector<Node>& graph, std::span<const Tensor> operands) {
  const te::Compute compute = computeOf(node, graph);
  for (const IndexCheck& check : checksOf(node, graph, compute.inputs)) {
    check.range.require(evaluate({compute.inputs, {}, check.largestOffset()}, operands).elements<uint64_t>()[0]);
  }
  return evaluate(compute, operands);
}

Tensors callExternal(const Node& node, const std::vector<Node>& graph, std::span<const Tensor> operands) {
  std::vector<const void*> inputs;
  for (const Tensor& operand : operands) inputs.push_back(operand.data());
  Tensors results;
  std::vector<void*> outputs;
  for (const Type& type : node.type.leaves()) {
    outputs.push_back(results.emplace_back(type.dtype(), type.shape()).data());
  }
  node.op->external(Call(node, graph))(inputs.data(), outputs.data());
  return results;
}

/// Where each field of a tuple starts among its tensors.
std::vector<size_t> fieldStarts(const Type& tuple) {
  std::vector<size_t> starts{0};
  for (const Type& field : tuple.fields()) starts.push_back(starts.back() + tensorCount(field));
  return starts;
}

Tensors fieldOf(const Node& node, std::span<const Tensor> tuple, const std::vector<size_t>& starts) {
  return toVector(tuple.subspan(starts[node.field], tensorCount(node.type)));
}

/// Checks `inputs` against the parameters of `fn`, and gives the values of the names in their types.
ExtentValues matchInputs(const Function& fn, std::span<const Tensor> inputs) {
  size_t wanted = 0;
  for (const Value param : fn.params()) wanted += tensorCount(fn[param].type);
  if (wanted != inputs.size()) {
    throw error(fn.loc(), "got {} input tensors, but the function takes {}", inputs.size(), wanted);
  }
  if (std::ranges::any_of(fn.params(), [&](Value param) { return fn[param].type.isOpen(); })) {
    try {
      return matchExtents(Signature::of(fn).inputs, inputs);
    } catch (const Error& failure) {
      Diagnostic located = failure.diagnostic();
      located.loc = fn.loc();
      throw Error(std::move(located));
    }
  }
  auto input = inputs.begin();
  for (const Value param : fn.params()) {
    for (const Type& type : fn[param].type.leaves()) {
      if (!input->defined()) throw error(fn[param].loc, "the input for %{} is missing", fn[param].name);
      if (Type::of(*input) != type) {
        throw error(fn[param].loc, "%{} is {}, but its input is {}", fn[param].name, type, Type::of(*input));
      }
      ++input;
    }
  }
  return {};
}

/// Passes over those that have a name without a value.
void checkRequirements(const Node& node, const ExtentValues& extents) {
  for (const auto& [condition, message, loc] : node.requirements) {
    if (!condition.with(extents).neverHolds()) continue;
    std::map<std::string, int64_t> values;
    for (const Extent& side : {condition.left(), condition.right()}) {
      for (const Extent& name : side.names()) {
        if (extents.contains(name.name())) values.emplace(name.name(), name.with(extents).value());
      }
    }
    std::string text;
    for (const auto& [name, value] : values) text += fmt::format("{}{} = {}", text.empty() ? "" : ", ", name, value);
    throw error(loc, "{}", message).hint(fmt::format("it needs {}, but this call has {}", condition.str(), text));
  }
}

Error unsetExtent(const Node& node, const std::string& name) {
  return error(node.loc, "no input has the extent '{}', and nothing sets it", name);
}

void requireInRange(const Node& setter, const Extent& extent, int64_t count) {
  if (count >= extent.min() && count <= extent.max()) return;
  throw error(setter.loc, "{}: the data make '{}' {}, which is outside its range {}..{}",
              setter.op ? setter.op->name : "loop", extent, count, extent.min(), extent.max());
}

/// A name that has a value already must keep it.
void setExtent(const Node& setter, int64_t count, ExtentValues& extents) {
  const Extent extent = setter.attrs["extent"].extent().with(extents);
  requireInRange(setter, extent, count);
  if (extent.kind() == Extent::Kind::Named) extents.emplace(extent.name(), count);
}

/// One run of a function. Nodes run in their order, but what only a side of an `if` needs waits until that is taken.
class Run {
 public:
  Run(const Function& fn, std::span<const Tensor> inputs, ExtentValues& extents, const ValueObserver& observe = {})
      : fn_(fn),
        extents_(extents),
        observe_(observe),
        setters_(extentSetters(fn.nodes(), fn.result())),
        values_(fn.nodes().size()),
        usesLeft_(fn.nodes().size()),
        isScheduled_(fn.nodes().size()) {
    for (const Node& node : fn.nodes()) {
      for (const Value operand : node.operands) ++usesLeft_[operand.id];
    }
    ++usesLeft_[fn.result().id];
    for (const Value param : fn.params()) {
      const size_t count = tensorCount(fn[param].type);
      isScheduled_[param.id] = true;
      set(param, toVector(std::exchange(inputs, inputs.subspan(count)).first(count)));
    }
  }

  Tensors result() && {
    schedule(fn_.result());
    while (!pending_.empty()) {
      const Value value = pending_.back();
      const Node& node = fn_[value];
      if (node.kind == NodeKind::If && !isScheduled_[takenSide(node).id]) {
        schedule(takenSide(node));
        continue;
      }
      pending_.pop_back();
      set(value, compute(node));
      for (const Value operand : node.operands) {
        if (--usesLeft_[operand.id] == 0) values_[operand.id].clear();
      }
    }
    return std::move(values_[fn_.result().id]);
  }

 private:
  Value takenSide(const Node& choice) const {
    return choice.operands[values_[choice.operands[0].id][0].integer(0) != 0 ? 1 : 2];
  }

  /// Puts `root` and what it is sure to need ahead of the other pending nodes.
  void schedule(Value root) {
    const size_t first = pending_.size();
    const auto add = [&](Value value) {
      if (!isScheduled_[value.id]) pending_.push_back(value);
      isScheduled_[value.id] = true;
    };
    add(root);
    for (size_t next = first; next < pending_.size(); ++next) {
      const Value value = pending_[next];
      const Node& node = fn_[value];
      std::ranges::for_each(std::span(node.operands).first(node.kind == NodeKind::If ? 1 : node.operands.size()), add);
      if (!setters_.empty()) std::ranges::for_each(setters_[value.id], add);
    }
    std::ranges::sort(std::span(pending_).subspan(first), std::greater());
  }

  Tensors compute(const Node& node) {
    if (node.kind != NodeKind::If && node.kind != NodeKind::Field) {
      Tensors operands;
      for (const Value operand : node.operands) {
        operands.insert(operands.end(), values_[operand.id].begin(), values_[operand.id].end());
      }
      return evaluate(node, fn_.nodes(), fn_.registry(), operands, extents_);
    }
    checkRequirements(node, extents_);
    if (node.kind == NodeKind::If) return values_[takenSide(node).id];
    // Without a pass over the whole tuple, which would make reading all its fields quadratic.
    const Value tuple = node.operands[0];
    std::vector<size_t>& starts = startsOfTuple_[tuple.id];
    if (starts.empty()) starts = fieldStarts(fn_[tuple].type);
    return fieldOf(node, values_[tuple.id], starts);
  }

  void set(Value value, Tensors tensors) {
    values_[value.id] = std::move(tensors);
    if (observe_) observe_(value, values_[value.id]);
  }

  const Function& fn_;
  ExtentValues& extents_;
  ValueObserver observe_;
  std::vector<Values> setters_;
  std::vector<Tensors> values_;
  std::vector<uint32_t> usesLeft_;
  std::vector<bool> isScheduled_;
  /// The last runs next.
  Values pending_;
  std::unordered_map<uint32_t, std::vector<size_t>> startsOfTuple_;
};

Tensors runLoop(const Node& node, std::span<const Tensor> operands, ExtentValues& extents) {
  const LoopParts parts(node);
  const Extent steps = parts.count ? operands[0].integer(0) : parts.steps->with(extents);
  if (steps.isOpen()) throw unsetExtent(node, steps.names()[0].name());
  const int64_t most = steps.value();
  if (parts.extent && !parts.isConditional && most > parts.extent->max()) requireInRange(node, *parts.extent, most);
  if (parts.count) operands = operands.subspan(1);
  const size_t carried = parts.carried.size();
  Tensors arguments{Tensor()};
  arguments.insert(arguments.end(), operands.begin(), operands.end());
  std::vector<Tensors> stacks(node.type.fields().size() - carried);
  int64_t step = 0;
  for (; step < most && (!parts.isConditional || arguments[1].integer(0) != 0); ++step) {
    if (parts.extent && step == parts.extent->max()) requireInRange(node, *parts.extent, step + 1);
    arguments[0] = Tensor::fromIntegers(DType::I64, {}, {&step, 1});
    for (size_t i = 0; i < parts.scanned.size(); ++i) {
      arguments[1 + carried + i] = interp::rowOf(operands[carried + i], parts.isBackwards[i] ? most - 1 - step : step);
    }
    ExtentValues ofStep = extents;
    const Tensors results = Run(*node.callee, arguments, ofStep).result();
    std::copy_n(results.begin(), carried, arguments.begin() + 1);
    for (size_t i = 0; i < stacks.size(); ++i) stacks[i].push_back(results[carried + i]);
  }
  if (parts.extent) setExtent(node, step, extents);
  Tensors results = toVector(std::span(arguments).subspan(1, carried));
  for (const Tensors& rows : stacks) {
    const Node stack{.type = node.type.fields()[results.size()].with(extents)};
    if (stack.type.isOpen()) throw unsetExtent(node, namedExtents(stack).begin()->first);
    results.push_back(interp::stacked(stack.type, rows));
  }
  return results;
}

/// The body sees constant operands as constants, which some expansions need.
Tensors runCall(const Node& node, const std::vector<Node>& graph, const RegistryRef& registry,
                std::span<const Tensor> operands, ExtentValues& extents) {
  const auto inlined = [](Builder& b, const Node& each, Value) -> std::optional<Value> {
    if (each.kind != NodeKind::Call) return std::nullopt;
    return b.inlineCall(*each.callee, each.operands);
  };
  return Run(*rewrite(*isolate(node, graph, registry), inlined), operands, extents).result();
}

/// An open node is given its extents and checked again, so what runs is the operator's definition for fixed shapes.
Tensors runOpenOperator(const Node& node, const std::vector<Node>& graph, const RegistryRef& registry,
                        std::span<const Tensor> operands, ExtentValues& extents) {
  FunctionRef bound = bindExtents(isolate(node, graph, registry), extents);
  if (const ExtentValues unset = namedExtents(*bound); !unset.empty()) {
    if (!node.op->expand) throw unsetExtent(node, unset.begin()->first);
    bound = primitiveForm(*bound);
  }
  Tensors results = Run(*bound, operands, extents).result();
  if (const Type wanted = node.type.with(extents); bound->resultType().with(extents) != wanted) {
    throw error(node.loc, "{}: its type rule gives {} in this call, but {} for open extents, which is {}",
                node.op->name, bound->resultType(), node.type, wanted);
  }
  return results;
}

Tensors runOperator(const Node& node, const std::vector<Node>& graph, const RegistryRef& registry,
                    std::span<const Tensor> operands, ExtentValues& extents) {
  if (node.op->setsExtent && !node.op->expand) setExtent(node, operands[0].integer(0), extents);
  if (isOpen(node, graph)) return runOpenOperator(node, graph, registry, operands, extents);
  if (node.op->compute) return {checkAndCompute(node, graph, operands)};
  if (node.op->external) return callExternal(node, graph, operands);
  return Run(*primitiveForm(*isolate(node, graph, registry)), operands, extents).result();
}

Tensors runNode(const Node& node, const std::vector<Node>& graph, const RegistryRef& registry,
                std::span<const Tensor> operands, ExtentValues& extents) {
  switch (node.kind) {
    case NodeKind::Param: break;
    case NodeKind::Constant:
      if (!node.constant.defined()) throw error(node.loc, "cannot run without the data of {}", node.name);
      return {node.constant};
    case NodeKind::Tuple: return toVector(operands);
    case NodeKind::Field: return fieldOf(node, operands, fieldStarts(graph[node.operands[0].id].type));
    case NodeKind::If: {
      const size_t count = tensorCount(node.type);
      return toVector(operands.subspan(operands[0].integer(0) != 0 ? 1 : 1 + count, count));
    }
    case NodeKind::Op: return runOperator(node, graph, registry, operands, extents);
    case NodeKind::Call: return runCall(node, graph, registry, operands, extents);
    case NodeKind::Loop: return runLoop(node, operands, extents);
  }
  throw std::logic_error("evaluate: a parameter has no value of its own");
}

}  // namespace

Tensors evaluate(const Node& node, const std::vector<Node>& graph, const RegistryRef& registry,
                 std::span<const Tensor> operands, ExtentValues& extents) {
  const DefaultFloatMode floatMode;
  const size_t known = extents.size();
  checkRequirements(node, extents);
  Tensors results = runNode(node, graph, registry, operands, extents);
  if (extents.size() > known) checkRequirements(node, extents);
  return results;
}

Tensors evaluate(const Node& node, const std::vector<Node>& graph, const RegistryRef& registry,
                 std::span<const Tensor> operands) {
  ExtentValues none;
  return evaluate(node, graph, registry, operands, none);
}

Tensors interpret(const Function& fn, std::span<const Tensor> inputs, const ValueObserver& observe) {
  requireConstants(fn);
  ExtentValues extents = matchInputs(fn, inputs);
  FixedInputs(fn).check(inputs);
  return Run(fn, inputs, extents, observe).result();
}

}  // namespace irc
