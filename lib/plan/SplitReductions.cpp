#include <algorithm>

#include "Steps.h"
#include "stage/Accesses.h"
#include "stage/Contractions.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;

/// A reduction with too few results to share among threads.
double partsForThreads(const Graph& graph, const Reduction& reduction, double results) {
  // The same number for any thread count, so that the sums' order is too.
  constexpr double kParts = 32;
  constexpr double kLongReduction = 1 << 15;
  const double length = points(reduction.whole.reducedAxes());
  const bool starves = results < 4 * graph.target.lanes(reduction.whole.dtype()) && length > 64 * results;
  return starves && length * results >= kLongReduction ? kParts : 1;
}

/// A deep product of two run-time operands, such as a Gram matrix. Each tile of results would stream both from memory.
double partsForCache(const Graph& graph, const Stage& stage, const Reduction& reduction, double results) {
  // The partial results must be small beside the operands.
  constexpr double kMostPartialShare = 0.25;
  constexpr double kFewestParts = 4;
  const std::optional<Contraction> contraction = asContraction(graph, stage, reduction);
  if (!contraction || graph.isKnown(contraction->weights)) return 1;
  const auto l2 = static_cast<double>(graph.target.l2Bytes);
  const double panelBytes = points(reduction.axes) * 2 * graph.target.vectorBytes;
  if (panelBytes <= l2 / 2) return 1;
  const double elements = largestSource(contraction->data) + largestSource(contraction->weights);
  const double parts =
      std::min(elements * byteSize(contraction->data.dtype()) / l2, kMostPartialShare * elements / results);
  return parts >= kFewestParts ? parts : 1;
}

}  // namespace

/// sum(k < 1000) x[k]   becomes   partial[p < 32] = sum(k < 31) x[p * 31 + k]
///                                sum(p < 32) partial[p] + sum(k < 8) x[992 + k]
void splitLongReductions(Graph& graph) {
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& before) {
    if (stage.own || stage.isFallback() || graph.isKnown(stage)) return;
    for (const Reduction& reduction : reductionsOf(graph, stage)) {
      const Expr& whole = reduction.whole;
      const Exprs kept = axesUsed(whole, stage.axes);
      const double wanted = std::max(partsForThreads(graph, reduction, points(kept)),
                                     partsForCache(graph, stage, reduction, points(kept)));
      const auto reduced = whole.reducedAxes();
      const auto cut = std::ranges::find_if(reduced, [](const Expr& axis) { return typicalSteps(axis) >= 8; });
      if (wanted == 1 || cut == reduced.end()) continue;

      const auto stretch = [&](const Expr& start, const Extent& length) {
        Exprs axes(reduced.begin(), reduced.end());
        const Expr step = axes[cut - reduced.begin()] = te::axis(cut->name(), length);
        return te::reduce(whole.combiner(), axes, te::substitute(whole.arg(0), {{*cut, start + step}}));
      };
      const int64_t typical = std::max<int64_t>(typicalSteps(*cut) / static_cast<int64_t>(wanted), 1);
      const Expr part = te::axis("part", typicalSteps(*cut) / typical);
      const Extent steps = cut->isOpen() ? floorDiv(cut->size(), part.size()) : typical;
      const Expr partial =
          graph.materialise("partial", joined({part}, kept), stretch(part * steps, steps), stage, before);
      Expr total = te::reduce(whole.combiner(), {part}, partial);
      if (const Extent rest = cut->size() - steps * part.size(); rest != 0) {
        const Expr last = graph.materialise("rest", kept, stretch(cut->size() - rest, rest), stage, before);
        total = te::apply(whole.combiner(), total, last);
      }
      stage.substitute({whole}, {total});
    }
  });
}

}  // namespace irc::plan
