#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "irc/ir/Op.h"

/// Run-time checks of indices. Kernels never trap: each check is one more value that a call computes, and whoever runs
/// the model tests it.
namespace irc {

/// The indices that pick from one axis.
struct IndexRange {
  Extent extent;
  /// Negative indices count from the end.
  bool fromEnd = false;
  /// What picks, for the message, such as "Gather 'embed'".
  std::string user;
  SourceLoc loc;

  Extent lowest() const { return fromEnd ? -extent : 0; }
  Extent count() const { return extent - lowest(); }
  /// How far `index` is above the lowest one, with wrap-around. It is below `count()` for valid indices only, so the
  /// largest offset of many tells whether all are valid, and names one that is not.
  uint64_t offsetOf(int64_t index) const { return static_cast<uint64_t>(index) - lowest().value(); }
  /// Throws `Error` unless `offset` is that of a valid index. Like `offsetOf`, it needs a fixed extent.
  void require(uint64_t offset) const;
};

/// An operator's demand that the integer `index` lies in `range`, at every point of the axes that it depends on.
struct IndexCheck {
  te::Expr index;
  IndexRange range;

  /// The largest `range.offsetOf(index)`, as a uint64.
  te::Expr largestOffset() const;
};

/// The checks of an operator's node, at its location. They read `inputs`, which are those of its `computeOf`.
std::vector<IndexCheck> checksOf(const Node& node, const std::vector<Node>& graph, std::span<const te::Tensor> inputs);

/// Whether `node` has checks, or calls a function that has. It does not look into expansions.
bool hasChecks(const Node& node);

}  // namespace irc
