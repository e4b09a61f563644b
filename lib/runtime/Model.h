#pragma once

#include <stdint.h>

#include "Pool.h"

/// Runs compiled models. The runtime needs only libc, so that built libraries can carry it.
namespace irc::runtime {

// Every field of the tables is 8 bytes wide, so that code generation can write them without knowing about padding.

/// Where one buffer of a launch is.
struct Argument {
  enum Space : int64_t { Input, Output, Weights, Arena };

  Space space;
  /// The number of an input or output; otherwise an offset in bytes.
  int64_t position;
  /// The bytes from the buffer's start to the address that the kernel gets.
  int64_t offset = 0;
};

struct Launch {
  /// Null for external code.
  KernelFunction kernel;
  int64_t tasks;
  /// The launch takes this many of the model's arguments, after those of the launch before it.
  int64_t argumentCount;
};

/// A call fails unless the uint64 that its launches leave at `position` in the arena is below `limit`.
struct Check {
  int64_t position;
  uint64_t limit;
};

struct Model {
  const Launch* launches;
  int64_t launchCount;
  const Argument* arguments;
  int64_t argumentCount;
  /// The size of each input, then of each output.
  const int64_t* tensorBytes;
  int64_t inputCount;
  int64_t outputCount;
  int64_t arenaBytes;
  /// For each thread.
  int64_t scratchBytes;
  const Check* checks;
  int64_t checkCount;
};

/// The numbers are those of a built library's header.
enum Status : int {
  Success = 0,
  UnsupportedCpu = 1,
  OutOfMemory = 2,
  NullTensor = 3,
  OverlappingTensors = 4,
  SmallWorkspace = 5,
  BadWeights = 6,
  BadIndex = 7,
  ExternalFailure = 8,
};

struct FailedCheck {
  int64_t number;
  uint64_t value;
};

struct Call {
  const void* const* inputs;
  void* const* outputs;
  /// What the positions of weights are added to.
  uintptr_t weights;
  int threads;
  /// Runs a launch that has no kernel, and tells whether it succeeded.
  bool (*external)(void* context, int64_t launch, void* const* buffers);
  void* context;
  /// If not null, gets each launch's time.
  int64_t* nanoseconds;
  /// If not null, gets the cause of a `BadIndex`.
  FailedCheck* failedCheck;
};

/// The workspaces that no call is using. It starts as zeros.
struct WorkspaceCache {
  void* idle[kMaxThreads];
};

/// The memory that one call needs, at any alignment.
int64_t workspaceBytes(const Model& model, int threads);

/// Runs in the caller's workspace.
Status run(const Model& model, const Call& call, void* workspace, int64_t bytes);
/// Runs in a workspace from `cache`, and makes one if none is idle. Threads may share `cache`.
Status run(const Model& model, const Call& call, WorkspaceCache& cache);
void releaseWorkspaces(WorkspaceCache& cache);

/// Zero-filled pages, huge ones where that pays and the system has them. Null if there is no memory.
void* allocatePages(int64_t bytes);
void releasePages(void* pages, int64_t bytes);

}  // namespace irc::runtime
