#include "Evaluator.h"

#include <algorithm>
#include <map>
#include <set>

#include "irc/interp/Interpreter.h"

namespace irc::onnx {
namespace {

/// Over all the intermediate tensors of one evaluation.
constexpr int64_t kMaxComputedElements = int64_t{1} << 26;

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
  Builder part(builder_.registry());
  std::map<Value, Value> copies;
  int64_t budget = kMaxComputedElements;
  for (const Value needed : neededFor(value)) {
    irc::Node node = builder_[needed];
    if (node.kind == NodeKind::Param && !known_.contains(needed.id)) {
      known_[needed.id] = paramValue_(needed, purpose, builder_.loc());
    }
    if (const auto found = known_.find(needed.id); found != known_.end()) {
      copies[needed] = part.constant(found->second);
      continue;
    }
    for (const Type& leaf : node.type.leaves()) {
      if (node.kind != NodeKind::Constant) budget -= leaf.size();
      if (budget < 0) {
        throw error(builder_.loc(),
                    "{} must be known when the model is read, and takes more than {} elements to compute", purpose,
                    kMaxComputedElements);
      }
    }
    for (Value& operand : node.operands) operand = copies.at(operand);
    copies[needed] = part.append(std::move(node));
  }
  return known_[value.id] = interpret(*part.finish(copies.at(value)), {}).front();
}

}  // namespace irc::onnx
