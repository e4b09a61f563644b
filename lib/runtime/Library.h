#pragma once

#include <stdint.h>

#include "Model.h"
#include "Session.h"
#include "Variant.h"
#include "Workspace.h"

/// What the functions of a built library's C header do. Each of those passes the library's `Library` on to the function
/// here that has the same name after its prefix.
namespace irc::runtime {

/// `irc_tensor_info` of the C header.
struct TensorInfo {
  const char* name;
  const char* dtype;
  const int64_t* shape;
  int64_t rank;
  int64_t bytes;
};

/// The start of a weights file. The weights follow it.
struct WeightsHeader {
  char magic[8] = {'i', 'r', 'c', '-', 'w', 't', 's', '1'};
  uint64_t checksum = 0;
  int64_t bytes = 0;
};

/// Of `bytes` bytes, which must be a multiple of 64.
uint64_t weightsChecksum(const void* weights, int64_t bytes);

/// What changes while a library is loaded. It starts as zeros.
struct LibraryState {
  WorkspaceCache workspaces;
  /// Once it is chosen.
  const Variant* variant;
  /// Read from their file, or packed, or both.
  void* loadedWeights;
  /// The id of the process in which a thread is loading them, or 0.
  int loader;
  uint64_t earlierCalls;
  int threads;
};

struct Library {
  Table<Variant> variants;
  /// In the order of a model's, up to the last of the caller's outputs.
  const TensorInfo* tensors;
  /// 0 for one per usable CPU.
  int64_t defaultThreads;
  /// One of these two is null. The file's name has no folder.
  const char* weights;
  const char* weightsFile;
  int64_t weightBytes;
  uint64_t weightsChecksum;
  LibraryState* state;
};

extern "C" {
int irc_library_run(const Library* library, const void* const* inputs, void* const* outputs);
int irc_library_run_in(const Library* library, const void* const* inputs, void* const* outputs, void* workspace,
                       uint64_t bytes, int threads);
uint64_t irc_library_workspace_bytes(const Library* library, int threads);

int irc_library_output_shapes(const Library* library, const int64_t* const* inputShapes, int64_t* const* outputShapes);
int irc_library_shaped_run(const Library* library, const void* const* inputs, const int64_t* const* inputShapes,
                           void* const* outputs, const uint64_t* capacities, int64_t* const* outputShapes);
int irc_library_shaped_run_in(const Library* library, const void* const* inputs, const int64_t* const* inputShapes,
                              void* const* outputs, const uint64_t* capacities, int64_t* const* outputShapes,
                              void* workspace, uint64_t bytes, int threads);
int irc_library_shaped_workspace_bytes(const Library* library, const int64_t* const* inputShapes, int threads,
                                       uint64_t* bytes);

Session* irc_library_session_create(const Library* library);
void irc_library_session_free(const Library* library, Session* session);
void irc_library_session_reset(const Library* library, Session* session);
int irc_library_session_output_shapes(const Library* library, Session* session, const int64_t* const* inputShapes,
                                      int64_t* const* outputShapes);
int irc_library_session_run(const Library* library, Session* session, const void* const* inputs,
                            const int64_t* const* inputShapes, void* const* outputs, const uint64_t* capacities,
                            int64_t* const* outputShapes);
int irc_library_session_get(const Library* library, const Session* session, int state, void* data, uint64_t capacity,
                            int64_t* shape);
int irc_library_session_set(const Library* library, Session* session, int state, const void* data,
                            const int64_t* shape);
const TensorInfo* irc_library_state(const Library* library, int index);

const char* irc_library_cpu(const Library* library);
int irc_library_threads(const Library* library);
void irc_library_set_threads(const Library* library, int threads);
int irc_library_load_weights(const Library* library, const char* path);
void irc_library_release(const Library* library);
const TensorInfo* irc_library_input(const Library* library, int index);
const TensorInfo* irc_library_output(const Library* library, int index);
const char* irc_library_status_text(const Library* library, int status);
}

}  // namespace irc::runtime
