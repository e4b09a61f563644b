#include "AttentionMask.h"

#include <algorithm>
#include <cmath>

#include "stage/Axes.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

/// A masked score stays so far below a visible one that its weight is exactly zero, whatever the products add.
constexpr double kMaskedBias = -0x1p100;
constexpr double kVisibleBias = -0x1p80;
constexpr double kLargestChange = 0x1p60;

/// How many times a change of the product can show in `e`, or in any part of it. Infinite if that is not known.
double gainOf(const Expr& e) {
  if (!e.hasReduce()) return 0;
  const auto isConstant = [&](size_t i) { return e.arg(i).op() == Op::Const && std::isnormal(e.arg(i).real()); };
  const auto scaled = [&](size_t i, double factor) { return gainOf(e.arg(i)) * std::max(std::abs(factor), 1.0); };
  switch (e.op()) {
    case Op::Reduce: return 1;
    case Op::Neg:
    case Op::Tanh: return gainOf(e.arg(0));
    case Op::Add:
    case Op::Sub: return gainOf(e.arg(0)) + gainOf(e.arg(1));
    case Op::Select: return e.arg(0).hasReduce() ? INFINITY : std::max(gainOf(e.arg(1)), gainOf(e.arg(2)));
    case Op::Mul:
      return isConstant(1) ? scaled(0, e.arg(1).real()) : isConstant(0) ? scaled(1, e.arg(0).real()) : INFINITY;
    case Op::Div: return isConstant(1) ? scaled(0, 1 / e.arg(1).real()) : INFINITY;
    default: return INFINITY;
  }
}

}  // namespace

std::optional<AttentionMask> findMask(const Graph& graph, const Attention& attention) {
  // A run-time mask takes one more pass, which is cheap only if several heads or rows share it.
  constexpr double kFewestSharers = 4;
  const Expr bias = te::simplify(te::substitute(attention.score, {{attention.product, te::constant(DType::F32, 0)}}));
  const double gain = gainOf(attention.score);
  if (!bias.dependsOn(attention.key) || !std::isfinite(gain)) return std::nullopt;
  const double sharers = points(attention.score.freeAxes()) / points(bias.freeAxes());
  if (!graph.isKnown(bias) && sharers < kFewestSharers) return std::nullopt;
  return AttentionMask{bias, gain};
}

BlockedAxis::BlockedAxis(const Expr& axis, int64_t steps, const char* name)
    : whole(axis),
      size(steps),
      block(te::axis(name, ceilDiv(axis.extent(), steps))),
      start(AxisBlocks::ofSize(axis.size(), steps).start(block)) {}

Expr BlockedAxis::reduce(Op combiner, const Expr& e) const {
  const Expr step = te::axis(whole.name(), size);
  return e.dependsOn(whole) ? te::reduce(combiner, {step}, te::substitute(e, {{whole, start + step}})) : e;
}

Expr MaskTables::tabulate(const char* name, const Expr& value) {
  const Expr simplified = te::simplify(value);
  const Exprs axes = axesUsed(simplified, joined(attention_.batches, {rows_.whole, rows_.block, keys_.block}));
  return site_.graph.materialise(name, axes, simplified, site_.stage, site_.before);
}

Expr MaskTables::isRuledOut(const AttentionMask& mask, const Expr& largestProduct) {
  const Expr blockPeak = tabulate("mask_block_peaks", keys_.reduce(Op::Max, mask.bias));
  const Expr rowPeak = tabulate("mask_row_peaks", te::reduce(Op::Max, {keys_.block}, blockPeak));
  // A row that sees no key weighs the masked ones alike, so it needs them all.
  const Expr isMasked = tabulate(
      "masked_blocks", rows_.reduce(Op::Max, blockPeak) < kMaskedBias && rows_.reduce(Op::Min, rowPeak) > kVisibleBias);
  return isMasked && largestProduct < kLargestChange / mask.gain;
}

Expr MaskTables::readOnceIfUniform(const Expr& part) {
  const Expr first = te::substitute(part, {{rows_.whole, rows_.start}, {keys_.whole, keys_.start}});
  const Expr varies = tabulate("mixed_blocks", rows_.reduce(Op::Or, keys_.reduce(Op::Or, te::ne(part, first))));
  return te::select(intrinsic(Intrinsic::AnyInTile, DType::Bool, {varies}), part, first);
}

}  // namespace irc::schedule
