#include <algorithm>

#include "Runs.h"
#include "Steps.h"
#include "stage/Accesses.h"
#include "stage/Contractions.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;

/// The same number for any thread count, so that the sums' order is too.
constexpr double kParts = 32;
constexpr double kLongReduction = 1 << 15;

/// Where in memory the terms of a reduction lie; nothing for a contraction, whose operands may yet be packed.
std::optional<te::Linear> placeOfTerms(const Graph& graph, const Stage& stage, const Reduction& reduction) {
  if (asContraction(graph, stage, reduction)) return std::nullopt;
  for (const Expr& load : te::collect(reduction.whole.arg(0), te::Op::Load)) {
    te::Linear offset = offsetOf(load);
    const auto moves = [&](const Expr& axis) { return offset.stride(axis).value_or(0) > 0; };
    if (std::ranges::all_of(reduction.whole.reducedAxes(), moves)) return offset;
  }
  return std::nullopt;
}

/// The axis to cut into parts, which is the outermost in memory of those that are long enough.
std::optional<Expr> axisToCut(const Expr& whole, const std::optional<te::Linear>& place) {
  std::optional<Expr> cut;
  for (const Expr& axis : whole.reducedAxes()) {
    if (typicalSteps(axis) >= 8 && (!cut || (place && place->stride(axis) > place->stride(*cut)))) cut = axis;
  }
  return cut;
}

/// Short runs of terms, side by side, in so many rows that sums for each column would be few beside them.
std::optional<Runs> runsOfTerms(const Expr& whole, const Exprs& kept, const Expr& cut, const te::Linear& place) {
  constexpr double kFewestRows = 8 * kParts;
  std::optional<Runs> runs = findRuns(place, kept, whole.reducedAxes());
  if (!runs || runs->within.same(cut)) return std::nullopt;
  const double terms = points(whole.reducedAxes());
  const bool pays = terms >= kFewestRows * points({&runs->within, 1}) && terms * points(kept) >= kLongReduction;
  return pays ? runs : std::nullopt;
}

/// Stores a sum for each column of the runs, which takes whole vectors, and gives the sum of those within a run.
Expr sumByColumns(Graph& graph, const std::string& name, Exprs axes, const Expr& sum, const Runs& runs,
                  const Stage& user, std::vector<Stage>& into) {
  const int64_t length = runs.within.extent();
  const Expr column = te::axis("column", runs.across.extent() * length);
  Exprs rows(sum.reducedAxes().begin(), sum.reducedAxes().end());
  std::erase_if(rows, [&](const Expr& axis) { return axis.same(runs.within); });
  std::erase_if(axes, [&](const Expr& axis) { return axis.same(runs.across); });
  const Expr term = te::substitute(
      sum.arg(0), {{runs.across, te::floorDiv(column, length)}, {runs.within, te::floorMod(column, length)}});
  const Expr value = te::simplify(te::reduce(sum.combiner(), rows, term));
  const Expr stored = graph.materialise(name, joined(axes, {column}), value, user, into);
  return te::reduce(sum.combiner(), {runs.within},
                    te::substitute(stored, {{column, runs.across * length + runs.within}}));
}

/// A reduction with too few results to share among threads.
double partsForThreads(const Graph& graph, const Reduction& reduction, double results) {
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
      const auto reduced = whole.reducedAxes();
      const std::optional<te::Linear> place = placeOfTerms(graph, stage, reduction);
      const std::optional<Expr> cut = axisToCut(whole, place);
      if (!cut) continue;
      const std::optional<Runs> runs = place ? runsOfTerms(whole, kept, *cut, *place) : std::nullopt;
      const double wanted = std::max({partsForThreads(graph, reduction, points(kept)),
                                      partsForCache(graph, stage, reduction, points(kept)), runs ? kParts : 1});
      if (wanted == 1) continue;

      const auto stretch = [&](const std::string& name, const Exprs& outer, const Expr& start, const Extent& length) {
        const Expr step = te::axis(cut->name(), length);
        Exprs summed(reduced.begin(), reduced.end());
        std::ranges::replace_if(summed, [&](const Expr& axis) { return axis.same(*cut); }, step);
        const Expr term = te::substitute(whole.arg(0), {{*cut, start + step}});
        const Expr sum = te::reduce(whole.combiner(), summed, term);
        if (runs) return sumByColumns(graph, name, joined(outer, kept), sum, *runs, stage, before);
        return graph.materialise(name, joined(outer, kept), sum, stage, before);
      };
      const int64_t typical = std::max<int64_t>(typicalSteps(*cut) / static_cast<int64_t>(wanted), 1);
      const Expr part = te::axis("part", typicalSteps(*cut) / typical);
      const Extent steps = cut->isOpen() ? floorDiv(cut->size(), part.size()) : typical;
      Expr total = te::reduce(whole.combiner(), {part}, stretch("partial", {part}, part * steps, steps));
      if (const Extent rest = cut->size() - steps * part.size(); rest != 0)
        total = te::apply(whole.combiner(), total, stretch("rest", {}, cut->size() - rest, rest));
      stage.substitute({whole}, {total});
    }
  });
}

}  // namespace irc::plan
