#include "Words.h"
#include "plan/Steps.h"
#include "stage/Accesses.h"

namespace irc::plan {

using te::Expr;

void useBfloatDots(Graph& graph) {
  ConvertedCopies copies(graph);
  const auto narrow = [](const Expr& value) { return te::cast(DType::BF16, value); };
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& earlier) {
    if (stage.own || graph.isKnown(stage)) return;
    for (const Reduction& sum : reductionsOf(graph, stage)) {
      const std::optional<Contraction> contraction = asContraction(graph, stage, sum);
      if (!contraction || sum.body.op() != te::Op::Mul || sum.body.dtype() != DType::F32) continue;
      const std::optional<PaddedLoad> read = asPadded(contraction->data);
      if (!read || !graph.isKnown(contraction->weights) || graph.isKnown(read->load.tensor())) continue;
      const std::optional<WordAxis> words = findWordAxis(sum, read->load);
      // With an odd count the last word would hold a stray value, and zero times NaN is not zero.
      if (!words || words->axis.extent() % 2 != 0) continue;
      const te::Tensor copy = copies.get(read->load.tensor(), words->dimension, narrow, stage, earlier);
      const Expr fill = narrow(read->fill.defined() ? read->fill : te::constant(DType::F32, 0));
      const Expr bits = te::cast(DType::I32, te::reinterpret(DType::U16, narrow(contraction->weights)));
      const Expr data = te::padded(copy, read->load.args(), fill);
      stage.substitute({sum.whole}, {dotProducts({Intrinsic::DotBfloats, 2}, sum.axes, words->axis, data, bits)});
      graph.remark(stage, "plan", "the contraction runs on bfloat16 dot products");
    }
  });
}

}  // namespace irc::plan
