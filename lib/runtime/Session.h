#pragma once

#include <stdint.h>

#include "Model.h"
#include "Workspace.h"

namespace irc::runtime {

/// Owns the states of one sequence of calls. One that is not set stands for zeros, of the shape that the next call's
/// inputs imply.
struct Session;

/// Null if there is no memory.
Session* createSession(const Model& model);
/// Takes null too.
void releaseSession(Session* session);
/// Unsets all states, and keeps their memory.
void resetSession(Session& session);

/// Writes a state's extents unless `shape` is null, and gives its bytes. If it is not set, its open extents are 0.
int64_t describeState(const Model& model, const Session& session, int64_t state, int64_t* shape);
/// These two copy a dense tensor, of the size that `describeState` or `shape` gives.
void readState(const Model& model, const Session& session, int64_t state, void* into);
Status writeState(const Model& model, Session& session, int64_t state, const void* data, const int64_t* shape);

// The steps of a call. None but the last changes what a state reads as.

/// Null if the state is not set.
const int64_t* heldShape(const Session& session, int64_t state);
/// Lays a state out as the `measured` call needs it, and gives its memory.
Status prepareState(const Model& model, Workspace& measured, Session& session, int64_t state, Block& block);
/// The memory for the next value of a state that is not updated in place, with its contents so far. The start is null
/// if there is none.
Block reserveNextState(Session& session, int64_t state, int64_t bytes);
void commitStates(const Model& model, const Workspace& workspace, Session& session);

}  // namespace irc::runtime
