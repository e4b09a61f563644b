// A loop becomes these actions:
//
//   0: run: step += 1; goes = step < steps && condition
//   1: jump to 5 unless goes
//   2: set the extent to the rows that are sure to come, if the data decide how many are stacked
//   3: run the body
//   4: jump to 0
//   5: set the extent to step
//
// The body sees plain tensors, whose offsets in their buffers follow the step: a row of each scanned operand and of
// each stack, and the two slots of each carried value, which it reads and writes by turns. So nothing is copied between
// steps.

#include "ControlFlow.h"

#include <span>
#include <utility>

#include "ir/Loop.h"

namespace irc::plan {
namespace {

using Kind = Action::Kind;

Extent bytesOf(const Type& type) { return type.count() * byteSize(type.dtype()); }

class LoopBuilder {
 public:
  LoopBuilder(PlanBuilder& builder, const Node& node, const Tensors& operands)
      : b_(builder), node_(node), parts_(node), body_(*node.callee), origin_{"loop", node.loc}, operands_(operands) {
    if (parts_.count) {
      count_ = operands_.front();
      operands_ = operands_.subspan(1);
    }
  }

  Tensors run(const std::function<Tensors(const Tensors&)>& addBody) {
    counter_ = b_.addPinned("step", {DType::I64, {}});
    step_ = b_.addCounter(counter_);
    addStage(b_.graph().stages, {.origins = {origin_}}, {}, {{counter_({}), te::Expr(-1)}});
    reads_.push_back(counter_);
    if (parts_.extent) name_ = b_.nameToSet(*parts_.extent);
    for (size_t i = 0; i < parts_.carried.size(); ++i) addCarried(i);
    for (const Type& type : std::span(node_.type.fields()).subspan(parts_.carried.size())) addStack(type);
    for (const te::Tensor& scanned : operands_.subspan(parts_.carried.size(), parts_.scanned.size()))
      scanned_.push_back(reads_.emplace_back(b_.local(scanned)));

    const te::Tensor goes = b_.addPinned("goes", {DType::Bool, {}});
    const te::Tensor rows = name_ && !stacks_.empty() ? b_.addPinned("rows", {DType::I64, {}}) : te::Tensor();
    const size_t advance = b_.addRegion({.isBookkeeping = true}, {}, reads_, [&] { addAdvance(goes, rows); });
    const size_t body =
        b_.addRegion({.title = "the body of a loop"}, parts_.dependsOnData() ? std::nullopt : parts_.steps, reads_,
                     [&] { storeResults(addBody(parameters())); });

    std::vector<Action> actions{{Kind::Run, advance}, {Kind::JumpUnless, 0, goes}};
    if (rows) actions.push_back({Kind::SetExtent, 0, rows, *name_});
    actions.insert(actions.end(), {{Kind::Run, body}, {Kind::Jump, 0}});
    actions[1].target = actions.size();
    if (name_) actions.push_back({Kind::SetExtent, 0, counter_, *name_});
    b_.addControl(std::move(actions), reads_, written_, origin_);
    if (name_) b_.decide(*name_, *parts_.extent, origin_);
    return results_;
  }

 private:
  /// Whether the body gives the carried value back as it is.
  bool staysTheSame(size_t carried) const {
    const Node& result = body_[body_.result()];
    return result.kind == NodeKind::Tuple && result.operands[carried] == body_.params()[1 + carried];
  }

  /// The slot that step number `step` reads. After the last step, the counter is the number of the one that holds the
  /// result.
  te::Tensor slotOf(size_t carried, const Extent& step, Role role) {
    const te::Tensor& slots = slots_[carried];
    const Extent offset = floorMod(step, 2) * slots.extents()[1] * byteSize(slots.dtype());
    return b_.addWithin(slots, typeOf(operands_[carried]), role, offset);
  }

  void addCarried(size_t carried) {
    const te::Tensor& initial = operands_[carried];
    if (staysTheSame(carried) || isEmpty(initial.extents())) {
      slots_.emplace_back();
      return results_.push_back(initial);
    }
    const int64_t line = Machine::kCacheLineBytes / byteSize(initial.dtype());
    slots_.push_back(
        b_.addPinned("carried", {initial.dtype(), {2, ceilDiv(typeOf(initial).count(), Extent(line)) * line}}));
    b_.copy(initial, reads_.emplace_back(slotOf(carried, 0, Role::Temporary)));
    results_.push_back(written_.emplace_back(slotOf(carried, step_, Role::Temporary)));
  }

