#include "GraphImporter.h"

#include <algorithm>

#include "CustomOps.h"
#include "NarrowTypes.h"

namespace irc::onnx {
namespace {

constexpr int kMaxDepth = 128;
/// Counts each pass through the body of a loop or a function.
constexpr int64_t kMaxImportedNodes = 1'000'000;
/// How many values cost about as much to handle as one node.
constexpr int64_t kItemsPerNode = 32;

/// Shape arithmetic folds. Quantized weights stay as they are, so that the compiler sees their integers.
bool isConstantArithmetic(const Node& node, const Terms& inputs) {
  return !node.type.ends_with("uantizeLinear") && !node.attributes.contains("body") &&
         std::ranges::all_of(inputs, [](const Term& x) { return !x || isSmallConstant(x); });
}

}  // namespace

void ModelImport::spend(int64_t nodes, const SourceLoc& loc) {
  importedNodes += std::clamp<int64_t>(nodes, 0, kMaxImportedNodes + 1);
  if (importedNodes > kMaxImportedNodes) {
    throw error(loc, "the model has more than {} nodes once its loops are unrolled", kMaxImportedNodes);
  }
}

const std::optional<std::string>& ModelImport::operatorOf(const Node& node) {
  const auto [entry, isNew] = registeredNames.try_emplace({node.domain, node.type});
  std::optional<std::string>& name = entry->second;
  if (!isNew) return name;
  name = registeredName(*options.registry, node);
  if (name && options.notes != nullptr) {
    if (const auto note = builtinBindingNote(*options.registry, node, *name)) options.notes->push_back(*note);
  }
  return name;
}

bool isSmallConstant(const Term& x) { return x.constant().defined() && isSmall(x.type()); }

bool isLiteral(const Term& x) { return x.constant().defined() || x.builder()[x.value()].is("extents"); }

/// A graph's scope. `If` goes on after an error in a branch, so it must be left on that path too.
class GraphImporter::Nesting {
 public:
  explicit Nesting(GraphImporter& importer) : importer_(importer), loc_(importer.builder_.loc()) {
    if (importer.shared_.depth == kMaxDepth)
      throw error(loc_, "graphs and calls are nested more than {} deep", kMaxDepth);
    importer.scopes_.emplace_back();
    ++importer.shared_.depth;
  }
  Nesting(const Nesting&) = delete;
  Nesting& operator=(const Nesting&) = delete;
  ~Nesting() {
    --importer_.shared_.depth;
    importer_.scopes_.pop_back();
    importer_.builder_.setLoc(std::move(loc_));
  }

  const SourceLoc& loc() const { return loc_; }

 private:
  GraphImporter& importer_;
  SourceLoc loc_;
};

GraphImporter::GraphImporter(ModelImport& shared, Builder& builder, int64_t opset, Attributes callerAttributes,
                             Arguments arguments, KeySource keySource)
    : shared_(shared),
      builder_(builder),
      opset_(opset),
      callerAttributes_(std::move(callerAttributes)),
      evaluator_(builder, std::move(arguments), shared.evaluatedOperations),
      keySource_(std::move(keySource)) {}

GraphImporter::GraphImporter(const GraphImporter& outer, Builder& builder, Arguments arguments, KeySource keySource,
                             Capture capture)
    : GraphImporter(outer.shared_, builder, outer.opset_, outer.callerAttributes_, std::move(arguments),
                    std::move(keySource)) {
  outer_ = &outer;
  capture_ = std::move(capture);
}

Terms GraphImporter::import(const Graph& graph, const Terms& inputs) {
  const Nesting nesting(*this);
  const SourceLoc& loc = nesting.loc();
  shared_.spend(1 + std::ssize(graph.nodes) + std::ssize(graph.initializers), loc);
  if (inputs.size() > graph.inputs.size()) {
    throw error(loc, "{} values are passed to a graph that takes {}", inputs.size(), graph.inputs.size());
  }
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    const Term input = i < inputs.size() ? inputs[i] : Term();
    const Port& port = graph.inputs[i];
    if (input || !graph.initializers.contains(port.name))
      define(port.name, {input, onnx::narrowOf(port.elementType)}, loc);
  }
  for (const auto& [name, data] : graph.initializers) {
    if (scopes_.back().contains(name)) continue;
    const Term constant(builder_, builder_.constant(data));
    builder_.setName(constant.value(), name);
    const auto packing = graph.packings.find(name);
    if (packing == graph.packings.end()) {
      define(name, {constant}, loc);
    } else {
      define(name, {unpacked(constant, packing->second), packing->second.type.narrow}, loc);
    }
  }
  for (const Node& node : graph.nodes) importNode(node);

