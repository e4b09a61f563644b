#pragma once

#include "Stages.h"

/// Changes to a stage's axes, spatial or reduced, that keep what it computes.
namespace irc::plan {

/// Lists `fresh` where `old[0]` was listed, and computes each of `old` as its entry in `oldValues`.
void replaceAxes(Stage& stage, const te::Exprs& old, const te::Exprs& fresh, const te::Exprs& oldValues);

/// Gives the one axis that now counts `inner` within `outer`.
te::Expr joinAxes(Stage& stage, const te::Expr& outer, const te::Expr& inner);

/// The reverse: gives an axis over `parts` equal parts of `axis`, and one within a part.
std::pair<te::Expr, te::Expr> divideAxis(Stage& stage, const te::Expr& axis, int64_t parts);

/// Equal blocks that cover an axis. The last one moves back to fit, and so computes a few steps again.
struct AxisBlocks {
  /// Of `most` steps. Those of an open axis are as much shorter as leaves their number the same, in whole `units`.
  static AxisBlocks ofSize(const Extent& steps, int64_t most, int64_t unit = 1);
  /// `count` blocks of an open axis, which must be enough for none to pass `most` steps.
  static AxisBlocks ofCount(const Extent& steps, const Extent& count, int64_t most, int64_t unit = 1);

  /// The first step of block number `block`.
  te::Expr start(const te::Expr& block) const;

  Extent steps;
  Extent count;
  Extent size;
};

/// Limits `axis` to `size` steps from `start`.
void restrictAxis(Stage& stage, const te::Expr& axis, const te::Expr& start, const Extent& size);

/// Gives `kernel` an axis over the blocks of `axis`, and limits `stage` to one of them. One block needs no axis.
void divideIntoBlocks(Kernel& kernel, Stage& stage, const te::Expr& axis, const AxisBlocks& blocks);
void divideIntoBlocks(Kernel& kernel, Stage& stage, const te::Expr& axis, int64_t size, int64_t unit = 1);

/// Splits axes where they are divided, so that indices become affine, and drops axes of one step.
/// The divisions that pick constant weights out of their bytes do not count, since packing takes them in any order.
void splitAxes(const Graph& graph, Stage& stage);

/// Gives safe accesses a single index, and joins the axes that every access walks as one.
void flattenStage(Graph& graph, Stage& stage);

}  // namespace irc::plan
