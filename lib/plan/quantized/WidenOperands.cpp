#include "Words.h"
#include "plan/Steps.h"
#include "stage/Accesses.h"

namespace irc::plan {

using te::Expr;

void widenOperands(Graph& graph) {
  // Each element then serves at least this many products, which outweigh storing it.
  constexpr int64_t kFewestColumns = 16;
  ConvertedCopies copies(graph);
  const auto widen = [](const Expr& value) { return te::cast(DType::F32, value); };
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& earlier) {
    if (stage.own || graph.isKnown(stage)) return;
    for (const Reduction& sum : reductionsOf(graph, stage)) {
      const std::optional<Contraction> contraction = asContraction(graph, stage, sum);
      if (!contraction || sum.body.op() != te::Op::Mul || sum.body.dtype() != DType::F32) continue;
      const Expr& data = contraction->data;
      if (data.op() != te::Op::Cast || !graph.isKnown(contraction->weights)) continue;
      const std::optional<PaddedLoad> read = asPadded(data.arg(0));
      const bool isHalf = isFloat(data.arg(0).dtype()) && byteSize(data.arg(0).dtype()) == 2;
      if (!isHalf || !read || graph.isKnown(read->load) || typicalSteps(contraction->column) < kFewestColumns) continue;
      const std::optional<WordAxis> along = findWordAxis(sum, read->load);
      const te::Tensor copy = copies.get(read->load.tensor(), along ? along->dimension : -1, widen, stage, earlier);
      const Expr wide =
          read->fill.defined() ? te::padded(copy, read->load.args(), widen(read->fill)) : copy(read->load.args());
      stage.substitute({data}, {wide});
    }
  });
}

}  // namespace irc::plan
