#pragma once

#include <stdint.h>

#include "Model.h"
#include "Pool.h"
#include "Session.h"
#include "Workspace.h"

namespace irc::runtime {

struct LaunchTime {
  int64_t nanoseconds;
  int64_t repeats;
};

/// A call takes two steps, `measure` and `execute`, in one workspace. With a session, `commitStates` is the third.
struct Call {
  const void* const* inputs = nullptr;
  void* const* outputs = nullptr;
  /// Each input's extents, and without a session each state's after those. A fixed shape needs none.
  const int64_t* const* inputShapes = nullptr;
  /// The bytes that each output has room for. A fixed shape needs none.
  const uint64_t* capacities = nullptr;
  /// Required to execute a model that has states.
  Session* session = nullptr;
  /// What the positions of weights are added to.
  const void* weights = nullptr;
  int threads = 1;
  /// Required by a model that asks for its call's number. Such a call adds one, and other threads may do so too.
  uint64_t* earlierCalls = nullptr;
  /// If not null, and it has enough of them, its threads take the place of the pool's.
  const Team* team = nullptr;

  // These get `context`. Since they may call a model too, `execute` reads the arrays above before it uses either.
  /// Runs a launch that has no kernel, and tells whether it succeeded.
  bool (*external)(void* context, int64_t launch, void* const* buffers) = nullptr;
  /// If not null, gives an output whose size depends on data room for `bytes`, with its contents so far. The start is
  /// null if there is no memory.
  Block (*growOutput)(void* context, int64_t output, int64_t bytes) = nullptr;
  void* context = nullptr;
  /// If not null, each launch adds to its entry.
  LaunchTime* times = nullptr;
};

/// Works out all that follows from the shapes of the inputs and states, and tests the guards. It reads no data.
Status measure(const Model& model, const Call& call, Workspace& workspace);
/// Runs the launches, once `measure` has succeeded. The workspace then has the values of the late extents too.
Status execute(const Model& model, const Call& call, Workspace& workspace);

/// Writes the extents of one of `Model::tensors`. Those that depend on data are -1, unless `withLate`.
void writeShape(const Model& model, const Workspace& workspace, int64_t tensor, bool withLate, int64_t* shape);

}  // namespace irc::runtime
