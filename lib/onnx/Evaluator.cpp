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

bool Evaluator::dependsOnParams(Value value) {
  while (dependsOnParams_.size() <= value.id) {
    const irc::Node& node = builder_.nodes()[dependsOnParams_.size()];
    dependsOnParams_.push_back(node.kind == NodeKind::Param ||
                               std::ranges::any_of(node.operands, [&](Value v) { return dependsOnParams_[v.id]; }));
  }
  return dependsOnParams_[value.id];
}

Values Evaluator::neededFor(Value root) const {
  std::set<Value> needed{root};
  Values pending{root};
  while (!pending.empty()) {
    const Value value = pending.back();
    pending.pop_back();
    if (known_.contains(value.id)) continue;
    for (const Value operand : builder_[value].operands) {
      if (needed.insert(operand).second) pending.push_back(operand);
    }
  }
  return {needed.begin(), needed.end()};
}

Tensor Evaluator::evaluate(Value value, const std::string& purpose) {
  if (builder_[value].kind == NodeKind::Constant) return builder_[value].constant;
  if (const auto found = known_.find(value.id); found != known_.end()) return found->second;
  Allowance::spendNodes(kNodesPerEvaluation, builder_.loc());
  Builder part(builder_.registry(), {}, {}, builder_.loc());
  std::map<Value, Value> copies;
  for (const Value needed : neededFor(value)) {
    irc::Node node = builder_[needed];
    if (node.kind == NodeKind::Param && !known_.contains(needed.id)) {
      known_[needed.id] = paramValue_(needed, purpose, builder_.loc());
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

}  // namespace irc::onnx
