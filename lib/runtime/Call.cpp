#include "Call.h"

#include "Pages.h"
#include "System.h"

namespace irc::runtime {
namespace {

void evaluate(const Model& model, Workspace& workspace, int64_t index, bool& overflows) {
  const Formula& formula = model.formulas[index];
  if (formula.op == Formula::Given) return;
  workspace.values[index] = formula.op == Formula::Constant
                                ? formula.a
                                : calculate(formula.op, workspace[formula.a], workspace[formula.b], overflows);
}

Status refuseExtents(Workspace& workspace, int64_t guard) {
  workspace.failure.number = guard;
  return BadExtent;
}

Status testGuard(const Model& model, Workspace& workspace, int64_t index) {
  const Guard& guard = model.guards[index];
  const int64_t value = workspace[guard.value];
  return value >= workspace[guard.least] && value <= workspace[guard.most] ? Success : refuseExtents(workspace, index);
}

/// Copies the open extents of the inputs and states to the first values. Those of a state that is not set are -1.
Status takeGivenExtents(const Model& model, const Call& call, Workspace& workspace) {
  int64_t* given = workspace.values;
  for (int64_t i = 0; i < model.output(0); ++i) {
    const bool isHeld = call.session && i >= model.inputCount;
    const int64_t* shape = isHeld             ? heldShape(*call.session, i - model.inputCount)
                           : call.inputShapes ? call.inputShapes[i]
                                              : nullptr;
    const Table<Quantity> extents = model.shapeOf(i);
    for (int64_t axis = 0; axis < extents.size; ++axis) {
      if (isNumber(extents[axis])) {
        if (shape && shape[axis] != extents[axis]) return refuseExtents(workspace, -1);
        continue;
      }
      if (!shape && !isHeld) return NullTensor;
      const int64_t extent = shape ? shape[axis] : -1;
      if (!workspace.isMeasured || *given != extent) {
        *given = extent;
        workspace.isMeasured = false;
      }
      ++given;
    }
  }
  return Success;
}

bool overlap(const Block& a, const Block& b) {
  const uintptr_t distance = reinterpret_cast<uintptr_t>(a.start) - reinterpret_cast<uintptr_t>(b.start);
  return a.bytes > 0 && b.bytes > 0 &&
         (distance < static_cast<uintptr_t>(b.bytes) || -distance < static_cast<uintptr_t>(a.bytes));
}

/// The launches of one call, and the memory that they get.
class Execution {
 public:
  Execution(const Model& model, const Call& call, Workspace& workspace)
      : model_(model), call_(call), workspace_(workspace), tensors_(workspace.blocks + FirstTensorBlock) {}

  Status run() {
    if (const Status status = bindBlocks()) return status;
    for (int64_t i = 0; i < model_.arguments.size; ++i) resolve(i);
    if (const Status status = walk()) return status;
    return testChecks();
  }

 private:
  Status bindBlocks() {
    if ((model_.inputCount > 0 && !call_.inputs) || (model_.outputCount > 0 && !call_.outputs)) return NullTensor;
    workspace_.blocks[WeightsBlock].start = static_cast<char*>(const_cast<void*>(call_.weights));
    for (int64_t i = 0; i < model_.inputCount; ++i) {
      if (!bind(i, const_cast<void*>(call_.inputs[i]), workspace_[model_.tensors[i].bytes])) return NullTensor;
    }
    for (int64_t i = 0; i < model_.outputCount; ++i) {
      if (const Status status = bindOutput(i)) return status;
    }
    for (int64_t i = 0; i < model_.states.size; ++i) {
      Block& input = tensors_[model_.stateInput(i)];
      if (const Status status = prepareState(model_, workspace_, *call_.session, i, input)) return status;
      tensors_[model_.stateOutput(i)] = input;
      if (model_.states[i].isInPlace) continue;
      if (const Status status = fitOutput(model_.outputCount + i)) return status;
    }
    if (workspace_.placedThreads >= call_.threads) return Success;
    for (int64_t i = 0; i < model_.regions.size; ++i) {
      if (const Status status = placeRegion(model_, workspace_, i, call_.threads)) return status;
    }
    workspace_.placedThreads = call_.threads;
    return Success;
  }

