#include <algorithm>
#include <cmath>
#include <cstring>

#include "plan/Steps.h"
#include "stage/Contractions.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;

/// The share of the values of `index` that lie in `range`; 1 unless it is a position plus a tap.
double shareInside(const Expr& index, const Expr& tap, te::Interval range) {
  te::Linear position = te::Linear::of(index);
  const int64_t pitch = position.stride(tap).value_or(0);
  position.add(te::Linear::of(tap), -pitch);
  const te::Interval span = position.bounds();
  if (pitch == 0 || position.terms.size() != 1) return 1;
  double inside = 0;
  for (int64_t k = 0; k < tap.extent(); ++k) {
    const int64_t overlap = std::min(span.max + k * pitch, range.max) - std::max(span.min + k * pitch, range.min) + 1;
    inside += static_cast<double>(std::max<int64_t>(overlap, 0));
  }
  return inside / static_cast<double>((span.max - span.min + 1) * tap.extent());
}

/// Zero times an infinity is not zero.
bool isFiniteConstant(const Graph& graph, const Expr& weights) {
  if (weights.op() != te::Op::Load || graph[weights.tensor()].role != Role::Constant) return false;
  const Tensor& data = graph[weights.tensor()].data;
  bool isFinite = true;
  for (size_t at = 0, end = data.bytes(); at < end; at += sizeof(float)) {
    float value = 0;
    std::memcpy(&value, static_cast<const char*>(data.data()) + at, sizeof(float));
    isFinite &= std::isfinite(value);
  }
  return isFinite;
}

void skipPaddingOf(const Graph& graph, Stage& stage, const Contraction& contraction) {
  // A tile skips a tap only if all its rows can, so it saves less than the share of taps in the padding.
  constexpr double kLeastShareOutside = 0.04;
  // Each tap that is not skipped adds a tile of sums to the totals, which takes about as long as three steps.
  constexpr double kStepsPerTap = 3;
  const Expr& data = contraction.data;
  if (data.op() != te::Op::Load || contraction.sum.body.op() != te::Op::Mul || data.dtype() != DType::F32) return;
  const std::optional<Border>& border = graph[data.tensor()].border;
  if (!border || border->fill.real() != 0) return;
  Exprs taps;
  Exprs others = contraction.sum.axes;
  Expr inside = te::integer(DType::Bool, 1);
  double share = 1;
  for (int d = 0; d < data.tensor().rank(); ++d) {
    if (data.arg(d).isOpen() || data.tensor().extents()[d].isOpen()) continue;
    const Exprs moving = axesUsed(data.arg(d), others);
    const te::Interval range{border->before[d], data.tensor().extents()[d].value() - 1 - border->after[d]};
    const double kept = moving.size() == 1 ? shareInside(data.arg(d), moving[0], range) : 1;
    // A window that slides one step at a time is summed together with the channels, so only its rows are skipped.
    const bool joinsChannels = d + 2 == data.tensor().rank() && moving.size() == 1 &&
                               te::Linear::of(data.arg(d)).stride(moving[0]) == 1 && !taps.empty();
    if (kept > 1 - kLeastShareOutside || joinsChannels) continue;
    taps.push_back(moving[0]);
    std::erase_if(others, [&](const Expr& axis) { return axis.same(moving[0]); });
    inside = inside && data.arg(d) >= range.min && data.arg(d) <= range.max;
    share *= kept;
  }
  if (share * (1 + kStepsPerTap / points(others)) > 1 - kLeastShareOutside) return;
  if (!isFiniteConstant(graph, contraction.weights)) return;
  const Expr ofTap = intrinsic(Intrinsic::ZeroUnless, DType::F32, {te::sum(others, contraction.sum.body), inside});
  stage.substitute({contraction.sum.whole}, {te::sum(taps, ofTap)});
}

}  // namespace

/// sum(r < 3, c < 64) x[i + 12 * r, c] * w[r, c]   becomes, where x has a border of 12 rows of zeros,
/// sum(r < 3) zero_unless(sum(c < 64) x[i + 12 * r, c] * w[r, c], 12 <= i + 12 * r < 45)
void skipPadding(Graph& graph) {
  graph.forEachStage([&](Stage& stage, std::vector<Stage>&) {
    if (stage.isRigid() || graph.isKnown(stage)) return;
    for (const Reduction& sum : reductionsOf(graph, stage)) {
      if (const std::optional<Contraction> contraction = asContraction(graph, stage, sum))
        skipPaddingOf(graph, stage, *contraction);
    }
  });
}

}  // namespace irc::plan
