#include "CustomOps.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "ir/ForeignOps.h"

namespace irc::onnx {
namespace {

/// A tensor attribute, which is how PyTorch exports some numbers, as a number or a list.
Attr valueOf(const Attribute& attribute) {
  const Tensor& tensor = attribute.tensor;
  if (!tensor.defined()) return attribute.value;
  Attr::List values;
  for (int64_t i = 0; i < tensor.size(); ++i) {
    values.push_back(isFloat(tensor.dtype()) ? Attr(tensor.real(i)) : Attr(tensor.integer(i)));
  }
  return tensor.shape().empty() ? values.front() : Attr(std::move(values));
}

/// ONNX writes flags and dtypes as integers.
Attr adapted(const Site& site, std::span<const OpRef> overloads, const std::string& name, Attr value) {
  if (!value.is<int64_t>()) return value;
  for (const OpRef& op : overloads) {
    const auto def = std::ranges::find(op->attrs, name, &AttrDef::name);
    if (def == op->attrs.end()) continue;
    if (def->kind == AttrKind::Bool) return value.integer() != 0;
    if (def->kind == AttrKind::DType) return dtypeOf(value.integer(), site.node().loc);
  }
  return value;
}

ForeignOp foreignOp(const Node& node) { return {node.domain, node.type}; }

std::string definitionFor(const Node& node) {
  std::vector<std::string> operands;
  for (size_t i = 0; i < node.inputs.size(); ++i) operands.push_back(i == 0 ? "x" : fmt::format("x{}", i));
  std::vector<std::pair<std::string, Attr>> attrs;
  for (const auto& [name, attribute] : node.attributes) {
    if (!name.starts_with('_')) attrs.emplace_back(name, valueOf(attribute));
  }
  return foreignOp(node).definitionToFill(operands, attrs, node.outputs.size());
}

/// The nodes of the main graph, and of every graph and function that it reaches.
std::vector<const Node*> reachableNodes(const Model& model) {
  std::vector<const Node*> nodes;
  std::vector<const Graph*> graphs{&model.graph};
  std::set<const LocalFunction*> called;
  for (size_t next = 0; next < graphs.size(); ++next) {
    const auto addGraphs = [&](const Attributes& attributes) {
      for (const auto& entry : attributes) {
        if (entry.second.graph) graphs.push_back(entry.second.graph.get());
      }
    };
    for (const Node& node : graphs[next]->nodes) {
      addGraphs(node.attributes);
      const LocalFunction* callee = model.calleeOf(node);
      if (callee == nullptr) {
        nodes.push_back(&node);
      } else if (called.insert(callee).second) {
        graphs.push_back(&callee->body);
        addGraphs(callee->defaults);
      }
    }
  }
  return nodes;
}

}  // namespace

std::optional<std::string> registeredName(const Registry& registry, const Node& node) {
  const bool hasConverter = converters().contains(node.qualifiedType());
  if (hasConverter && node.domain.empty()) return std::nullopt;
  return foreignOp(node).boundName(registry, !hasConverter && !node.domain.empty());
}

std::optional<Note> builtinBindingNote(const Registry& registry, const Node& node, const std::string& name) {
  // The domain `irc` holds irc's own operators, as PyTorch exports them.
  if (!registry.find(name).front()->builtin || node.domain == "irc") return std::nullopt;
  return Note{node.loc, fmt::format("{0} is read as the built-in operator {1}, because of its name; if `irc ops {1}` "
                                    "describes something else, define {2} in a file given with --lib",
                                    node.qualifiedType(), name, foreignOp(node).definitionName())};
}

Terms callRegistered(Site& site, const std::string& name) {
  Builder& builder = site.builder();
  const std::span<const OpRef> overloads = builder.registry()->find(name);
  Attrs attrs;
  for (const auto& [key, attribute] : site.attributes()) {
    if (attribute.graph) throw site.error("the graph attribute '{}' cannot be passed to {}", key, name);
    if (!key.starts_with('_')) attrs.set(key, adapted(site, overloads, key, valueOf(attribute)));
  }
  Terms operands = site.inputCount() == 0 ? Terms() : site.tensors();
  if (const auto& inputs = overloads.front()->inputs; inputs.size() == 1 && inputs[0].ends_with("...")) {
    operands = {tuple(builder, operands)};
  }
  const Term result(builder, builder.call(overloads, valuesOf(operands), attrs));
  Terms outputs = result.type().isTensor() ? Terms{result} : result.fields();
  if (outputs.size() < site.outputCount()) {
    throw site.error("the node has {} outputs, but {} gives {}", site.outputCount(), name, result.type());
  }
  return outputs;
}

void checkSupported(const Model& model, const Registry& registry) {
  std::vector<const Node*> firsts;
  std::map<std::string, int64_t> counts;
  for (const Node* node : reachableNodes(model)) {
    const std::string type = node->qualifiedType();
    if (counts[type]++ == 0 && !converters().contains(type) && !registeredName(registry, *node)) firsts.push_back(node);
  }
  if (firsts.empty()) return;

  Diagnostic diagnostic{.loc = firsts.front()->loc};
  std::vector<std::string> types;
  for (const Node* node : firsts) {
    const std::string& type = types.emplace_back(node->qualifiedType());
    const int64_t count = counts[type];
    diagnostic.notes.push_back({node->loc, count == 1 ? fmt::format("{}: 1 node", type)
                                                      : fmt::format("{}: {} nodes, first here", type, count)});
    diagnostic.hint += "\n" + definitionFor(*node);
  }
  diagnostic.message = fmt::format("unsupported operator{}: {}", types.size() == 1 ? "" : "s", fmt::join(types, ", "));
  diagnostic.hint = "fill in the result and the body, and give the file with --lib:" + diagnostic.hint;
  throw Error(std::move(diagnostic));
}

}  // namespace irc::onnx
