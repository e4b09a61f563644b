#pragma once

#include <optional>
#include <span>
#include <vector>

#include "irc/loop/Ir.h"
#include "irc/loop/Schedule.h"
#include "stage/Stages.h"

namespace irc::loop {

struct EmittedKernel {
  Kernel kernel;
  /// The tensor for each of its parameters.
  std::vector<te::Tensor> tensors;
  /// Where each parameter points, in bytes. Kernels that work on different slices of their tensors then come out equal.
  std::vector<int64_t> offsets;
  /// The named extents that are the kernel's parameters after those.
  std::vector<Extent> extents;
};

/// The loops of `stages`, run in order for each point of `taskAxes`. With no such axes, a lone stage's parallel loops
/// make the tasks. Each of `fills` has at most one parallel loop, whose turns are spread over the tasks.
/// `innerLoop` counts in `stages`.
EmittedKernel emitKernel(const plan::Graph& graph, const te::Exprs& taskAxes, std::span<const StageSchedule> stages,
                         std::span<const StageSchedule> fills,
                         const std::optional<plan::Kernel::InnerLoop>& innerLoop = {});

struct Routine;
EmittedKernel emitKernel(const plan::Graph& graph, const Routine& routine);

/// What a temporary takes in memory: a word that starts at its last element may be read, or a vector if it is open.
Extent allocatedBytes(const te::Tensor& tensor);

}  // namespace irc::loop
