#include "Emit.h"

#include <algorithm>
#include <functional>
#include <unordered_map>
#include <unordered_set>

#include "Routine.h"
#include "StageEmitter.h"
#include "stage/Accesses.h"
#include "te/Guarded.h"
#include "te/OpenBounds.h"

namespace irc::loop {
namespace {

constexpr int64_t kScratchAlignment = Machine::kCacheLineBytes;

class KernelEmitter {
 public:
  explicit KernelEmitter(const plan::Graph& graph)
      : graph_(graph),
        ir_(result_.kernel),
        values_(ir_, graph.target,
                {[this](const te::Tensor& tensor, bool written) { return locate(tensor, written); },
                 [this](const Extent& name) { return bufferOf(name); }}) {}

  EmittedKernel run(const te::Exprs& taskAxes, std::span<const StageSchedule> stages,
                    std::span<const StageSchedule> fills, const std::optional<plan::Kernel::InnerLoop>& innerLoop) {
    for (const StageSchedule& schedule : stages) findStarts(schedule.stage());
    const bool ownTasks = taskAxes.empty() && stages.size() == 1;
    const Extents shape = ownTasks ? StageEmitter(ir_, values_, stages[0]).taskShape() : plan::sizes(taskAxes);
    const Extent tasks = shape.product();
    // The tasks that write a tensor also fill its border, which even an empty tensor has.
    result_.kernel.tasks = fills.empty() ? tasks : maximum(tasks, 1);
    const size_t kept =
        taskAxes.empty() ? 0 : countKeptStages(stages, innerLoop ? innerLoop->begin : stages.size(), taskAxes.back());
    if (kept > 0) result_.kernel.scratchBytes = kScratchAlignment;
    const Id begin = ir_.pure({.opcode = Opcode::TaskBegin});
    const Id end = ir_.pure({.opcode = Opcode::TaskEnd});
    for (const StageSchedule& fill : fills) emitShare(fill, begin, end);
    ir_.loop("task", begin, tasks == result_.kernel.tasks ? end : atMost(end, tasks), [&](Id id) {
      taskDepth_ = ir_.depth();
      const te::Expr task = te::axis("task", tasks);
      values_.bind(task, id);
      te::Exprs indices = te::unflatten(task, shape);
      for (size_t i = 0; i < indices.size(); ++i) {
        // An axis of its own keeps the simplifier from joining the digits again.
        const Id digit = values_.emit(te::simplify(indices[i]));
        indices[i] = ownTasks ? te::axis("task", shape[i]) : taskAxes[i];
        values_.bind(indices[i], digit);
      }
      if (kept > 0) {
        unlessKept(te::simplify(te::floorDiv(task, maximum(shape.back(), 1)) + 1),
                   [&] { emitStages(stages.first(kept), indices); });
      }
      if (!innerLoop) return emitStages(stages.subspan(kept), indices);
      emitStages(stages.first(innerLoop->begin).subspan(kept), indices);
      emitInnerLoop(*innerLoop, stages.first(innerLoop->end).subspan(innerLoop->begin), indices);
      emitStages(stages.subspan(innerLoop->end), indices);
    });
    ir_.finish();
    appendExtents();
    return std::move(result_);
  }

  EmittedKernel run(const Routine& routine) {
    result_.kernel.tasks = routine.tasks;
    const auto valueOf = [&](const Extent& extent) { return Reg(ir_, values_.emit(extent)); };
    const auto arrayOf = [&](bool written) {
      return [&, written](const te::Tensor& tensor) {
        const Place place = locate(tensor, written);
        return Array{place.buffer, valueOf(place.offset), tensor.dtype(), tensor.name()};
      };
    };
    const Reg begin(ir_, ir_.pure({.opcode = Opcode::TaskBegin}));
    const Reg end(ir_, ir_.pure({.opcode = Opcode::TaskEnd}));
    forRange("task", begin, end, [&](Reg task) { routine.write({task, valueOf, arrayOf(false), arrayOf(true)}); });
    ir_.finish();
    appendExtents();
    return std::move(result_);
  }

