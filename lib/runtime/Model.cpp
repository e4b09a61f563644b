#include "Model.h"

#include "System.h"

namespace irc::runtime {
namespace {

/// Parts of a workspace start this far apart, so that no two threads write to one pair of cache lines.
constexpr int64_t kPartAlignment = 128;
constexpr int64_t kHugePage = 2 << 20;
/// Memory of this size no longer fits the first-level TLB in small pages.
constexpr int64_t kHugePagesFrom = 256 << 10;

int64_t roundUp(int64_t value, int64_t step) { return (value + step - 1) / step * step; }

char* alignUp(void* pointer, int64_t step) {
  return static_cast<char*>(pointer) + (-reinterpret_cast<uintptr_t>(pointer) & (step - 1));
}

int64_t mappedBytes(int64_t bytes) { return bytes >= kHugePagesFrom ? roundUp(bytes, kHugePage) : bytes + 1; }

/// A workspace holds each launch's buffer addresses, the arena, and the threads' scratch memory.
struct WorkspaceLayout {
  explicit WorkspaceLayout(const Model& model)
      : arena(roundUp(model.argumentCount * 8, kPartAlignment)),
        scratch(arena + roundUp(model.arenaBytes, kPartAlignment)),
        scratchStride(roundUp(model.scratchBytes, kPartAlignment)) {}

  int64_t arena;
  int64_t scratch;
  int64_t scratchStride;
};

/// The start of a cached workspace.
struct alignas(kPartAlignment) WorkspaceHeader {
  int64_t bytes;
};

Status checkTensors(const Model& model, const Call& call) {
  if ((model.inputCount > 0 && !call.inputs) || (model.outputCount > 0 && !call.outputs)) return NullTensor;
  const auto address = [&](int64_t i) {
    return reinterpret_cast<uintptr_t>(i < model.inputCount ? call.inputs[i] : call.outputs[i - model.inputCount]);
  };
  const int64_t* bytes = model.tensorBytes;
  for (int64_t i = 0; i < model.inputCount + model.outputCount; ++i) {
    if (bytes[i] == 0) continue;
    const uintptr_t start = address(i);
    if (start == 0) return NullTensor;
    if (i < model.inputCount) continue;
    for (int64_t j = 0; j < i; ++j) {
      if (bytes[j] > 0 && start < address(j) + bytes[j] && address(j) < start + bytes[i]) return OverlappingTensors;
    }
  }
  return Success;
}

Status testChecks(const Model& model, const Call& call, const char* arena) {
  for (int64_t i = 0; i < model.checkCount; ++i) {
    const uint64_t value = *reinterpret_cast<const uint64_t*>(arena + model.checks[i].position);
    if (value < model.checks[i].limit) continue;
    if (call.failedCheck) *call.failedCheck = {i, value};
    return BadIndex;
  }
  return Success;
}

/// With `reused`, the workspace holds the addresses of an earlier call. Those that stay are not written again, which
/// keeps them in the workers' caches.
Status walk(const Model& model, const Call& call, char* workspace, bool reused) {
  const WorkspaceLayout layout(model);
  const auto address = [&](const Argument& argument) -> uintptr_t {
    switch (argument.space) {
      case Argument::Input: return reinterpret_cast<uintptr_t>(call.inputs[argument.position]);
      case Argument::Output: return reinterpret_cast<uintptr_t>(call.outputs[argument.position]);
      case Argument::Weights: return call.weights + argument.position;
      default: return reinterpret_cast<uintptr_t>(workspace + layout.arena + argument.position);
    }
  };
  void** buffers = reinterpret_cast<void**>(workspace);
  for (int64_t i = 0; i < model.argumentCount; ++i) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    void* buffer = reinterpret_cast<void*>(address(model.arguments[i]) + model.arguments[i].offset);
    if (!reused || buffers[i] != buffer) buffers[i] = buffer;
  }

  int64_t clock = call.nanoseconds ? sys::nanoseconds() : 0;
  for (int64_t i = 0; i < model.launchCount; ++i) {
    const Launch& launch = model.launches[i];
    if (launch.kernel) {
      runJob({launch.kernel, buffers, launch.tasks, workspace + layout.scratch, layout.scratchStride}, call.threads);
    } else if (!call.external(call.context, i, buffers)) {
      return ExternalFailure;
    }
    buffers += launch.argumentCount;
    if (call.nanoseconds) {
      const int64_t now = sys::nanoseconds();
      call.nanoseconds[i] = now - clock;
      clock = now;
    }
  }
  return testChecks(model, call, workspace + layout.arena);
}

WorkspaceHeader* takeIdle(WorkspaceCache& cache) {
  for (void*& slot : cache.idle) {
    if (!__atomic_load_n(&slot, __ATOMIC_RELAXED)) continue;
    if (void* taken = __atomic_exchange_n(&slot, nullptr, __ATOMIC_ACQUIRE))
      return static_cast<WorkspaceHeader*>(taken);
  }
  return nullptr;
}

void putIdle(WorkspaceCache& cache, WorkspaceHeader* workspace) {
  for (void*& slot : cache.idle) {
    void* empty = nullptr;
    if (__atomic_compare_exchange_n(&slot, &empty, workspace, false, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) return;
  }
  releasePages(workspace, workspace->bytes);
}

}  // namespace

int64_t workspaceBytes(const Model& model, int threads) {
  const WorkspaceLayout layout(model);
  // One more part pays for aligning the caller's memory, or for the header of a cached workspace.
  return layout.scratch + layout.scratchStride * threads + kPartAlignment;
}

Status run(const Model& model, const Call& call, void* workspace, int64_t bytes) {
  if (const Status status = checkTensors(model, call)) return status;
  if (!workspace || bytes < workspaceBytes(model, call.threads)) return SmallWorkspace;
  return walk(model, call, alignUp(workspace, kPartAlignment), false);
}

Status run(const Model& model, const Call& call, WorkspaceCache& cache) {
  if (const Status status = checkTensors(model, call)) return status;
  const int64_t bytes = workspaceBytes(model, call.threads);
  WorkspaceHeader* workspace = takeIdle(cache);
  if (!workspace || workspace->bytes < bytes) {
    if (workspace) releasePages(workspace, workspace->bytes);
    workspace = static_cast<WorkspaceHeader*>(allocatePages(bytes));
    if (!workspace) return OutOfMemory;
    workspace->bytes = bytes;
  }
  const Status status = walk(model, call, reinterpret_cast<char*>(workspace + 1), true);
  putIdle(cache, workspace);
  return status;
}

void releaseWorkspaces(WorkspaceCache& cache) {
  while (WorkspaceHeader* workspace = takeIdle(cache)) releasePages(workspace, workspace->bytes);
}

void* allocatePages(int64_t bytes) {
  const int64_t size = mappedBytes(bytes);
  const int64_t slack = bytes >= kHugePagesFrom ? kHugePage : 0;
  void* mapped = sys::map(nullptr, size + slack, sys::kReadWrite, sys::kPrivateAnonymous, -1, 0);
  if (reinterpret_cast<intptr_t>(mapped) == -1) return nullptr;
  if (slack == 0) return mapped;
  char* pages = alignUp(mapped, kHugePage);
  const int64_t before = pages - static_cast<char*>(mapped);
  if (before > 0) sys::unmap(mapped, before);
  sys::unmap(pages + size, slack - before);
  sys::advise(pages, size, sys::kAdviseHugePages);
  return pages;
}

void releasePages(void* pages, int64_t bytes) { sys::unmap(pages, mappedBytes(bytes)); }

}  // namespace irc::runtime
