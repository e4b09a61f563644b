#include "irc/interp/Interpreter.h"

#include <fmt/format.h>

#include <stdexcept>
#include <string>
#include <unordered_map>

#include "FixedInputs.h"
#include "ir/MissingConstants.h"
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

/// A slot for the value of each node, with those of the parameters filled in.
std::vector<Tensors> bindInputs(const Function& fn, std::span<const Tensor> inputs) {
  size_t wanted = 0;
  for (const Value param : fn.params()) wanted += tensorCount(fn[param].type);
  if (wanted != inputs.size()) {
    throw error(fn.loc(), "got {} input tensors, but the function takes {}", inputs.size(), wanted);
  }
  std::vector<Tensors> values(fn.nodes().size());
  auto input = inputs.begin();
  for (const Value param : fn.params()) {
    for (const Type& type : fn[param].type.leaves()) {
      if (!input->defined()) throw error(fn[param].loc, "the input for %{} is missing", fn[param].name);
      if (Type::of(*input) != type) {
        throw error(fn[param].loc, "%{} is {}, but its input is {}", fn[param].name, type, Type::of(*input));
      }
      values[param.id].push_back(*input++);
    }
  }
  return values;
}

}  // namespace

Tensors evaluate(const Node& node, const std::vector<Node>& graph, const RegistryRef& registry,
                 std::span<const Tensor> operands) {
  switch (node.kind) {
    case NodeKind::Param: throw std::logic_error("evaluate: a parameter has no value of its own");
    case NodeKind::Constant:
      if (!node.constant.defined()) throw error(node.loc, "cannot run without the data of {}", node.name);
      return {node.constant};
    case NodeKind::Tuple: return toVector(operands);
    case NodeKind::Field: return fieldOf(node, operands, fieldStarts(graph[node.operands[0].id].type));
    case NodeKind::If: {
      const size_t count = tensorCount(node.type);
      return toVector(operands.subspan(operands[0].integer(0) != 0 ? 1 : 1 + count, count));
    }
    case NodeKind::Op:
      if (node.op->compute) return {checkAndCompute(node, graph, operands)};
      if (node.op->external) return callExternal(node, graph, operands);
      break;
    case NodeKind::Call: break;
  }
  return interpret(*primitiveForm(*isolate(node, graph, registry)), operands);
}

Tensors interpret(const Function& fn, std::span<const Tensor> inputs, const ValueObserver& observe) {
  const DefaultFloatMode floatMode;
  requireConstants(fn);
  std::vector<Tensors> values = bindInputs(fn, inputs);
  FixedInputs(fn).check(inputs);
  const std::vector<Node>& nodes = fn.nodes();
  std::vector<uint32_t> usesLeft(nodes.size());
  for (const Node& node : nodes) {
    for (const Value operand : node.operands) ++usesLeft[operand.id];
  }
  ++usesLeft[fn.result().id];

  std::unordered_map<uint32_t, std::vector<size_t>> startsOfTuple;
  for (uint32_t id = 0; id < nodes.size(); ++id) {
    if (nodes[id].kind == NodeKind::Field) {
      // Without a pass over the whole tuple, which would make reading all its fields quadratic.
      const uint32_t tuple = nodes[id].operands[0].id;
      std::vector<size_t>& starts = startsOfTuple[tuple];
      if (starts.empty()) starts = fieldStarts(nodes[tuple].type);
      values[id] = fieldOf(nodes[id], values[tuple], starts);
      if (--usesLeft[tuple] == 0) values[tuple].clear();
    } else if (nodes[id].kind != NodeKind::Param) {
      Tensors operands;
      for (const Value operand : nodes[id].operands) {
        Tensors& value = values[operand.id];
        operands.insert(operands.end(), value.begin(), value.end());
        if (--usesLeft[operand.id] == 0) value.clear();
      }
      values[id] = evaluate(nodes[id], nodes, fn.registry(), operands);
    }
    if (observe) observe(Value{id}, values[id]);
  }
  return std::move(values[fn.result().id]);
}

}  // namespace irc