 private:
  /// The first stages, up to `most`, if they fill scratch memory alike for every step of `axis`, and nothing later
  /// writes it.
  size_t countKeptStages(std::span<const StageSchedule> stages, size_t most, const te::Expr& axis) const {
    if (axis.size() == 1) return 0;
    std::vector<te::Tensor> filled;
    size_t count = 0;
    for (const StageSchedule& schedule : stages) {
      const te::Exprs parts = schedule.stage().expressions();
      bool isKept = count < most && &schedule == &stages[count] &&
                    std::none_of(parts.begin(), parts.end(), [&](const te::Expr& e) { return e.dependsOn(axis); });
      for (const te::Tensor& view : schedule.stage().writes()) isKept &= graph_[view].role == plan::Role::Scratch;
      for (const te::Tensor& view : schedule.stage().writes()) {
        const te::Tensor& tensor = graph_.storage(view);
        if (isKept) filled.push_back(tensor);
        if (!isKept && std::find(filled.begin(), filled.end(), tensor) != filled.end()) return 0;
      }
      count += isKept ? 1 : 0;
    }
    return count;
  }

  /// Runs `fill` unless this thread's last task had the same `key`, which is above 0.
  void unlessKept(const te::Expr& key, const std::function<void()>& fill) {
    const Id wanted = values_.emit(key);
    const Id start = ir_.constant(0);
    const Id held =
        ir_.append({.opcode = Opcode::Load, .args = {start}, .buffer = kScratch, .active = 1, .name = "kept"});
    ir_.branch(ir_.apply(te::Op::Ne, DType::Bool, {held, wanted}), [&] {
      fill();
      ir_.append({.opcode = Opcode::Store, .args = {start, wanted}, .buffer = kScratch, .active = 1, .name = "kept"});
    });
  }

  void emitStages(std::span<const StageSchedule> stages, const te::Exprs& taskIndices) {
    for (const StageSchedule& schedule : stages) {
      const plan::Stage& stage = schedule.stage();
      carried_ = stage.sequential.defined() ? graph_.storage(stage.stores[0].tensor()) : te::Tensor();
      ir_.branch(values_.emit(conditionOf(stage)), [&] { StageEmitter(ir_, values_, schedule).emit(taskIndices); });
    }
  }

  /// The test that all tiles of a fallback would make alike; otherwise true.
  static te::Expr conditionOf(const plan::Stage& stage) {
    const te::Expr& guard = stage.stores[0].guard;
    const auto shares = [&](const plan::Store& store) { return store.guard.defined() && store.guard.same(guard); };
    const bool isUniform = stage.isFallback() && std::ranges::all_of(stage.stores, shares) && !guard.hasReduce() &&
                           plan::axesUsed(guard, stage.axes).empty();
    return isUniform ? guard.arg(0) : te::integer(DType::Bool, 1);
  }

  void emitInnerLoop(const plan::Kernel::InnerLoop& inner, std::span<const StageSchedule> stages,
                     const te::Exprs& taskIndices) {
    for (const StageSchedule& schedule : stages) {
      for (const te::Tensor& view : schedule.stage().writes()) rewritten_.insert(graph_.storage(view).id());
    }
    const auto emitStep = [&] {
      stageDepth_ = ir_.depth();
      if (stages.size() == 1) return emitStages(stages, taskIndices);
      for (const StageSchedule& schedule : stages) {
        // Equal loads are made once while they are visible, so a block of its own hides a stage's from the next.
        ir_.loop("stage", ir_.constant(0), ir_.constant(1), [&](Id) {
          stageDepth_ = ir_.depth();
          emitStages({&schedule, 1}, taskIndices);
        });
      }
    };
    const te::Expr condition = inner.condition.defined() ? inner.condition : te::integer(DType::Bool, 1);
    if (const te::Expr column = raggedColumn(condition, inner.axis); column.defined()) {
      emitRaggedRows(inner.axis, column, condition, emitStep);
    } else {
      emitSteps(inner.axis, condition, emitStep);
    }
    rewritten_.clear();
  }

