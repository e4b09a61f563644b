#include "Words.h"

#include <algorithm>

#include "stage/Accesses.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;

/// Sums at most `run` words in 16-bit halves before each widening.
Expr sumInRuns(Exprs axes, Expr body, int64_t run) {
  Exprs inner;
  while (!axes.empty() && axes.back().extent() <= run) {
    run /= axes.back().extent();
    inner.insert(inner.begin(), axes.back());
    axes.pop_back();
  }
  while (!axes.empty() && axes.back().extent() % run != 0) --run;
  if (!axes.empty() && run > 1) {
    const Expr whole = axes.back();
    axes.back() = te::axis(whole.name() + "o", whole.extent() / run);
    inner.insert(inner.begin(), te::axis(whole.name() + "i", run));
    body = te::substitute(body, {{whole, axes.back() * run + inner.front()}});
  }
  return te::sum(axes, intrinsic(Intrinsic::AddHalves, DType::I32, {te::sum(inner, body)}));
}

}  // namespace

std::optional<WordAxis> findWordAxis(const Reduction& sum, const Expr& load) {
  std::optional<WordAxis> best;
  if (anyOpen(sum.axes)) return best;
  for (const Expr& axis : sum.axes) {
    const auto moves = [&](const Expr& index) { return index.dependsOn(axis); };
    if (std::count_if(load.args().begin(), load.args().end(), moves) != 1) continue;
    const auto index = std::find_if(load.args().begin(), load.args().end(), moves);
    const int dimension = static_cast<int>(index - load.args().begin());
    if (te::Linear::of(*index).stride(axis) != 1) continue;
    if (!index->bounds().within(0, load.tensor().extents()[dimension].min() - 1)) continue;
    if (!best || axis.extent() >= best->axis.extent()) best = {axis, dimension};
  }
  return best;
}

Expr dotProducts(Dot dot, Exprs axes, const Expr& wordAxis, const Expr& data, const Expr& weightBits) {
  const int bits = dot.widensWeights ? 8 : 32 / dot.group;
  const Expr word = te::axis(wordAxis.name(), ceilDiv(wordAxis.extent(), dot.group));
  const Expr zero = te::integer(DType::I32, 0);
  Expr packed;
  for (int i = 0; i < dot.group; ++i) {
    // Past the end the weights are zero, so whatever the data holds there does not count.
    const Expr index = word * dot.group + i;
    const Expr weight = te::select(index < wordAxis.extent(), te::substitute(weightBits, {{wordAxis, index}}), zero);
    const Expr field = te::binary(te::Op::And, weight, (1 << bits) - 1);
    packed = i == 0 ? field : te::apply(te::Op::Or, packed, field << (bits * i));
  }
  const Expr words = intrinsic(Intrinsic::Word, DType::I32, {te::substitute(data, {{wordAxis, word * dot.group}})});
  std::erase_if(axes, [&](const Expr& axis) { return axis.same(wordAxis); });
  axes.push_back(word);
  const DType dtype = dot.intrinsic == Intrinsic::DotBfloats ? DType::F32 : DType::I32;
  if (dot.widensWeights) packed = te::cast(DType::I16, packed);
  Exprs operands{te::integer(dtype, 0), words, packed};
  if (dot.hasUnsignedWeights) std::swap(operands[1], operands[2]);
  const Expr body = intrinsic(dot.intrinsic, dtype, std::move(operands));
  return dot.intrinsic == Intrinsic::PairBytes ? sumInRuns(axes, body, dot.run) : te::sum(axes, body);
}

Stage* ConvertedCopies::writerOf(const te::Tensor& tensor, std::vector<Stage>& earlier) {
  const auto writes = [&](const Stage& stage) { return !stage.stores.empty() && stage.stores[0].tensor() == tensor; };
  const auto stage = std::find_if(earlier.rbegin(), earlier.rend(), writes);
  const bool isWhole = stage != earlier.rend() && !stage->sequential.defined() && hasAsManyPoints(stage->axes, tensor);
  return isWhole ? &*stage : nullptr;
}

te::Tensor ConvertedCopies::get(const te::Tensor& source, int dimension,
                                const std::function<Expr(const Expr&)>& convert, const Stage& user,
                                std::vector<Stage>& earlier) {
  Stage* writer = writerOf(source, earlier);
  const Exprs& axes = axes_.try_emplace(source.id(), te::axes("i", source.extents())).first->second;
  const Expr value = te::simplify(convert(writer != nullptr ? writer->stores[0].value : source(axes)));
  te::Tensor& copy = copies_[{source.id(), dimension, value.fingerprint()}];
  if (copy) return copy;
  copy = graph_.add(fmt::format("{}_{}", source.name(), value.dtype()), value.dtype(), source.extents(),
                    {.innermost = dimension});
  if (writer != nullptr) {
    writer->stores.push_back({copy(writer->stores[0].target.args()), value});
  } else {
    earlier.push_back({axes, {{te::simplify(copy(axes)), value}}, user.origins});
  }
  return copy;
}

}  // namespace irc::plan
