#include "KernelShape.h"

#include <algorithm>

#include "support/Polynomial.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

class ShapeWriter {
 public:
  explicit ShapeWriter(const Graph& graph) : graph_(graph) {}

  KernelShape take() { return std::move(shape_); }

  template <typename... Numbers>
  void addNumbers(Numbers... numbers) {
    (shape_.words.push_back(static_cast<int64_t>(numbers)), ...);
  }

  /// An expression is spelled out once, and then stands as its number.
  void add(const te::Expr& e) {
    constexpr int kUndefined = -1;
    constexpr int kNew = -2;
    if (!e.defined()) return addNumbers(kUndefined);
    const auto [entry, isNew] = numbers_.try_emplace(e, numbers_.size());
    if (!isNew) return addNumbers(entry->second);
    addNumbers(kNew, e.op(), e.dtype(), e.op() == te::Op::Axis ? 0 : e.integer());
    addExtent(e.size());
    if (e.op() == te::Op::Load) add(e.tensor());
    add(e.args());
  }

  void add(const te::Exprs& list) {
    addNumbers(list.size());
    for (const te::Expr& e : list) add(e);
  }

  void add(const std::vector<loop::StageSchedule>& schedules) {
    addNumbers(schedules.size());
    for (const loop::StageSchedule& schedule : schedules) {
      const Stage& stage = schedule.stage();
      addNumbers(stage.stores.size(), schedule.levels().size(), schedule.streams());
      add(stage.axes);
      add(stage.sequential);
      for (const Store& store : stage.stores) add(te::Exprs{store.target, store.value, store.guard});
      for (const loop::StageSchedule::Level& level : schedule.levels()) {
        add(level.axis);
        addNumbers(level.reduces, level.step, level.extent, level.kind, level.tail);
      }
      add(schedule.prefetches());
    }
  }

 private:
  void addExtent(const Extent& extent) {
    if (!extent.isOpen()) return addNumbers(extent.value());
    const std::string& text = Polynomial::keyOf(extent);
    addNumbers(-std::ssize(text));
    shape_.words.insert(shape_.words.end(), text.begin(), text.end());
  }

  void add(const te::Tensor& view) {
    const te::Tensor& tensor = graph_.storage(view);
    const size_t number = std::ranges::find(shape_.tensors, tensor) - shape_.tensors.begin();
    if (number == shape_.tensors.size()) shape_.tensors.push_back(tensor);
    const Role role = graph_[tensor].role;
    // Lowering reads an open tensor by its role, and trusts its views.
    addNumbers(number, tensor.isOpen() || role == Role::Scratch ? role : Role::Input,
               tensor.isOpen() && view != tensor);
    addNumbers(view.rank());
    for (const Extent& extent : view.extents()) addExtent(extent);
  }

  const Graph& graph_;
  KernelShape shape_;
  te::ExprMap<size_t> numbers_;
};

}  // namespace

KernelShape shapeOf(const Graph& graph, const ScheduledKernel& scheduled) {
  ShapeWriter writer(graph);
  writer.add(scheduled.kernel.axes);
  writer.add(scheduled.stages);
  writer.add(scheduled.fills);
  if (const std::optional<Kernel::InnerLoop>& inner = scheduled.innerLoop) {
    writer.add(te::Exprs{inner->axis, inner->condition});
    writer.addNumbers(inner->begin, inner->end);
  }
  return writer.take();
}

}  // namespace irc::schedule
