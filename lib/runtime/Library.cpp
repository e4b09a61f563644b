#include "Library.h"

#include "Cpu.h"
#include "WeightsFile.h"

namespace irc::runtime {
namespace {

int threadsOrDefault(const Library* library, int threads) {
  if (threads <= 0) threads = library->defaultThreads > 0 ? static_cast<int>(library->defaultThreads) : usableCpus();
  return threads < kMaxThreads ? threads : kMaxThreads;
}

int callThreads(const Library* library, int threads) {
  return threads > 0 ? threadsOrDefault(library, threads) : irc_library_threads(library);
}

/// Fills in the weights of `call`.
Status prepare(const Library* library, Call& call) {
  if (library->requiredFeatures & ~hostFeatures()) return UnsupportedCpu;
  if (const int status = irc_library_load_weights(library, nullptr)) return static_cast<Status>(status);
  const void* loaded = __atomic_load_n(&library->state->loadedWeights, __ATOMIC_ACQUIRE);
  call.weights = reinterpret_cast<uintptr_t>(loaded ? loaded : library->weights);
  return Success;
}

}  // namespace

int irc_library_run(const Library* library, const void* const* inputs, void* const* outputs) {
  Call call{.inputs = inputs, .outputs = outputs, .threads = irc_library_threads(library)};
  if (const Status status = prepare(library, call)) return status;
  return run(library->model, call, library->state->workspaces);
}

int irc_library_run_in(const Library* library, const void* const* inputs, void* const* outputs, void* workspace,
                       uint64_t bytes, int threads) {
  Call call{.inputs = inputs, .outputs = outputs, .threads = callThreads(library, threads)};
  if (const Status status = prepare(library, call)) return status;
  return run(library->model, call, workspace, bytes < INT64_MAX ? static_cast<int64_t>(bytes) : INT64_MAX);
}

uint64_t irc_library_workspace_bytes(const Library* library, int threads) {
  return workspaceBytes(library->model, callThreads(library, threads));
}

int irc_library_threads(const Library* library) {
  int threads = __atomic_load_n(&library->state->threads, __ATOMIC_RELAXED);
  if (threads > 0) return threads;
  const int usual = threadsOrDefault(library, 0);
  const bool stored =
      __atomic_compare_exchange_n(&library->state->threads, &threads, usual, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED);
  return stored ? usual : threads;
}

void irc_library_set_threads(const Library* library, int threads) {
  __atomic_store_n(&library->state->threads, threadsOrDefault(library, threads), __ATOMIC_RELAXED);
}

int irc_library_load_weights(const Library* library, const char* path) {
  if (!library->weightsFile || __atomic_load_n(&library->state->loadedWeights, __ATOMIC_ACQUIRE)) return Success;
  void* weights = allocatePages(library->weightBytes);
  if (!weights) return OutOfMemory;
  const bool complete = readWeights(*library, path, weights);
  // Of several threads that load at once, the first to finish wins.
  void* none = nullptr;
  if (!complete || !__atomic_compare_exchange_n(&library->state->loadedWeights, &none, weights, false, __ATOMIC_RELEASE,
                                                __ATOMIC_RELAXED)) {
    releasePages(weights, library->weightBytes);
  }
  return complete ? Success : BadWeights;
}

void irc_library_release(const Library* library) {
  releaseWorkspaces(library->state->workspaces);
  if (void* weights = __atomic_exchange_n(&library->state->loadedWeights, nullptr, __ATOMIC_ACQUIRE)) {
    releasePages(weights, library->weightBytes);
  }
}

const TensorInfo* irc_library_input(const Library* library, int index) {
  return index >= 0 && index < library->model.inputCount ? &library->tensors[index] : nullptr;
}

const TensorInfo* irc_library_output(const Library* library, int index) {
  const Model& model = library->model;
  return index >= 0 && index < model.outputCount ? &library->tensors[model.inputCount + index] : nullptr;
}

const char* irc_library_status_text(const Library*, int status) {
  switch (status) {
    case Success: return "success";
    case UnsupportedCpu: return "this CPU lacks instructions that the model was built for";
    case OutOfMemory: return "out of memory";
    case NullTensor: return "an input or output is a null pointer";
    case OverlappingTensors: return "an output overlaps an input or another output";
    case SmallWorkspace: return "the workspace is too small";
    case BadWeights: return "the weights file is missing, damaged or from another build";
    case BadIndex: return "an index is outside the axis that it picks from";
    default: return "unknown status";
  }
}

}  // namespace irc::runtime
