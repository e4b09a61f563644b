#include "Convolution.h"

#include <algorithm>

#include "CookToom.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using te::Expr;
using te::Exprs;

/// Finds the third dimension of a window. False if the sum has some other axis.
bool findDepth(const Stage& stage, Convolution& conv) {
  if (conv.summed.size() == 1) return true;
  const Exprs& indices = conv.load.args();
  for (size_t d = 0; d < indices.size() && !conv.depth; ++d) {
    const Exprs taps = axesUsed(indices[d], conv.summed);
    if (taps.size() != 1 || contains(conv.summed, indices[d])) continue;
    const Exprs own = joined(taps, axesUsed(indices[d], stage.axes));
    const auto usesOwn = [&](const Expr& index) { return !axesUsed(index, own).empty(); };
    const te::Interval planes = indices[d].bounds();
    if (indices[d].hasLoad() || std::count_if(indices.begin(), indices.end(), usesOwn) != 1) continue;
    if (!axesUsed(indices[d], joined(conv.positions, conv.taps)).empty() ||
        static_cast<double>(planes.max - planes.min) >= points(own))
      continue;
    conv.depth = d;
    if (!conv.summed[0].same(taps[0])) std::swap(conv.summed[0], conv.summed[1]);
  }
  return conv.depth.has_value();
}

}  // namespace

std::optional<Convolution> asConvolution(const Graph& graph, const Stage& stage, const Contraction& contraction,
                                         const PaddedLoad& read, int64_t zero) {
  const Exprs& reduced = contraction.sum.axes;
  const bool isLine = reduced.size() == 2;
  if (reduced.size() < 2 || reduced.size() > 4 || contraction.sum.body.op() != te::Op::Mul ||
      !graph.isKnown(contraction.weights))
    return std::nullopt;
  if (read.fill.defined() && read.fill.real() != static_cast<double>(zero)) return std::nullopt;

  Convolution conv{contraction, read.load, zero, {}, {}, {}, {}};
  for (const Expr& index : read.load.args()) {
    const Exprs taps = axesUsed(index, reduced);
    const Exprs moving = axesUsed(index, stage.axes);
    if (taps.size() != 1 || moving.size() != 1 || taps[0].isOpen()) continue;
    const te::Linear sum = te::Linear::of(index);
    const int64_t dilation = sum.stride(taps[0]).value_or(0);
    const bool fits = isLine ? taps[0].extent() >= CookToom::kWindow && dilation >= 1
                             : taps[0].extent() == CookToom::kWindow && dilation == 1;
    if (!fits || sum.stride(moving[0]) != 1 || contraction.weights.dependsOn(moving[0])) continue;
    conv.dilation = dilation;
    conv.taps.push_back(taps[0]);
    conv.positions.push_back(moving[0]);
  }
  if (isLine ? conv.taps.size() != 1 : conv.taps.size() < 2) return std::nullopt;
  for (Exprs* axes : {&conv.taps, &conv.positions}) axes->erase(axes->begin(), axes->end() - (isLine ? 1 : 2));
  for (const Expr& axis : joined(conv.taps, conv.positions)) {
    const auto moves = [&](const Expr& index) { return index.dependsOn(axis); };
    if (std::count_if(read.load.args().begin(), read.load.args().end(), moves) != 1) return std::nullopt;
  }
  for (const Expr& axis : reduced) {
    if (!contains(conv.taps, axis)) conv.summed.push_back(axis);
  }
  if (!findDepth(stage, conv)) return std::nullopt;
  for (size_t d = 0; d < read.load.args().size(); ++d) {
    // The guard lays its pixels from a fixed start.
    const Expr& index = read.load.arg(d);
    const bool isOpen = index.isOpen() || read.load.tensor().extents()[d].isOpen();
    if (isOpen && (d == conv.depth || !te::collect(index, te::Op::Extent).empty())) return std::nullopt;
  }
  conv.channel = conv.summed.back();
  for (const Expr& axis : stage.axes) {
    if (!contains(conv.positions, axis) && !axis.same(contraction.column)) conv.others.push_back(axis);
  }
  return conv;
}

}  // namespace irc::schedule