  /// What the condition says of the first and last step becomes the loop's bounds.
  void emitSteps(const te::Expr& axis, const te::Expr& condition, const std::function<void()>& emit) {
    const te::StepRange range = te::rangeOf(condition, axis);
    ir_.guard(values_.emit(te::simplify(range.begin < range.end)), [&] {
      const Id first = values_.emit(range.begin);
      ir_.loop(axis.name(), first, values_.emit(range.end), [&](Id step) {
        values_.bind(axis, step);
        emitWhere(range.rest, emit);
      });
    });
  }

  /// The remainder `axis % width`, if the condition keeps it below a length that data gives.
  static te::Expr raggedColumn(const te::Expr& condition, const te::Expr& axis) {
    for (const te::Expr& part : te::conjuncts(condition)) {
      if (part.op() != te::Op::Lt || !part.arg(1).hasLoad()) continue;
      const te::Expr& column = part.arg(0);
      if (column.op() == te::Op::FloorMod && column.arg(0).same(axis) && te::asExtent(column.arg(1))) return column;
    }
    return {};
  }

  /// Takes the steps row by row, so that the loop over each row ends at its length.
  void emitRaggedRows(const te::Expr& axis, const te::Expr& remainder, const te::Expr& condition,
                      const std::function<void()>& emit) {
    const Extent width = te::asExtent(remainder.arg(1)).value_or(1);
    const te::Expr row = te::axis("row", ceilDiv(axis.size(), width));
    const te::Expr column = te::axis("column", width);
    const te::ExprMap<te::Expr> parts{
        {remainder, column}, {te::floorDiv(axis, remainder.arg(1)), row}, {axis, row * width + column}};
    const te::Expr inRow = te::simplify(te::substitute(condition && axis < axis.size(), parts));
    emitSteps(row, te::integer(DType::Bool, 1), [&] {
      emitSteps(column, inRow, [&] {
        for (const auto& [part, value] : parts) values_.bind(part, values_.emit(value));
        emit();
      });
    });
  }

  /// That an index equals its clamp takes one unsigned comparison, and where it does the clamp is not computed.
  void emitWhere(const te::Expr& condition, const std::function<void()>& emit) {
    te::Expr test = te::integer(DType::Bool, 1);
    std::vector<std::pair<te::Expr, te::Expr>> inside;
    for (te::Expr part : te::conjuncts(condition)) {
      for (size_t side = 0; side < 2 && part.op() == te::Op::Eq; ++side) {
        const std::optional<te::Clamped> clamped = te::asClamped(part.arg(side));
        if (!clamped || !clamped->value.same(part.arg(1 - side))) continue;
        inside.emplace_back(part.arg(side), clamped->value);
        part = te::cast(DType::U64, clamped->value) < te::cast(DType::U64, maximum(clamped->last + 1, 1));
      }
      test = test && part;
    }
    ir_.branch(values_.emit(te::simplify(test)), [&] {
      for (const auto& [clamp, value] : inside)
        values_.bind(clamp, values_.emit(values_.define("inside", Extent::kLargest, value)));
      emit();
    });
  }

  void findStarts(const plan::Stage& stage) {
    for (const te::Expr& access : te::collect(stage.expressions(), te::Op::Load)) {
      const te::Tensor& tensor = graph_.storage(access.tensor());
      const bool isFixed = !access.isOpen() && plan::isInside(access);
      const int64_t first = isFixed ? std::max<int64_t>(plan::offsetOf(access).bounds().min, 0) : 0;
      int64_t& start = starts_.try_emplace(tensor.id(), INT64_MAX).first->second;
      start = std::min(start, first * byteSize(tensor.dtype()));
    }
  }

  Id atMost(Id task, const Extent& limit) {
    const te::Expr axis = te::axis("task", result_.kernel.tasks + 1);
    values_.bind(axis, task);
    return values_.emit(te::minimum(axis, limit));
  }