  bool bind(int64_t tensor, void* start, int64_t bytes) {
    const bool isEmpty = bytes < model_.tensors[tensor].elementBytes;
    tensors_[tensor] = isEmpty ? Block{workspace_.nothing, 0} : Block{static_cast<char*>(start), bytes};
    return tensors_[tensor].start != nullptr;
  }

  Status bindOutput(int64_t index) {
    const int64_t tensor = model_.output(index);
    const Quantity size = model_.tensors[tensor].bytes;
    const int64_t needed = workspace_[size];
    int64_t bytes = needed;
    if (call_.capacities) {
      const int64_t room = call_.capacities[index] < INT64_MAX ? call_.capacities[index] : INT64_MAX;
      if (room < needed || model_.isLate(size)) bytes = room;
    } else if (!isNumber(size)) {
      return NullTensor;
    }
    if (!bind(tensor, call_.outputs[index], bytes)) return NullTensor;
    for (int64_t i = 0; i < model_.inputCount + index; ++i) {
      const int64_t other = i < model_.inputCount ? i : i + model_.states.size;
      if (overlap(tensors_[tensor], tensors_[other])) return OverlappingTensors;
    }
    return bytes < needed ? fitOutput(index) : Success;
  }

  /// Sees to it that an output, which may be a state's, has room for its present size.
  Status fitOutput(int64_t index) {
    const int64_t bytes = workspace_[model_.tensors[model_.output(index)].bytes];
    Block& block = tensors_[model_.output(index)];
    const bool isState = index >= model_.outputCount;
    if (!isState && bytes <= block.bytes) return Success;
    workspace_.failure = {index, static_cast<uint64_t>(bytes)};
    if (!isState && !call_.growOutput) return SmallOutput;
    block = isState ? reserveNextState(*call_.session, index - model_.outputCount, bytes)
                    : call_.growOutput(call_.context, index, bytes);
    return block.start ? Success : OutOfMemory;
  }

  /// An address that an earlier call has left is not written again, which keeps it in the workers' caches.
  void resolve(int64_t index) {
    const Argument& argument = model_.arguments[index];
    const auto start = reinterpret_cast<uintptr_t>(workspace_.blocks[argument.block].start);
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    void* address = reinterpret_cast<void*>(start + workspace_[argument.position] + argument.offset);
    if (!workspace_.isCached || workspace_.addresses[index] != address) workspace_.addresses[index] = address;
  }

  Status setExtent(const Update* update, const void* source) {
    workspace_.isMeasured = false;
    for (bool overflows = false;; ++update) {
      if (overflows && update->kind > Update::OfGuard) return refuseExtents(workspace_, -1);
      const int64_t index = update->index;
      Status status = Success;
      switch (update->kind) {
        case Update::Assign: __builtin_memcpy(&workspace_.values[index], source, sizeof(int64_t)); break;
        case Update::OfFormula: evaluate(model_, workspace_, index, overflows); break;
        case Update::OfGuard: status = testGuard(model_, workspace_, index); break;
        case Update::OfRegion: status = placeRegion(model_, workspace_, index, call_.threads); break;
        case Update::OfOutput: status = fitOutput(index); break;
        case Update::OfArgument: resolve(index); break;
        case Update::End: return Success;
      }
      if (status) return status;
    }
  }

  uint64_t callNumber() {
    if (!isCounted_) number_ = __atomic_fetch_add(call_.earlierCalls, 1, __ATOMIC_RELAXED);
    isCounted_ = true;
    return number_;
  }

  bool wantsCrew(int64_t tasks) const {
    return call_.team && tasks > 1 && call_.threads > 1 && call_.team->size() >= call_.threads;
  }

