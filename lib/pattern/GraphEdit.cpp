#include "GraphEdit.h"

namespace irc {

Objection GraphEdit::replace(Value old, const std::function<Value(Builder&)>& build) {
  if (!draft_) {
    draft_.emplace(fn_->registry());
    for (const Node& node : fn_->nodes()) draft_->append(node);
  }
  const Node& node = (*fn_)[old];
  Planned plan{.begin = static_cast<uint32_t>(draft_->nodes().size())};
  draft_->setLoc(node.loc);
  try {
    plan.result = build(*draft_);
  } catch (const Error& failure) {
    return "the replacement does not type-check: " + failure.diagnostic().message;
  } catch (OpenExtent& open) {
    open.blame("the replacement", node.loc);
    return open.what();
  }
  plan.end = static_cast<uint32_t>(draft_->nodes().size());

  const auto usable = [&](Value value) { return value < old || (value.id >= plan.begin && value.id < plan.end); };
  bool ordered = usable(plan.result);
  for (uint32_t id = plan.begin; id < plan.end; ++id) {
    for (Value operand : (*draft_)[{id}].operands) ordered = ordered && usable(operand);
  }
  if (!ordered) return "the replacement uses the value that it replaces, or a later one";
  if (const Type type = draft_->type(plan.result); type != node.type) {
    return fmt::format("the replacement has type {}, not {}", type, node.type);
  }
  planned_[old] = plan;
  return std::nullopt;
}

FunctionRef GraphEdit::finish() const {
  if (planned_.empty()) return fn_;
  Builder b(fn_->registry(), fn_->name(), fn_->attrs(), fn_->loc());
  Values renamed(draft_->nodes().size());
  const auto copy = [&](uint32_t id, const SourceLoc& loc) {
    Node node = (*draft_)[{id}];
    node.loc = loc;
    for (Value& operand : node.operands) operand = renamed[operand.id];
    const bool resolves = node.kind == NodeKind::Field && b[node.operands[0]].kind == NodeKind::Tuple;
    renamed[id] = resolves ? b.field(node.operands[0], node.field) : b.append(std::move(node));
  };
  auto next = planned_.begin();
  for (uint32_t id = 0; id < fn_->nodes().size(); ++id) {
    // A replacement takes the place of the old value, so that profiles and remarks point into the model.
    const SourceLoc& loc = (*fn_)[{id}].loc;
    if (next == planned_.end() || next->first.id != id) {
      copy(id, loc);
      continue;
    }
    const Planned& plan = next++->second;
    for (uint32_t added = plan.begin; added < plan.end; ++added) copy(added, loc);
    renamed[id] = renamed[plan.result.id];
  }
  return b.finish(renamed[fn_->result().id]);
}

}  // namespace irc
