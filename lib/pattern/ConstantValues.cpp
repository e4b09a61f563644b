#include "ConstantValues.h"

#include <algorithm>

#include "interp/OpenNodes.h"
#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"

namespace irc {

ConstantValues::ConstantValues(const Function& fn) : fn_(fn) {
  constexpr int64_t kMaxElements = 1 << 16;
  computable_.reserve(fn.nodes().size());
  for (const Node& node : fn.nodes()) {
    const bool source = node.constant.defined() || (node.kind == NodeKind::Op && !node.op->external);
    computable_.push_back(
        source && std::all_of(node.operands.begin(), node.operands.end(), [&](Value v) { return computable_[v.id]; }) &&
        node.type.isTensor() && !isOpen(node, fn.nodes()) && node.type.size() <= kMaxElements);
  }
}

const Tensor* ConstantValues::tensor(Value value) {
  const auto known = [&](Value v) -> const Tensor* {
    if (fn_[v].constant.defined()) return &fn_[v].constant;
    const auto found = computed_.find(v.id);
    return found != computed_.end() ? &found->second : nullptr;
  };
  if (!computable_[value.id]) return known(value);
  for (Values pending{value}; !pending.empty();) {
    const Value next = pending.back();
    if (known(next)) {
      pending.pop_back();
      continue;
    }
    std::vector<Tensor> inputs;
    for (Value operand : fn_[next].operands) {
      known(operand) ? inputs.push_back(*known(operand)) : pending.push_back(operand);
    }
    if (pending.back() == next) {
      computed_[next.id] = interpret(*isolate(fn_[next], fn_.nodes(), fn_.registry()), inputs).front();
    }
  }
  return known(value);
}

std::optional<double> ConstantValues::scalar(Value value) {
  const Tensor* data = fn_[value].type.count() == 1 ? tensor(value) : nullptr;
  return data ? std::optional(data->real(0)) : std::nullopt;
}

}  // namespace irc
