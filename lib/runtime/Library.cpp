#include "Library.h"

#include "Call.h"
#include "Cpu.h"
#include "Pages.h"
#include "System.h"
#include "WeightsFile.h"

namespace irc::runtime {
namespace {

const Variant& variantOf(const Library* library) {
  const Variant* variant = __atomic_load_n(&library->state->variant, __ATOMIC_RELAXED);
  if (variant) return *variant;
  variant = &bestVariant(library->variants, hostFeatures(), hostAmdFamily());
  __atomic_store_n(&library->state->variant, variant, __ATOMIC_RELAXED);
  return *variant;
}

const Model& modelOf(const Library* library) { return variantOf(library).model; }

bool packsWeights(const Library* library) { return variantOf(library).packing.buffers.size > 0; }

int threadsOrDefault(const Library* library, int threads) {
  if (threads <= 0) threads = library->defaultThreads > 0 ? static_cast<int>(library->defaultThreads) : usableCpus();
  return threads < kMaxThreads ? threads : kMaxThreads;
}

int callThreads(const Library* library, int threads) {
  return threads > 0 ? threadsOrDefault(library, threads) : irc_library_threads(library);
}

/// Makes threads that call first at the same time wait for one copy of the weights, where each would make its own.
/// A forked child takes over its parent's lock, whose thread it does not have.
class LoadingLock {
 public:
  explicit LoadingLock(LibraryState& state) : state_(state) {
    constexpr sys::Time kPause{0, 200'000};
    const int self = sys::processId();
    while (__atomic_exchange_n(&state.loader, self, __ATOMIC_ACQUIRE) == self) sys::sleepFor(&kPause, nullptr);
  }
  LoadingLock(const LoadingLock&) = delete;
  LoadingLock& operator=(const LoadingLock&) = delete;
  ~LoadingLock() { __atomic_store_n(&state_.loader, 0, __ATOMIC_RELEASE); }

 private:
  LibraryState& state_;
};

const void* loadedWeights(const Library* library) {
  return __atomic_load_n(&library->state->loadedWeights, __ATOMIC_ACQUIRE);
}

Status loadWeights(const Library* library, const char* path, int threads) {
  if (loadedWeights(library) || (!library->weightsFile && !packsWeights(library))) return Success;
  const Variant& variant = variantOf(library);
  if (packsWeights(library) && !variant.runsWith(hostFeatures())) return UnsupportedCpu;
  const LoadingLock lock(*library->state);
  if (loadedWeights(library)) return Success;

  void* weights = nullptr;
  if (library->weightsFile) {
    weights = allocatePages(library->weightBytes);
    if (!weights) return OutOfMemory;
    if (!readWeights(*library, path, weights)) {
      releasePages(weights, library->weightBytes);
      return BadWeights;
    }
  }
  if (packsWeights(library)) {
    void* packed = packWeights(variant.packing, weights ? static_cast<char*>(weights) : library->weights, threads);
    if (weights) releasePages(weights, library->weightBytes);
    weights = packed;
  }
  __atomic_store_n(&library->state->loadedWeights, weights, __ATOMIC_RELEASE);
  return weights ? Success : OutOfMemory;
}

/// Fills in what `call` takes from the library.
Status prepare(const Library* library, Call& call) {
  if (!variantOf(library).runsWith(hostFeatures())) return UnsupportedCpu;
  if (const Status status = loadWeights(library, nullptr, call.threads)) return status;
  const void* loaded = loadedWeights(library);
  call.weights = loaded ? loaded : library->weights;
  call.earlierCalls = &library->state->earlierCalls;
  return Success;
}

bool isState(const Library* library, int index) { return index >= 0 && index < modelOf(library).states.size; }

void writeOutputShapes(const Model& model, const Workspace& workspace, bool withLate, int64_t* const* shapes) {
  for (int64_t i = 0; shapes && i < model.outputCount; ++i) {
    if (shapes[i]) writeShape(model, workspace, model.output(i), withLate, shapes[i]);
  }
}

Status runInWorkspace(const Model& model, const Call& call, Workspace& workspace, int64_t* const* outputShapes) {
  if (const Status status = measure(model, call, workspace)) return status;
  const Status status = execute(model, call, workspace);
  if (status == Success && call.session) commitStates(model, workspace, *call.session);
  if (status == Success || status == SmallOutput) writeOutputShapes(model, workspace, true, outputShapes);
  return status;
}

/// Measures `call` in a cached workspace, and hands that to `use`.
template <typename Use>
Status withMeasures(const Library* library, const Call& call, const Use& use) {
  const WorkspaceLease lease(modelOf(library), library->state->workspaces, irc_library_threads(library));
  if (!lease.get()) return OutOfMemory;
  const Status status = measure(modelOf(library), call, *lease.get());
  if (status == Success) use(*lease.get());
  return status;
}

Status askOutputShapes(const Library* library, const Call& call, int64_t* const* shapes) {
  return withMeasures(library, call,
                      [&](const Workspace& measured) { writeOutputShapes(modelOf(library), measured, false, shapes); });
}

Status runCached(const Library* library, Call& call, int64_t* const* outputShapes) {
  call.threads = irc_library_threads(library);
  if (const Status status = prepare(library, call)) return status;
  const WorkspaceLease lease(modelOf(library), library->state->workspaces, call.threads);
  return lease.get() ? runInWorkspace(modelOf(library), call, *lease.get(), outputShapes) : OutOfMemory;
}

}  // namespace

int irc_library_run(const Library* library, const void* const* inputs, void* const* outputs) {
  return irc_library_shaped_run(library, inputs, nullptr, outputs, nullptr, nullptr);
}

int irc_library_run_in(const Library* library, const void* const* inputs, void* const* outputs, void* workspace,
                       uint64_t bytes, int threads) {
  return irc_library_shaped_run_in(library, inputs, nullptr, outputs, nullptr, nullptr, workspace, bytes, threads);
}

uint64_t irc_library_workspace_bytes(const Library* library, int threads) {
  return workspaceBytes(modelOf(library), callThreads(library, threads));
}

int irc_library_output_shapes(const Library* library, const int64_t* const* inputShapes, int64_t* const* outputShapes) {
  return askOutputShapes(library, {.inputShapes = inputShapes}, outputShapes);
}

int irc_library_shaped_run(const Library* library, const void* const* inputs, const int64_t* const* inputShapes,
                           void* const* outputs, const uint64_t* capacities, int64_t* const* outputShapes) {
  Call call{inputs, outputs, inputShapes, capacities};
  return runCached(library, call, outputShapes);
}

int irc_library_shaped_run_in(const Library* library, const void* const* inputs, const int64_t* const* inputShapes,
                              void* const* outputs, const uint64_t* capacities, int64_t* const* outputShapes,
                              void* workspace, uint64_t bytes, int threads) {
  Call call{inputs, outputs, inputShapes, capacities};
  call.threads = callThreads(library, threads);
  if (const Status status = prepare(library, call)) return status;
  Workspace* own = workspaceIn(modelOf(library), call.threads, workspace, bytes < INT64_MAX ? bytes : INT64_MAX);
  return own ? runInWorkspace(modelOf(library), call, *own, outputShapes) : SmallWorkspace;
}

int irc_library_shaped_workspace_bytes(const Library* library, const int64_t* const* inputShapes, int threads,
                                       uint64_t* bytes) {
  if (!bytes) return NullTensor;
  return withMeasures(library, {.inputShapes = inputShapes}, [&](const Workspace& measured) {
    *bytes = workspaceBytes(modelOf(library), callThreads(library, threads), &measured);
  });
}

Session* irc_library_session_create(const Library* library) { return createSession(modelOf(library)); }
void irc_library_session_free(const Library*, Session* session) { releaseSession(session); }

void irc_library_session_reset(const Library*, Session* session) {
  if (session) resetSession(*session);
}

int irc_library_session_output_shapes(const Library* library, Session* session, const int64_t* const* inputShapes,
                                      int64_t* const* outputShapes) {
  if (!session) return NoSuchState;
  return askOutputShapes(library, {.inputShapes = inputShapes, .session = session}, outputShapes);
}

int irc_library_session_run(const Library* library, Session* session, const void* const* inputs,
                            const int64_t* const* inputShapes, void* const* outputs, const uint64_t* capacities,
                            int64_t* const* outputShapes) {
  Call call{inputs, outputs, inputShapes, capacities, session};
  return session ? runCached(library, call, outputShapes) : NoSuchState;
}

int irc_library_session_get(const Library* library, const Session* session, int state, void* data, uint64_t capacity,
                            int64_t* shape) {
  if (!session || !isState(library, state)) return NoSuchState;
  const int64_t bytes = describeState(modelOf(library), *session, state, shape);
  if (!data) return Success;
  if (static_cast<uint64_t>(bytes) > capacity) return SmallOutput;
  readState(modelOf(library), *session, state, data);
  return Success;
}

int irc_library_session_set(const Library* library, Session* session, int state, const void* data,
                            const int64_t* shape) {
  return session && isState(library, state) ? writeState(modelOf(library), *session, state, data, shape) : NoSuchState;
}

const TensorInfo* irc_library_state(const Library* library, int index) {
  return isState(library, index) ? &library->tensors[modelOf(library).stateInput(index)] : nullptr;
}

const char* irc_library_cpu(const Library* library) {
  const Variant& variant = variantOf(library);
  return variant.runsWith(hostFeatures()) ? variant.cpu : nullptr;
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
  return loadWeights(library, path, irc_library_threads(library));
}

void irc_library_release(const Library* library) {
  releaseWorkspaces(modelOf(library), library->state->workspaces);
  if (void* weights = __atomic_exchange_n(&library->state->loadedWeights, nullptr, __ATOMIC_ACQUIRE)) {
    releasePages(weights, packsWeights(library) ? variantOf(library).packing.packedBytes : library->weightBytes);
  }
}

const TensorInfo* irc_library_input(const Library* library, int index) {
  return index >= 0 && index < modelOf(library).inputCount ? &library->tensors[index] : nullptr;
}

const TensorInfo* irc_library_output(const Library* library, int index) {
  const Model& model = modelOf(library);
  return index >= 0 && index < model.outputCount ? &library->tensors[model.output(index)] : nullptr;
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
    case BadExtent: return "an extent is outside its range, or does not agree with the others";
    case SmallOutput: return "an output has too little room for its result";
    case NoSuchState: return "the session is a null pointer, or has no state of that number";
    default: return "unknown status";
  }
}

}  // namespace irc::runtime
