#pragma once

#include <optional>
#include <vector>

#include "irc/support/Tensor.h"

namespace irc::plan {

/// Weights as `steps * scale + offset`, with one scale and offset for each channel.
struct Grid {
  /// int8, in the weights' shape.
  Tensor steps;
  /// In the weights' shape, with an extent of 1 for each axis within a channel.
  Tensor scale;
  /// Undefined where all are zero.
  Tensor offset;
};

/// Finds the even grid of at most 256 steps on which each channel of float32 `weights` lies, each weight to within
/// 1e-5 of itself or of a typical one. `isChannel` tells which axes pick the channel.
std::optional<Grid> findGrid(const Tensor& weights, const std::vector<bool>& isChannel);

/// The largest sum of the sizes of one channel's int8 `steps`.
int64_t largestChannelSum(const Tensor& steps, const std::vector<bool>& isChannel);

}  // namespace irc::plan
