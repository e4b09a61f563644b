#pragma once

#include "schedule/algorithms/FormedKernels.h"

namespace irc::schedule {

/// Gives stages that go through the same large tensors one kernel, even if they pass each other nothing, and even if
/// some reduce across its blocks. A backward pass is mostly that: an input's gradient beside its parameters' sums.
///
///   for (i, j) dx[i, j] = g[i, j] * w[j]         parallel (b < 64) {
///   for (j) dw[j] = sum(i) g[i, j] * x[i, j]       for (i < 16, j) dx[16 * b + i, j] = ...
///                                                  for (j) partial[b, j] = sum(i < 16) ...
///                                                }
///                                                for (j) dw[j] = sum(b < 64) partial[b, j]
void formSweeps(plan::Graph& graph, FormedKernels& formed);

}  // namespace irc::schedule
