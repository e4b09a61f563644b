#pragma once

#include <map>
#include <optional>
#include <span>
#include <vector>

#include "schedule/search/Blocks.h"
#include "stage/Contractions.h"

/// Finds the stages that can share one pass over their tensors.
namespace irc::schedule {

/// A stage, or one reduction of it.
struct SweepMember {
  size_t position;
  /// Its own axis for each of the sweep's.
  te::Exprs shared;
  /// If set, this reduces some of those axes. The sweep computes it for each block, and the stage itself comes later.
  std::optional<plan::Reduction> reduction;
  te::Exprs loads;
  te::Exprs targets;
  double work;
};

struct Sweep {
  /// In the order of their stages.
  std::vector<SweepMember> members;
  /// The tensors that the blocks cut up, by id, each with its dimension for each shared axis.
  std::map<uint64_t, std::pair<te::Tensor, std::vector<int>>> tensors;
  Blocking blocking = {};
  /// In cycles.
  double gain = 0;

  /// Whether the kernel takes the whole stage.
  bool holds(size_t position) const;
};

/// The dimension of `access` that each of `axes` indexes by itself, if there is one for each.
std::optional<std::vector<int>> dimensionsOf(const te::Expr& access, const te::Exprs& axes);

/// Whether a stage is bound by its traffic rather than by products, and may be cut into blocks.
bool maySweep(const plan::Graph& graph, const plan::Stage& stage);

/// The best sweep that has the stage at `seed`, among those stages that are `available`.
std::optional<Sweep> findSweep(const plan::Graph& graph, const std::vector<bool>& available, size_t seed);

/// For each stage from the first member to the last: whether it has to wait for the kernel. Nothing if a member would
/// have to.
std::optional<std::vector<bool>> findWaiting(const plan::Graph& graph, const Sweep& sweep);

}  // namespace irc::schedule
