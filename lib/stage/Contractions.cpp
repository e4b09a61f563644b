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

}  // namespace

std::vector<Reduction> reductionsOf(const Graph& graph, const Stage& stage) {
  Exprs outermost;
  te::ExprSet seen;
  for (const Store& store : stage.stores) addOutermost(store.value, seen, outermost);
  std::stable_sort(outermost.begin(), outermost.end(), [](const Expr& a, const Expr& b) { return cost(a) > cost(b); });

  std::vector<Reduction> reductions;
  for (const Expr& whole : outermost) {
    Reduction& r = reductions.emplace_back(Reduction{whole, {}, whole, {}});
    while ((r.body.op() == Op::Reduce && r.body.combiner() == whole.combiner()) ||
           isIntrinsic(r.body, Intrinsic::AddHalves) || isIntrinsic(r.body, Intrinsic::CrossedPair) ||
           isIntrinsic(r.body, Intrinsic::ZeroUnless)) {
      if (r.body.op() == Op::Reduce) r.axes.insert(r.axes.end(), r.body.args().begin() + 1, r.body.args().end());
      r.body = Expr(r.body.arg(0));
    }
    te::ExprSet parts;
    addOperands(graph, r.body, axesUsed(whole, stage.axes), parts, r.operands);
  }
  return reductions;
}

std::optional<Contraction> asContraction(const Graph& graph, const Stage& stage, const Reduction& reduction) {
  const Expr& body = reduction.body;
  const bool isDot = body.op() == Op::Intrinsic && body.args().size() == 3;
  if (reduction.whole.combiner() != Op::Add || (body.op() != Op::Mul && !isDot)) return std::nullopt;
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
