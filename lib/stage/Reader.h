#pragma once

#include <memory>
#include <string>
#include <vector>

#include "Stages.h"

namespace irc::plan {

struct ReadStages {
  /// It has no target yet.
  Graph graph;
  /// If the text has a `parallel` block, every stage is in one of these instead of in `graph.stages`.
  std::vector<Kernel> kernels;
  /// From the heading of a region. The first has none.
  std::string title = {};
};

/// Reads what Printer.h prints; throws a located `Error`. Origins point into `source`. External code and operators'
/// own schedules have no text, so such stages can be planned but not lowered.
std::vector<ReadStages> readRegions(const std::shared_ptr<const Source>& source);

}  // namespace irc::plan