  Status walkWithCrew(int64_t first) {
    struct Rest {
      Execution& execution;
      int64_t first;
      Status status;
    } rest{*this, first, Success};
    const auto body = [](void* context, Crew& crew) {
      Rest& rest = *static_cast<Rest*>(context);
      rest.status = rest.execution.walk(rest.first, &crew);
    };
    withCrew(*call_.team, body, &rest);
    return rest.status;
  }

  Status walk(int64_t first = 0, Crew* crew = nullptr) {
    const Block& scratch = workspace_.blocks[model_.regionBlock(ScratchRegion)];
    const Quantity scratchBytes = model_.regions[ScratchRegion].bytes;
    int64_t clock = call_.times ? sys::nanoseconds() : 0;
    for (int64_t next = first; next < model_.launches.size;) {
      const int64_t index = next++;
      const Launch& launch = model_.launches[index];
      void* const* buffers = workspace_.addresses + launch.firstArgument;
      if (launch.action == Launch::Kernel) {
        if (!crew && wantsCrew(workspace_[launch.operand])) return walkWithCrew(index);
        const int64_t stride = roundUp(workspace_[scratchBytes], kPartAlignment);
        runJob({launch.kernel, buffers, workspace_[launch.operand], scratch.start, stride}, call_.threads, crew);
      } else if (launch.action == Launch::External) {
        if (!call_.external(call_.context, index, buffers)) return ExternalFailure;
      } else if (launch.action == Launch::SetExtent) {
        if (const Status status = setExtent(&model_.updates[launch.operand], buffers[0])) return status;
      } else if (launch.action == Launch::CallNumber) {
        *static_cast<uint64_t*>(buffers[0]) = callNumber();
      } else if (launch.action == Launch::Jump || *static_cast<const char*>(buffers[0]) == 0) {
        next = launch.operand;
      }
      if (call_.times) {
        const int64_t now = sys::nanoseconds();
        call_.times[index].nanoseconds += now - clock;
        ++call_.times[index].repeats;
        clock = now;
      }
    }
    return Success;
  }

  Status testChecks() {
    const char* arena = workspace_.blocks[model_.regionBlock(ArenaRegion)].start;
    for (int64_t i = 0; i < model_.checks.size; ++i) {
      const uint64_t value = *reinterpret_cast<const uint64_t*>(arena + workspace_[model_.checks[i].position]);
      if (value < static_cast<uint64_t>(workspace_[model_.checks[i].limit])) continue;
      workspace_.failure = {i, value};
      return BadIndex;
    }
    return Success;
  }

  const Model& model_;
  const Call& call_;
  Workspace& workspace_;
  Block* tensors_;
  bool isCounted_ = false;
  uint64_t number_ = 0;
};

}  // namespace

Status measure(const Model& model, const Call& call, Workspace& workspace) {
  if (model.formulas.size == 0 && model.guards.size == 0 && !call.inputShapes) return Success;
  if (const Status status = takeGivenExtents(model, call, workspace)) return status;
  if (workspace.isMeasured) return Success;

  workspace.placedThreads = 0;
  bool overflows = false;
  for (int64_t i = 0; i < model.formulas.size; ++i) evaluate(model, workspace, i, overflows);
  for (int64_t i = 0; i < model.guards.size; ++i) {
    const Guard& guard = model.guards[i];
    if (model.isLate(guard.value) || model.isLate(guard.least) || model.isLate(guard.most)) continue;
    if (const Status status = testGuard(model, workspace, i)) return status;
  }
  if (overflows) return refuseExtents(workspace, -1);
  workspace.isMeasured = true;
  return Success;
}

Status execute(const Model& model, const Call& call, Workspace& workspace) {
  return Execution(model, call, workspace).run();
}

void writeShape(const Model& model, const Workspace& workspace, int64_t tensor, bool withLate, int64_t* shape) {
  for (const Quantity extent : model.shapeOf(tensor))
    *shape++ = withLate || !model.isLate(extent) ? workspace[extent] : -1;
}

}  // namespace irc::runtime
