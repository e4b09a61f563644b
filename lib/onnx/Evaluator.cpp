#include "Evaluator.h"

#include <algorithm>
#include <map>
#include <set>

#include "interp/Operations.h"
#include "irc/interp/Interpreter.h"
#include "support/Allowance.h"

namespace irc::onnx {
namespace {

/// Over all the evaluations for one model. The interpreter takes about a second for this many.
constexpr double kMaxOperations = 1 << 27;
/// What one evaluation costs beside its operations.
constexpr int64_t kNodesPerEvaluation = 8;

}  // namespace

Error dependsOnRandomNumbers(const std::string& purpose, const SourceLoc& loc) {
  return error(loc, "{} must be known when the model is read, but depends on random numbers", purpose);
}

bool Evaluator::mentionsExtents(const irc::Node& node) {
  const auto isOpen = [](const Attrs::Entry& attr) { return attr.second.isOpen(); };
  if (node.type.isOpen() || std::ranges::any_of(node.attrs, isOpen)) return true;
  if (!node.callee) return false;
  const auto [entry, isNew] = calleeMentionsExtents_.try_emplace(node.callee);
  if (isNew) entry->second = !namedExtents(*node.callee).empty();
  return entry->second;
}

Dependence Evaluator::dependenceOf(Value value) {
  while (dependences_.size() <= value.id) {
    const Value next{static_cast<uint32_t>(dependences_.size())};
    const irc::Node& node = builder_[next];
    Dependence all = node.kind == NodeKind::Param ? arguments_.dependence(next) : Dependence();
    if (node.is("random.call_number")) all.inputs = Dependence::Unknown;
    for (const Value operand : node.operands) {
      all.inputs = std::max(all.inputs, dependences_[operand.id].inputs);
      all.onExtents = all.onExtents || dependences_[operand.id].onExtents;
    }
    all.onExtents = all.onExtents || mentionsExtents(node);
    dependences_.push_back(all);
  }
  return dependences_[value.id];
}

Values Evaluator::neededFor(Value root, const std::function<bool(Value)>& isLeaf) const {
  std::set<Value> needed{root};
  Values pending{root};
  while (!pending.empty()) {
    const Value value = pending.back();
    pending.pop_back();
    if (isLeaf(value)) continue;
    for (const Value operand : builder_[value].operands) {
      if (needed.insert(operand).second) pending.push_back(operand);
    }
  }
  return {needed.begin(), needed.end()};
}

void Evaluator::requireFixedExtents(const Values& needed) const {
  ExtentValues names;
  for (const Value value : needed) {
    names.merge(namedExtents(builder_[value]));
    if (const FunctionRef& callee = builder_[value].callee) names.merge(namedExtents(*callee));
  }
  // All at once, or the model would be read again for each.
  Extent all;
  for (const auto& entry : names) all += entry.second;
  if (all.isOpen()) throw OpenExtent(all);
}

Tensor Evaluator::evaluate(Value value, const std::string& purpose) {
  if (builder_[value].kind == NodeKind::Constant) return builder_[value].constant;
  if (const auto found = known_.find(value.id); found != known_.end()) return found->second;
  Allowance::spendNodes(kNodesPerEvaluation, builder_.loc());
  const Values nodes = neededFor(value, [&](Value each) { return known_.contains(each.id); });
  if (dependenceOf(value).onExtents) requireFixedExtents(nodes);
  Builder part(builder_.registry(), {}, {}, builder_.loc());
  std::map<Value, Value> copies;
  for (const Value needed : nodes) {
    irc::Node node = builder_[needed];
    if (node.is("random.call_number")) throw dependsOnRandomNumbers(purpose, builder_.loc());
    if (node.kind == NodeKind::Param && !known_.contains(needed.id)) {
      known_[needed.id] = arguments_.value(needed, purpose, builder_.loc());
    }
    if (const auto found = known_.find(needed.id); found != known_.end()) {
      copies[needed] = part.constant(found->second);
      continue;
    }
    for (Value& operand : node.operands) operand = copies.at(operand);
    copies[needed] = part.append(std::move(node));
  }
  const FunctionRef primitives = primitiveForm(*part.finish(copies.at(value)));
  operations_ += interpretedOperations(*primitives);
  if (operations_ > kMaxOperations) {
    throw error(builder_.loc(),
                "{} must be known when the model is read, which is past the limit of {} operations for all such values",
                purpose, kMaxOperations);
  }
  for (const irc::Node& node : primitives->nodes()) {
    if (node.op) Allowance::spendBytes(node.type.size() * byteSize(node.type.dtype()), builder_.loc());
  }
  return known_[value.id] = interpret(*primitives, {}).front();
}

bool Evaluator::isTransparent(Value value) {
  const irc::Node& node = builder_[value];
  const Dependence dependence = dependenceOf(value);
  // No size follows from floats of the data by a formula.
  if (node.type.isTensor() &&
      (dependence.isKnown() || (isFloat(node.type.dtype()) && dependence.inputs > Dependence::Fixed))) {
    return false;
  }
  return std::ranges::all_of(node.operands, [&](Value operand) { return isSmall(builder_[operand].type); });
}

Elements Evaluator::computeElements(Value value) {
  const irc::Node& node = builder_[value];
  if (node.type.isTensor() && dependenceOf(value).isKnown()) return constantElements(evaluate(value, "a size"));
  if (!isTransparent(value)) return unknownElements(node.type);
  std::vector<Elements> operands;
  for (const Value operand : node.operands) operands.push_back(elements_.at(operand.id));
  std::optional<Elements> elements = applySymbolically(node, builder_.nodes(), builder_.registry(), operands);
  return elements ? *std::move(elements) : unknownElements(node.type);
}

const te::Exprs& Evaluator::elementsOf(Value value) {
  const auto isLeaf = [&](Value each) { return elements_.contains(each.id) || !isTransparent(each); };
  for (const Value needed : neededFor(value, isLeaf)) {
    if (!elements_.contains(needed.id)) elements_.emplace(needed.id, computeElements(needed));
  }
  return elements_.at(value.id).front();
}

}  // namespace irc::onnx