  void addStack(const Type& type) {
    Extents extents = type.extents();
    if (name_) extents[0] = *name_;
    stacks_.push_back(b_.addPinned("stack", {type.dtype(), extents}));
    results_.push_back(written_.emplace_back(b_.addWithin(stacks_.back(), type, Role::Temporary)));
  }

  void addAdvance(const te::Tensor& goes, const te::Tensor& rows) {
    const auto inside = [&](const te::Tensor& tensor, Role role) { return b_.addWithin(tensor, typeOf(tensor), role); };
    const te::Expr counter = inside(counter_, Role::Output)({});
    const te::Expr next = counter + 1;
    const te::Expr steps = count_ ? b_.read(count_, {}) : te::Expr(*parts_.steps);
    te::Expr holds = next < steps;
    if (parts_.isConditional) {
      holds =
          holds && (slots_[0] ? inside(slots_[0], Role::Input)({te::floorMod(next, 2), 0}) : b_.read(operands_[0], {}));
    }
    std::vector<Store> stores{{inside(goes, Role::Output)({}), holds}};
    // Until the last step, the rows so far may be fewer than the name's range allows. Without a condition all are known
    // at once, so too many are refused at once.
    const te::Expr known = parts_.isConditional ? next + 1 : steps;
    if (rows) stores.push_back({inside(rows, Role::Output)({}), te::maximum(known, name_->min())});
    stores.push_back({counter, next});
    addStage(b_.graph().stages, {.origins = {origin_}}, {}, std::move(stores));
  }

  Tensors parameters() {
    Tensors all{b_.addWithin(counter_, typeOf(counter_), Role::Input)};
    for (size_t i = 0; i < slots_.size(); ++i) all.push_back(slots_[i] ? slotOf(i, step_, Role::Input) : te::Tensor());
    for (size_t i = 0; i < scanned_.size(); ++i) {
      const Type& row = body_[body_.params()[all.size()]].type;
      const Extent number = parts_.isBackwards[i] ? *parts_.steps - 1 - step_ : step_;
      all.push_back(b_.addWithin(scanned_[i], row, Role::Input, number * bytesOf(row)));
    }
    all.resize(body_.params().size());
    return all;
  }

  void storeResults(const Tensors& results) {
    for (size_t i = 0; i < slots_.size(); ++i) {
      if (slots_[i]) b_.copy(results[i], slotOf(i, step_ + 1, Role::Output));
    }
    for (size_t i = 0; i < stacks_.size(); ++i) {
      const Type row = typeOf(results[slots_.size() + i]);
      b_.copy(results[slots_.size() + i], b_.addWithin(stacks_[i], row, Role::Output, step_ * bytesOf(row)));
    }
  }

  PlanBuilder& b_;
  const Node& node_;
  LoopParts parts_;
  const Function& body_;
  Origin origin_;
  /// Without `count_`.
  std::span<const te::Tensor> operands_;
  te::Tensor count_;
  te::Tensor counter_;
  Extent step_;
  /// The named extent that the loop sets.
  std::optional<Extent> name_;
  /// For each carried value, its two slots; none if it never changes.
  Tensors slots_;
  Tensors scanned_;
  Tensors stacks_;
  /// The control stage's inputs and outputs.
  Tensors reads_;
  Tensors written_;
  Tensors results_;
};

}  // namespace

Tensors addBranch(PlanBuilder& builder, const Node& node, const te::Tensor& condition,
                  const std::function<Tensors(size_t)>& addSide) {
  const te::Tensor flag = builder.whole(condition);
  Tensors reads{flag};
  Tensors results;
  for (const Type& type : node.type.leaves()) results.push_back(builder.addPinned("if", type));
  const auto addRegion = [&](size_t side, const char* title) {
    return builder.addRegion({.title = title}, {}, reads, [&] {
      const Tensors values = addSide(side);
      for (size_t i = 0; i < values.size(); ++i)
        builder.copy(values[i], builder.addWithin(results[i], typeOf(results[i]), Role::Output));
    });
  };
  const size_t then = addRegion(0, "the first side of an if");
  const size_t otherwise = addRegion(1, "the second side of an if");
  builder.addControl({{Kind::JumpUnless, 3, flag}, {Kind::Run, then}, {Kind::Jump, 4}, {Kind::Run, otherwise}},
                     std::move(reads), results, {"if", node.loc});
  return results;
}

Tensors addLoop(PlanBuilder& builder, const Node& node, const Tensors& operands,
                const std::function<Tensors(const Tensors&)>& addBody) {
  return LoopBuilder(builder, node, operands).run(addBody);
}

}  // namespace irc::plan
