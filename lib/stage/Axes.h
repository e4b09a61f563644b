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

/// The first step of block number `block`, of `size` steps of `axis`. The last block moves back to fit, and so computes
/// a few steps again.
te::Expr blockStart(const te::Expr& axis, const te::Expr& block, int64_t size);

/// Limits `axis` to `size` steps from `start`.
void restrictAxis(Stage& stage, const te::Expr& axis, const te::Expr& start, int64_t size);

/// Gives `kernel` an axis over the blocks of `size` steps of `axis`, and limits `stage` to one such block. One
/// block needs no axis.
void divideIntoBlocks(Kernel& kernel, Stage& stage, const te::Expr& axis, int64_t size);

/// Splits axes where they are divided, so that indices become affine, and drops axes of one step.
void splitAxes(Stage& stage);

/// Gives safe accesses a single index, and joins the axes that every access walks as one.
void flattenStage(Graph& graph, Stage& stage);

}  // namespace irc::plan
