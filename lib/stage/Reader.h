#pragma once

#include <memory>
#include <vector>

#include "Stages.h"

namespace irc::plan {

struct ReadStages {
  /// It has no target yet.
  Graph graph;
  /// If the text has a `parallel` block, every stage is in one of these instead of in `graph.stages`.
  std::vector<Kernel> kernels;
};

/// Reads what Printer.h prints; throws a located `Error`. Origins point into `source`. External code and operators'
/// own schedules have no text, so such stages can be planned but not lowered.
ReadStages readStages(const std::shared_ptr<const Source>& source);

}  // namespace irc::plan
