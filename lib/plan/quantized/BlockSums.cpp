#include "BlockSums.h"

#include <algorithm>
#include <numeric>

#include "IntegerContraction.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Interval;
using te::Op;

/// Scaling the sum of a shorter block costs more than its dot products save.
constexpr int64_t kShortestBlock = 8;

/// The longest stretch of `axis` that no division in `parts` cuts.
int64_t blockSize(const Expr& axis, const Exprs& parts) {
  int64_t size = axis.extent();
  for (const Expr& quotient : te::collect(parts, Op::FloorDiv)) {
    if (quotient.dependsOn(axis) && quotient.arg(1).op() == Op::Const) size = std::gcd(size, quotient.arg(1).integer());
  }
  return size;
}

}  // namespace

const char* BlockSums::convert(const Reduction& sum, SmallIntegers::Stored data, Scaled weights, Stage& stage,
                               std::vector<Stage>& earlier) {
  const WordAxis words = *findWordAxis(sum, data.source);
  if (data.zero.defined() || data.topIsNan || weights.offset.defined() || !graph_.isKnown(weights.steps))
    return "its scales change along its sum, which needs constant weights and an input without a zero point or NaN";
  Exprs axes = sum.axes;
  Expr wordAxis = words.axis;
  Expr scale = times(te::constant(DType::F32, 1), times(data.scale, weights.scale));
  Expr zero = weights.zero.defined() ? weights.zero : te::integer(DType::I32, 0);
  if (const int64_t size = blockSize(wordAxis, {scale, zero}); size < wordAxis.extent()) {
    const Expr block = te::axis("block", wordAxis.extent() / size);
    const Expr within = te::axis(wordAxis.name(), size);
    for (Expr* part : {&scale, &zero, &weights.steps, &data.source})
      *part = te::simplify(te::substitute(*part, {{wordAxis, block * size + within}}));
    std::erase_if(axes, [&](const Expr& axis) { return axis.same(wordAxis); });
    axes.insert(axes.end(), {block, wordAxis = within});
  }
  Exprs outer;
  Exprs inner;
  for (const Expr& axis : axes) (scale.dependsOn(axis) || zero.dependsOn(axis) ? outer : inner).push_back(axis);
  if (!contains(inner, wordAxis) || wordAxis.extent() < kShortestBlock)
    return "its scales change too often along its sum";
  const Interval zeros = integers_.boundsOf(zero);
  if (!isSmall(zeros) || points(inner) * static_cast<double>(magnitude(data.range) * 4 * UINT8_MAX) > INT32_MAX)
    return "its sums could overflow 32 bits";

  // Here the weights are the unsigned bytes, so that a few bits of them need no sign.
  const Interval range = weights.range;
  Dot dot = chooseDot(graph_.target, range, data.range);
  dot.hasUnsignedWeights = dot.group == 4;
  dot.widensWeights = dot.group == 2 && range.max - range.min <= UINT8_MAX;
  const int64_t base = dot.hasUnsignedWeights ? range.min : dot.widensWeights ? nearestByteCentre(range) : 0;
  const Expr element = integers_.narrowCopy(data, words.dimension, dot.group == 4 ? DType::I8 : DType::I16, 0, stage);
  Expr total = dotProducts(dot, inner, wordAxis, element, weights.steps - base);
  zero = te::simplify(zero - base);
  if (zero.op() != Op::Const) {
    total = total - zero * sumOfBlock(element, inner, 1, stage, earlier);
  } else if (zero.integer() != 0) {
    total = total - sumOfBlock(element, inner, zero.integer(), stage, earlier);
  }
  stage.substitute({sum.whole}, {te::sum(outer, te::cast(DType::F32, total) * scale)});
  remarkOnDot(graph_, stage, dot);
  return nullptr;
}

Expr BlockSums::sumOfBlock(const Expr& element, const Exprs& within, int64_t factor, const Stage& user,
                           std::vector<Stage>& earlier) {
  const Expr total = te::sum(within, te::cast(DType::I32, element));
  const Exprs kept(total.freeAxes().begin(), total.freeAxes().end());
  const Exprs all = joined(kept, within);
  standardAxes_.resize(std::max(standardAxes_.size(), all.size()));
  Exprs standard;
  for (const Expr& axis : all) {
    Exprs& known = standardAxes_[standard.size()];
    const auto found = std::ranges::find(known, axis.size(), &Expr::size);
    standard.push_back(found != known.end() ? *found : known.emplace_back(te::axis(axis.name(), axis.size())));
  }
  const auto firstSummed = standard.begin() + std::ssize(kept);
  const Expr term = te::cast(DType::I32, te::substitute(element, all, standard));
  const Expr value = te::simplify(te::sum({firstSummed, standard.end()}, term) * factor);
  te::Tensor& sums = sums_[value.fingerprint()];
  if (!sums) sums = graph_.materialise("block_sums", {standard.begin(), firstSummed}, value, user, earlier).tensor();
  return sums(kept);
}

}  // namespace irc::plan
