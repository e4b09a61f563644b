#pragma once

#include <stdint.h>

#include "Model.h"

namespace irc::runtime {

/// Parts of a workspace start this far apart, so that no two threads write to one pair of cache lines.
inline constexpr int64_t kPartAlignment = 128;
/// A clamped load reads the start of even an empty tensor, so that has this much memory.
inline constexpr int64_t kLeastBlockBytes = 128;

/// The memory of one call at a time. Its arrays follow it, and then the regions that there is room for.
struct Workspace {
  /// Why the last call failed.
  struct Failure {
    /// Of the check, the guard or the output. It is -1 for an overflow, and for a fixed extent that differs.
    int64_t number;
    /// What the check found, or the bytes that could not be had.
    uint64_t value;
  };

  /// Of each formula.
  int64_t* values;
  Block* blocks;
  /// Of each argument.
  void** addresses;
  /// Stands in for empty tensors.
  char* nothing;
  /// What no region has taken, up to `end`.
  char* spare;
  char* end;
  /// Unless it is the caller's memory, a region that has no room here gets pages of its own.
  bool isCached;
  /// Whether the values are those that the given extents lead to, and have passed the guards.
  bool isMeasured;
  /// For how many threads the regions have the room that the values ask for; 0 once the values change.
  int placedThreads;
  Failure failure;

  int64_t operator[](Quantity quantity) const { return isNumber(quantity) ? quantity : values[~quantity]; }
};

/// The workspaces that no call is using. It starts as zeros, and threads may share it.
struct WorkspaceCache {
  void* idle[kMaxThreads];
};

/// Borrows a workspace from `cache` for as long as it lives, and makes one if none is idle.
class WorkspaceLease {
 public:
  WorkspaceLease(const Model& model, WorkspaceCache& cache, int threads);
  WorkspaceLease(const WorkspaceLease&) = delete;
  WorkspaceLease& operator=(const WorkspaceLease&) = delete;
  ~WorkspaceLease();

  /// Null if there is no memory.
  Workspace* get() const { return workspace_; }

 private:
  const Model& model_;
  WorkspaceCache& cache_;
  Workspace* workspace_;
};

void releaseWorkspaces(const Model& model, WorkspaceCache& cache);

/// The memory that one call needs, at any alignment. Without `measured`, it counts only the regions of fixed size.
int64_t workspaceBytes(const Model& model, int threads, const Workspace* measured = nullptr);
/// Sets one up in the caller's memory. Null if that is smaller than `workspaceBytes` says.
Workspace* workspaceIn(const Model& model, int threads, void* memory, int64_t bytes);

/// Gives a region the memory that the workspace's values ask for.
Status placeRegion(const Model& model, Workspace& workspace, int64_t region, int threads);

}  // namespace irc::runtime
