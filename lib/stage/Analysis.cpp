#include "Analysis.h"

#include <algorithm>

#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

double ownCost(const Expr& e) {
  const bool isIndex = !e.hasLoad() && (e.dtype() == DType::I64 || e.dtype() == DType::Bool);
  if (isIndex) return 0;
  switch (e.op()) {
    case Op::Const:
    case Op::Reinterpret: return 0;
    case Op::Load: return std::any_of(e.args().begin(), e.args().end(), std::mem_fn(&Expr::hasLoad)) ? 3 : 1;
    case Op::Reduce: return points(e.reducedAxes()) * (1 + cost(e.arg(0))) - cost(e.arg(0));
    case Op::Div:
    case Op::Sqrt: return 6;
    case Op::Round: return 3;
    case Op::Exp:
    case Op::Log:
    case Op::Erf:
    case Op::Tanh:
    case Op::Sigmoid:
    case Op::Mod:
    case Op::FloorDiv:
    case Op::FloorMod: return 20;
    case Op::Sin:
    case Op::Cos:
    case Op::Pow: return 40;
    default: return 1;
  }
}

/// Adds the parts of a conjunction, or of a negated disjunction; false if one is no ordering of indices.
bool addSlacks(const Expr& condition, bool holds, te::ExprSet& slacks) {
  if (condition.op() == Op::Not) return addSlacks(condition.arg(0), !holds, slacks);
  if (condition.op() == (holds ? Op::And : Op::Or)) {
    return addSlacks(condition.arg(0), holds, slacks) && addSlacks(condition.arg(1), holds, slacks);
  }
  const std::optional<te::Linear> slack = slackOf(condition);
  if (slack) slacks.insert(te::simplify(holds ? slack->expr() : -1 - slack->expr()));
  return slack.has_value();
}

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

Shape extents(std::span<const Expr> axes) {
  Shape shape;
  for (const Expr& axis : axes) shape.push_back(axis.extent());
  return shape;
}

double points(std::span<const Expr> axes) {
  double product = 1;
  for (const Expr& axis : axes) product *= static_cast<double>(axis.extent());
  return product;
}

bool contains(std::span<const Expr> list, const Expr& e) {
  return std::any_of(list.begin(), list.end(), [&](const Expr& each) { return each.same(e); });
}

Exprs joined(Exprs first, const Exprs& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Exprs axesUsed(const Expr& e, std::span<const Expr> axes) {
  Exprs used;
  std::copy_if(axes.begin(), axes.end(), std::back_inserter(used), [&](const Expr& axis) { return e.dependsOn(axis); });
  return used;
}

int64_t byteCount(const te::Tensor& tensor) { return elementCount(tensor.shape()) * byteSize(tensor.dtype()); }

double largestSource(const Expr& e) {
  int64_t largest = 0;
  for (const Expr& load : te::collect(e, Op::Load)) largest = std::max(largest, elementCount(load.tensor().shape()));
  return static_cast<double>(largest);
}

double cost(std::span<const Expr> roots) {
  double total = 0;
  te::visit(roots, [&](const Expr& e) { total += ownCost(e); });
  return total;
}

double work(const Stage& stage) {
  return points(stage.axes) * (cost(stage.values()) + static_cast<double>(stage.stores.size()));
}

bool isIntrinsic(const Expr& e, Intrinsic which) {
  return e.op() == Op::Intrinsic && e.integer() == static_cast<int>(which);
}

Expr intrinsic(Intrinsic which, DType dtype, Exprs args) {
  return te::intrinsic(static_cast<int>(which), dtype, std::move(args));
}

bool isInside(const Expr& load) {
  for (size_t d = 0; d < load.args().size(); ++d) {
    if (!load.arg(d).bounds().within(0, load.tensor().shape()[d] - 1)) return false;
  }
  return true;
}

te::Linear offsetOf(const Expr& load) {
  if (load.args().size() == 1) return te::Linear::of(load.arg(0));
  return te::Linear::of(te::simplify(te::flatten(load.args(), load.tensor().shape())));
}

std::optional<te::Linear> slackOf(const Expr& comparison) {
  if (comparison.op() != Op::Lt && comparison.op() != Op::Le) return std::nullopt;
  constexpr int64_t kLimit = int64_t{1} << 56;
  for (const Expr& side : comparison.args()) {
    if (side.dtype() != DType::I64 || side.hasLoad() || !side.bounds().within(-kLimit, kLimit)) return std::nullopt;
  }
  return te::Linear::of(comparison.arg(1) - comparison.arg(0) - (comparison.op() == Op::Lt ? 1 : 0));
}

std::optional<PaddedLoad> asPadded(const Expr& e) {
  PaddedLoad padded{e, {}};
  te::ExprSet conditions;
  while (padded.load.op() == Op::Select) {
    const Expr select = padded.load;
    const bool holds = select.arg(2).op() == Op::Const;
    const Expr& fill = select.arg(holds ? 2 : 1);
    if (fill.op() != Op::Const || (padded.fill.defined() && !padded.fill.same(fill))) return std::nullopt;
    if (!addSlacks(select.arg(0), holds, conditions)) return std::nullopt;
    padded = {select.arg(holds ? 1 : 2), fill};
  }
  if (padded.load.op() != Op::Load) return std::nullopt;
  if (!padded.fill.defined()) return padded;
  const Expr expected = te::simplify(te::padded(padded.load.tensor(), padded.load.args(), padded.fill));
  te::ExprSet edges;
  if (expected.op() != Op::Select || !addSlacks(expected.arg(0), true, edges)) return std::nullopt;
  const bool same = edges.size() == conditions.size() && std::all_of(edges.begin(), edges.end(), [&](const Expr& edge) {
                      return conditions.contains(edge);
                    });
  return same ? std::optional(padded) : std::nullopt;
}

std::vector<Reduction> reductionsOf(const Graph& graph, const Stage& stage) {
  Exprs outermost;
  te::ExprSet seen;
  for (const Store& store : stage.stores) addOutermost(store.value, seen, outermost);
  std::stable_sort(outermost.begin(), outermost.end(), [](const Expr& a, const Expr& b) { return cost(a) > cost(b); });

  std::vector<Reduction> reductions;
  for (const Expr& whole : outermost) {
    Reduction& r = reductions.emplace_back(Reduction{whole, {}, whole, {}});
    while ((r.body.op() == Op::Reduce && r.body.combiner() == whole.combiner()) ||
           isIntrinsic(r.body, Intrinsic::AddHalves) || isIntrinsic(r.body, Intrinsic::CrossedPair)) {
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
      const std::pair rank(known, known ? axis.extent() : static_cast<int64_t>(a));
      if (best && rank < bestRank) continue;
      best = {reduction, data, weights, axis};
      bestRank = rank;
    }
  }
  return best;
}

}  // namespace irc::plan
