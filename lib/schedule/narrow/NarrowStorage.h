#pragma once

#include <vector>

#include "schedule/search/Loops.h"

namespace irc::schedule {

/// Applies a choice whose weights are not widened ahead. The last axis of `kernel` counts their panels. Their parts are
/// stored by panel, term and column, whatever the tile, so kernels with different tiles share them. The terms of the
/// largest part take turns among a few streams, which lie far apart.
///
///   sum(k) x[i, k] * (float32(w[j, k] & 15) * s[j])   becomes, in registers,
///   sum(k) x[i, k] * (float32((codes[k % 4, panel, k / 4, j % 8] >> j / 8 * 4) & 15) * scales[0, panel, 0, j])
///
/// The stages that fill the storage are appended to `packs`, and last the one that widens a panel for a task.
void storeNarrowWeights(Graph& graph, const Kernel& kernel, LoopChoice& choice, std::vector<Stage>& packs);

}  // namespace irc::schedule
