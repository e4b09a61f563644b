#pragma once

#include <vector>

#include "stage/Stages.h"
#include "te/Recurrence.h"

namespace irc::schedule {

/// A stage that reads only the latest steps of a recurrence, and so can run inside its kernel.
struct Follower {
  plan::Stage stage;
  /// Its axis that moves with the steps, and that axis's value in terms of the recurrence's. Without one, it runs after
  /// the last step.
  te::Expr axis;
  te::Expr position;
  /// How many steps back it reads.
  int64_t reach = 0;
};

/// How a recurrence runs.
struct RecurrencePlan {
  plan::Stage stage;
  te::Recurrence order;
  /// Whether the last serial axis is a loop within the stage. The others are the kernel's steps.
  bool isSequential = false;
  /// If there are any, nothing else reads the result, and only its latest steps are stored.
  std::vector<Follower> followers = {};
};

/// A task takes a block of the independent axes through all steps.
plan::Kernel buildRecurrenceKernel(plan::Graph& graph, RecurrencePlan plan);

}  // namespace irc::schedule