  Terms outputs;
  for (const Port& port : graph.outputs) {
    outputs.push_back(lookUp(port.name, loc));
    if (!outputs.back()) throw error(loc, "the output '{}' has no value", port.name);
    if (const Narrow narrow = narrowOf(port.name); narrow.bits != 0 && shared_.depth > 1)
      throw error(loc, "'{}' has {}, which only the main graph can give", port.name, narrow.str());
  }
  return outputs;
}

void GraphImporter::importNode(const Node& node) {
  builder_.setLoc(node.loc);
  Terms inputs;
  for (const std::string& name : node.inputs) inputs.push_back(name.empty() ? Term() : lookUp(name, node.loc));
  while (!inputs.empty() && !inputs.back()) inputs.pop_back();
  // A node copies the sequences that it reads.
  size_t items = node.inputs.size() + node.outputs.size();
  for (const Term& input : inputs) items += input.type().fields().size();
  shared_.spend(static_cast<int64_t>(items) / kItemsPerNode, node.loc);

  const size_t firstNew = builder_.nodes().size();
  Site site(*this, node, inputs, resolve(node.attributes));
  Terms outputs;
  try {
    outputs = convert(site);
  } catch (OpenExtent& open) {
    open.blame(node.qualifiedType(), node.loc);
    throw;
  }
  const Narrow narrow = narrowOfResults(site);
  const bool onConstants = isConstantArithmetic(node, inputs);
  const auto folds = [&](const Term& x) {
    if (!node.domain.empty() || !x.type().isTensor() || !isSmall(x.type())) return false;
    return onConstants || evaluator_.dependenceOf(x.value()).onExtents;
  };
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    const std::string& name = node.outputs[i];
    if (name.empty()) continue;
    if (i >= outputs.size() || !outputs[i]) {
      define(name, {.withheldBy = &node}, node.loc);
      continue;
    }
    const Term output = folds(outputs[i]) ? site.folded(outputs[i]) : outputs[i];
    if (output.value().id >= firstNew) builder_.setName(output.value(), name);
    define(name, {output, narrow}, node.loc);
  }
}

Terms GraphImporter::convert(Site& site) {
  const Node& node = site.node();
  if (const LocalFunction* callee = shared_.model.calleeOf(node)) return callLocalFunction(site, *callee);
  if (const std::optional<std::string>& name = shared_.operatorOf(node)) return callRegistered(site, *name);
  if (node.domain.empty() && opset_ < 1) throw site.error("the model does not say which opset it uses");
  Outputs outputs = converters().at(node.qualifiedType())(site);
  site.checkAllRead();
  return std::move(outputs.terms);
}

const GraphImporter::Binding* GraphImporter::find(const std::string& name) const {
  for (auto scope = scopes_.rbegin(); scope != scopes_.rend(); ++scope) {
    if (const auto found = scope->find(name); found != scope->end()) return &found->second;
  }
  return nullptr;
}

Narrow GraphImporter::narrowOf(const std::string& name) const {
  const Binding* binding = find(name);
  return binding != nullptr ? binding->narrow : outer_ != nullptr ? outer_->narrowOf(name) : Narrow();
}

Term GraphImporter::freshRandomKey(uint32_t seed) {
  if (!key_) key_ = keySource_();
  const auto stream = static_cast<int64_t>(uint64_t{seed} << 32 | shared_.randomKeys++);
  return call("random.threefry", {key_, number(builder_, stream)});
}

Term GraphImporter::lookUp(const std::string& name, const SourceLoc& loc) const {
  if (const Binding* binding = find(name)) {
    if (const Node* node = binding->withheldBy) {
      throw error(node->loc, "{}: output {} ('{}') is not supported", node->qualifiedType(),
                  std::ranges::find(node->outputs, name) - node->outputs.begin(), name);
    }
    return binding->term;
  }
  if (outer_ != nullptr) {
    const Term outside = outer_->lookUp(name, loc);
    return outside ? capture_(outside) : outside;
  }
  throw error(loc, "'{}' is not an input, an initializer or the output of an earlier node", name);
}

void GraphImporter::define(const std::string& name, Binding binding, const SourceLoc& loc) {
  if (!scopes_.back().emplace(name, std::move(binding)).second) throw error(loc, "'{}' is defined twice", name);
}

Attributes GraphImporter::resolve(const Attributes& attributes) const {
  Attributes resolved;
  for (const auto& [name, attribute] : attributes) {
    if (attribute.reference.empty()) {
      resolved[name] = attribute;
    } else if (const auto given = callerAttributes_.find(attribute.reference); given != callerAttributes_.end()) {
      resolved[name] = given->second;
    }
  }
  return resolved;
}

}  // namespace irc::onnx