  /// A thread fills the part of a border that lies beside the part of the tensor that it computes.
  void emitShare(const StageSchedule& fill, Id begin, Id end) {
    StageEmitter stage(ir_, values_, fill);
    const Extent parts = stage.taskShape().product();
    const auto partAt = [&](Id task) {
      const te::Expr axis = te::axis("task", result_.kernel.tasks + 1);
      values_.bind(axis, task);
      return values_.emit(te::simplify(te::floorDiv(axis * parts, maximum(result_.kernel.tasks, 1))));
    };
    const Id first = partAt(begin);
    ir_.loop("part", first, partAt(end), [&](Id id) {
      const te::Expr part = te::axis("part", parts);
      values_.bind(part, id);
      stage.emit({part});
    });
  }

  Place locate(const te::Tensor& view, bool written) {
    const te::Tensor& tensor = graph_.storage(view);
    Kernel& kernel = result_.kernel;
    const auto [entry, isNew] = places_.try_emplace(tensor.id());
    Place& place = entry->second;
    if (isNew && graph_[tensor].role == plan::Role::Scratch) {
      place = {kScratch, kernel.scratchBytes, 0};
      // Room for the largest block keeps the later offsets constant.
      constexpr int64_t kSmallBlock = 1 << 20;
      const Extent bytes = allocatedBytes(tensor);
      kernel.scratchBytes +=
          ceilDiv(bytes.max() <= kSmallBlock ? bytes.max() : bytes, kScratchAlignment) * kScratchAlignment;
    } else if (isNew) {
      place = {static_cast<int>(kernel.params.size()), graph_[tensor].offset - starts_[tensor.id()], 0};
      result_.offsets.push_back(starts_[tensor.id()]);
      kernel.params.push_back({tensor.name()});
      result_.tensors.push_back(tensor);
    }
    if (written) place.depth = taskDepth_;
    if (written && place.buffer != kScratch) kernel.params[place.buffer].written = true;
    const int depth = tensor == carried_ ? ir_.depth() : rewritten_.contains(tensor.id()) ? stageDepth_ : place.depth;
    const plan::Role role = graph_[tensor].role;
    return {place.buffer, place.offset, depth, view.isOpen() && view != tensor,
            role == plan::Role::Temporary || role == plan::Role::Scratch};
  }

  /// Counts down from below `kScratch`, until `appendExtents` knows how many tensors come first.
  int bufferOf(const Extent& name) {
    std::vector<Extent>& names = result_.extents;
    const auto number = std::ranges::find(names, name) - names.begin();
    if (number == std::ssize(names)) names.push_back(name);
    return kScratch - 1 - static_cast<int>(number);
  }

  void appendExtents() {
    Kernel& kernel = result_.kernel;
    for (Instr& instr : kernel.instrs) {
      if (instr.buffer < kScratch) instr.buffer = static_cast<int>(kernel.params.size()) + kScratch - 1 - instr.buffer;
    }
    for (const Extent& name : result_.extents) kernel.params.push_back({name.name()});
  }

  const plan::Graph& graph_;
  EmittedKernel result_;
  IrBuilder ir_;
  Values values_;
  std::unordered_map<uint64_t, Place> places_;
  /// The first byte of each tensor that the stages touch.
  std::unordered_map<uint64_t, int64_t> starts_;
  int taskDepth_ = 0;
  /// What the current stage both writes and reads. Its loads stay where they are, even at a fixed index.
  te::Tensor carried_;
  /// Within the inner loop: the tensors that it writes, whose loads stay in the block of the current stage.
  std::unordered_set<uint64_t> rewritten_;
  int stageDepth_ = 0;
};

}  // namespace

Extent allocatedBytes(const te::Tensor& tensor) {
  const int64_t spare = tensor.isOpen() ? kSpareBytes : byteSize(tensor.dtype()) < 4 ? 3 : 0;
  return tensor.extents().product() * byteSize(tensor.dtype()) + spare;
}

EmittedKernel emitKernel(const plan::Graph& graph, const te::Exprs& taskAxes, std::span<const StageSchedule> stages,
                         std::span<const StageSchedule> fills,
                         const std::optional<plan::Kernel::InnerLoop>& innerLoop) {
  return KernelEmitter(graph).run(taskAxes, stages, fills, innerLoop);
}

EmittedKernel emitKernel(const plan::Graph& graph, const Routine& routine) { return KernelEmitter(graph).run(routine); }

}  // namespace irc::loop
