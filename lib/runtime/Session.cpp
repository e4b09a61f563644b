#include "Session.h"

#include "Call.h"
#include "Pages.h"
#include "System.h"

namespace irc::runtime {

struct HeldState {
  Block current;
  /// What a call writes, unless the state is updated in place. The two then swap.
  Block next;
  bool isSet;
  int64_t shape[kMostAxes];
  /// The steps that each row has room for along `State::axis`.
  int64_t capacity;
};

struct Session {
  int64_t stateCount;
  /// They lie behind this.
  HeldState* states;
};

namespace {

/// From the heap: a model has many states, and a huge page for each would mostly be empty.
char* allocateBytes(int64_t bytes) {
  return static_cast<char*>(sys::allocateAligned(kPartAlignment, roundUp(bytes, kPartAlignment)));
}

/// Makes room for `bytes`, and keeps the contents.
bool reserve(Block& block, int64_t bytes) {
  if (bytes < kLeastBlockBytes) bytes = kLeastBlockBytes;
  if (bytes <= block.bytes) return true;
  const int64_t grown = block.bytes + block.bytes / 2;
  if (bytes < grown) bytes = grown;
  char* start = allocateBytes(bytes);
  if (!start) return false;
  if (block.start) __builtin_memcpy(start, block.start, block.bytes);
  sys::release(block.start);
  block = {start, bytes};
  return true;
}

/// A state that is set, as one row for each index of the axes before `State::axis`.
class StateRows {
 public:
  StateRows(const Model& model, const HeldState& held, int64_t state) {
    const Port& port = model.tensors[model.stateInput(state)];
    const int64_t along = model.states[state].axis;
    stepBytes_ = port.elementBytes;
    for (int64_t axis = 0; axis < port.rank; ++axis) {
      int64_t& product = axis < along ? count_ : axis == along ? steps_ : stepBytes_;
      product *= held.shape[axis];
    }
  }

  int64_t steps() const { return steps_; }

  /// From a layout for one capacity to that for another, which may start at the same place.
  void move(const char* from, int64_t fromCapacity, char* to, int64_t toCapacity) const {
    if (steps_ == 0 || stepBytes_ == 0) return;
    for (int64_t i = 0; i < count_; ++i) {
      const int64_t row = toCapacity > fromCapacity ? count_ - 1 - i : i;
      __builtin_memmove(to + row * toCapacity * stepBytes_, from + row * fromCapacity * stepBytes_,
                        steps_ * stepBytes_);
    }
  }

 private:
  int64_t count_ = 1;
  int64_t steps_ = 1;
  int64_t stepBytes_;
};

}  // namespace

Session* createSession(const Model& model) {
  const int64_t bytes = sizeof(Session) + model.states.size * sizeof(HeldState);
  auto* session = reinterpret_cast<Session*>(allocateBytes(bytes));
  if (!session) return nullptr;
  *session = {model.states.size, reinterpret_cast<HeldState*>(session + 1)};
  for (int64_t i = 0; i < session->stateCount; ++i) session->states[i] = {};
  return session;
}

void releaseSession(Session* session) {
  for (int64_t i = 0; session && i < session->stateCount; ++i) {
    sys::release(session->states[i].current.start);
    sys::release(session->states[i].next.start);
  }
  sys::release(session);
}

void resetSession(Session& session) {
  for (int64_t i = 0; i < session.stateCount; ++i) session.states[i].isSet = false;
}

int64_t describeState(const Model& model, const Session& session, int64_t state, int64_t* shape) {
  const int64_t* held = heldShape(session, state);
  const Table<Quantity> extents = model.shapeOf(model.stateInput(state));
  int64_t bytes = model.tensors[model.stateInput(state)].elementBytes;
  for (int64_t axis = 0; axis < extents.size; ++axis) {
    const int64_t extent = held ? held[axis] : isNumber(extents[axis]) ? extents[axis] : 0;
    if (shape) shape[axis] = extent;
    bytes *= extent;
  }
  return bytes;
}

void readState(const Model& model, const Session& session, int64_t state, void* into) {
  const HeldState& held = session.states[state];
  if (held.isSet) {
    const StateRows rows(model, held, state);
    rows.move(held.current.start, held.capacity, static_cast<char*>(into), rows.steps());
  } else if (const int64_t bytes = describeState(model, session, state, nullptr)) {
    __builtin_memset(into, 0, bytes);
  }
}

Status writeState(const Model& model, Session& session, int64_t state, const void* data, const int64_t* shape) {
  const Table<Quantity> extents = model.shapeOf(model.stateInput(state));
  if (!shape && extents.size > 0) return NullTensor;
  // Without the extents that are 0, so that no part of the product overflows either.
  int64_t bytes = model.tensors[model.stateInput(state)].elementBytes;
  bool isEmpty = false;
  for (int64_t axis = 0; axis < extents.size; ++axis) {
    const int64_t extent = shape[axis];
    if (extent < 0 || (isNumber(extents[axis]) && extent != extents[axis])) return BadExtent;
    isEmpty |= extent == 0;
    if (extent > 0 && (__builtin_mul_overflow(bytes, extent, &bytes) || bytes > kMostTensorBytes)) return BadExtent;
  }
  if (!data && !isEmpty) return NullTensor;

  HeldState& held = session.states[state];
  if (!reserve(held.current, isEmpty ? 0 : bytes)) return OutOfMemory;
  if (!isEmpty) __builtin_memcpy(held.current.start, data, bytes);
  for (int64_t axis = 0; axis < extents.size; ++axis) held.shape[axis] = shape[axis];
  held.capacity = StateRows(model, held, state).steps();
  held.isSet = true;
  return Success;
}

const int64_t* heldShape(const Session& session, int64_t state) {
  return session.states[state].isSet ? session.states[state].shape : nullptr;
}

Status prepareState(const Model& model, Workspace& measured, Session& session, int64_t state, Block& block) {
  HeldState& held = session.states[state];
  const int64_t bytes = measured[model.states[state].bytes];
  const int64_t capacity = measured[model.states[state].capacity];
  if (!reserve(held.current, bytes)) {
    measured.failure.value = bytes;
    return OutOfMemory;
  }
  block = held.current;
  if (!held.isSet) {
    if (measured[model.tensors[model.stateInput(state)].bytes] > 0) __builtin_memset(block.start, 0, bytes);
  } else if (capacity != held.capacity) {
    StateRows(model, held, state).move(block.start, held.capacity, block.start, capacity);
  }
  held.capacity = capacity;
  return Success;
}

Block reserveNextState(Session& session, int64_t state, int64_t bytes) {
  Block& next = session.states[state].next;
  return reserve(next, bytes) ? next : Block{};
}

void commitStates(const Model& model, const Workspace& workspace, Session& session) {
  for (int64_t i = 0; i < session.stateCount; ++i) {
    HeldState& held = session.states[i];
    writeShape(model, workspace, model.stateOutput(i), true, held.shape);
    held.isSet = true;
    if (model.states[i].isInPlace) continue;
    const Block old = held.current;
    held.current = held.next;
    held.next = old;
  }
}

}  // namespace irc::runtime
