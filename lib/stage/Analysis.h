#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "Stages.h"
#include "target/Intrinsics.h"
#include "te/Simplify.h"

/// What planning and scheduling read off the structure of expressions.
namespace irc::plan {

Shape extents(std::span<const te::Expr> axes);
/// The product of the extents.
double points(std::span<const te::Expr> axes);
bool contains(std::span<const te::Expr> list, const te::Expr& e);
te::Exprs joined(te::Exprs first, const te::Exprs& second);
/// Those of `axes` on which `e` depends.
te::Exprs axesUsed(const te::Expr& e, std::span<const te::Expr> axes);
int64_t byteCount(const te::Tensor& tensor);
/// The number of elements in the largest tensor that `e` reads.
double largestSource(const te::Expr& e);
inline int64_t ceilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

/// Roughly how many simple vector instructions one evaluation takes. Index arithmetic is free.
double cost(std::span<const te::Expr> roots);
inline double cost(const te::Expr& e) { return cost({&e, 1}); }
/// `cost` for the whole stage.
double work(const Stage& stage);

bool isIntrinsic(const te::Expr& e, Intrinsic which);
te::Expr intrinsic(Intrinsic which, DType dtype, te::Exprs args);

/// Whether the axes' extents alone prove that a load is inside its tensor.
bool isInside(const te::Expr& load);
/// The position of a load's element in its tensor.
te::Linear offsetOf(const te::Expr& load);
/// For an ordering of two indices: a sum that is at least zero exactly where it holds.
std::optional<te::Linear> slackOf(const te::Expr& comparison);

/// A read that gives `fill` outside its tensor. A plain load has no fill.
struct PaddedLoad {
  te::Expr load;
  te::Expr fill;
};
std::optional<PaddedLoad> asPadded(const te::Expr& e);

/// A reduction, together with the reductions that make up its whole body.
struct Reduction {
  te::Expr whole;
  te::Exprs axes;
  te::Expr body;
  /// The largest parts of the body that are one load, that are constant, or that several results share.
  te::Exprs operands;

  bool crossesPairs() const { return isIntrinsic(whole.arg(0), Intrinsic::CrossedPair); }
};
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
