#pragma once

#include <optional>
#include <vector>

#include "DotSteps.h"
#include "IntrinsicCalls.h"
#include "Stages.h"

/// The reductions of a stage, and which of them are sums of products.
namespace irc::plan {

/// A reduction, together with the reductions that make up its whole body.
struct Reduction {
  te::Expr whole;
  te::Exprs axes;
  te::Expr body;
  /// The largest parts of the body that are one load, that are constant, or that several results share.
  te::Exprs operands;
  /// Of a sum of products; otherwise null.
  const DotStep* step = nullptr;
  /// Whether the halves of each step's result are added up at once.
  bool addsHalves = false;

  /// Where dot products are summed block by block, and each block's sum is scaled, the members above describe the
  /// dot products. These are the leading `axes` that count the blocks, and the operands and cost of the scaling.
  te::Exprs blockAxes = {};
  te::Exprs blockOperands = {};
  double blockCost = 0;
};

/// Describes `whole`, which may lie within another reduction.
Reduction reductionOf(const Graph& graph, const Stage& stage, const te::Expr& whole);
/// The stage's outermost reductions, the costliest first.
std::vector<Reduction> reductionsOf(const Graph& graph, const Stage& stage);

/// A sum of products in which `weights` have an axis, `column`, that `data` lacks.
struct Contraction {
  Reduction sum;
  te::Expr data;
  te::Expr weights;
  te::Expr column;
};
/// A constant operand is the weights; of two others, the one that has the later axis.
std::optional<Contraction> asContraction(const Graph& graph, const Stage& stage, const Reduction& reduction);

}  // namespace irc::plan
