#include "Contractions.h"

#include <algorithm>

#include "Accesses.h"
#include "Work.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

void addOutermost(const Expr& e, te::ExprSet& seen, Exprs& found) {
  if (!e.hasReduce() || !seen.insert(e).second) return;
  if (e.op() == Op::Reduce) return found.push_back(e);
  for (const Expr& arg : e.args()) addOutermost(arg, seen, found);
}

void addOperands(const Graph& graph, const Expr& e, const Exprs& spatial, te::ExprSet& seen, Exprs& operands) {
  if (!e.hasLoad() || !seen.insert(e).second) return;
  const bool shared = axesUsed(e, spatial).size() < spatial.size();
  if (shared || asPadded(e) || isIntrinsic(e, Intrinsic::Word) || e.op() == Op::Reduce || graph.isKnown(e)) {
    return operands.push_back(e);
  }
  for (const Expr& arg : e.args()) addOperands(graph, arg, spatial, seen, operands);
}

/// Whether the first operand of `call` holds the terms of a sum.
bool wrapsTerms(const Expr& call) {
  const DotStep* step = dotStepOf(call);
  return isIntrinsic(call, Intrinsic::AddHalves) || isIntrinsic(call, Intrinsic::ZeroUnless) ||
         (step != nullptr && step->layout == DotStep::Layout::InRegisters);
}

/// `outer` as the dot products within its blocks, if it has those.
Reduction throughBlocks(const Graph& graph, const Stage& stage, Reduction outer) {
  const auto isNested = [&](const Expr& operand) { return operand.op() == Op::Reduce && !graph.isKnown(operand); };
  if (outer.whole.combiner() != Op::Add || std::ranges::count_if(outer.operands, isNested) != 1) return outer;
  const auto nested = std::ranges::find_if(outer.operands, isNested);
  Reduction sum = reductionOf(graph, stage, *nested);
  if (sum.step == nullptr || sum.step->terms == 1 || !sum.blockAxes.empty()) return outer;
  sum.blockCost = cost(outer.body) - cost(*nested);
  outer.operands.erase(nested);
  sum.whole = outer.whole;
  sum.axes = joined(outer.axes, sum.axes);
  sum.blockAxes = std::move(outer.axes);
  sum.blockOperands = std::move(outer.operands);
  return sum;
}

}  // namespace

Reduction reductionOf(const Graph& graph, const Stage& stage, const Expr& whole) {
  Reduction r{whole, {}, whole, {}};
  while ((r.body.op() == Op::Reduce && r.body.combiner() == whole.combiner()) || wrapsTerms(r.body)) {
    if (r.body.op() == Op::Reduce) r.axes.insert(r.axes.end(), r.body.args().begin() + 1, r.body.args().end());
    if (r.step == nullptr) r.step = dotStepOf(r.body);
    r.addsHalves = isIntrinsic(r.body, Intrinsic::AddHalves);
    r.body = Expr(r.body.arg(0));
  }
  if (r.step == nullptr && whole.combiner() == Op::Add) r.step = dotStepOf(r.body);
  te::ExprSet parts;
  addOperands(graph, r.body, axesUsed(whole, stage.axes), parts, r.operands);
  return throughBlocks(graph, stage, std::move(r));
}

std::vector<Reduction> reductionsOf(const Graph& graph, const Stage& stage) {
  Exprs outermost;
  te::ExprSet seen;
  for (const Store& store : stage.stores) addOutermost(store.value, seen, outermost);
  std::stable_sort(outermost.begin(), outermost.end(), [](const Expr& a, const Expr& b) { return cost(a) > cost(b); });
  std::vector<Reduction> reductions;
  for (const Expr& whole : outermost) reductions.push_back(reductionOf(graph, stage, whole));
  return reductions;
}

std::optional<Contraction> asContraction(const Graph& graph, const Stage& stage, const Reduction& reduction) {
  const Expr& body = reduction.body;
  if (reduction.whole.combiner() != Op::Add || (body.op() != Op::Mul && reduction.step == nullptr)) return std::nullopt;
  const Exprs factors(body.args().end() - 2, body.args().end());
  std::optional<Contraction> best;
  std::pair<bool, int64_t> bestRank;
  for (const size_t side : {0, 1}) {
    const Expr& weights = factors[side];
    const Expr& data = factors[1 - side];
    const bool known = graph.isKnown(weights);
    for (size_t a = 0; a < stage.axes.size(); ++a) {
      const Expr& axis = stage.axes[a];
      if (!weights.dependsOn(axis) || data.dependsOn(axis) || !data.hasLoad() || !weights.hasLoad()) continue;
      const std::pair rank(known, known ? typicalSteps(axis) : static_cast<int64_t>(a));
      if (best && rank < bestRank) continue;
      best = {reduction, data, weights, axis};
      bestRank = rank;
    }
  }
  return best;
}

}  // namespace irc::plan
