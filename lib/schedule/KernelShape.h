#pragma once

#include <cstdint>
#include <vector>

#include "ScheduledKernel.h"

namespace irc::schedule {

/// All that a kernel's code depends on, with its axes and tensors numbered in the order of their first use. The layers
/// of a network repeat, and kernels of one shape need to be emitted only once.
struct KernelShape {
  std::vector<int64_t> words;
  /// The tensors whose memory it uses, by their numbers.
  std::vector<te::Tensor> tensors;
};

KernelShape shapeOf(const Graph& graph, const ScheduledKernel& scheduled);

}  // namespace irc::schedule
