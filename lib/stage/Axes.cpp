#include "Axes.h"

#include <algorithm>

#include "Accesses.h"
#include "Contractions.h"
#include "te/OpenBounds.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

/// `list` with `fresh` in place of the run of axes `old`.
Exprs spliced(std::span<const Expr> list, const Exprs& old, const Exprs& fresh) {
  Exprs result;
  for (const Expr& axis : list) {
    if (axis.same(old.front())) result.insert(result.end(), fresh.begin(), fresh.end());
    if (!contains(old, axis)) result.push_back(axis);
  }
  return result;
}

/// Adds the constant operands of `sum`, and of the sums within it, that are made from integers.
void addCodedWeights(const Graph& graph, const Stage& stage, const Reduction& sum, te::ExprMap<Expr>& blanks) {
  const auto isCode = [](const Expr& load) { return isInteger(load.dtype()); };
  for (const Expr& operand : joined(sum.operands, sum.blockOperands)) {
    if (!graph.isKnown(operand)) {
      if (operand.op() == Op::Reduce) addCodedWeights(graph, stage, reductionOf(graph, stage, operand), blanks);
    } else if (std::ranges::any_of(te::collect(operand, Op::Load), isCode)) {
      blanks.emplace(operand, te::integer(operand.dtype(), 0));
    }
  }
}

Exprs withoutCodedWeights(const Graph& graph, const Stage& stage) {
  Exprs expressions = stage.expressions();
  const auto isCode = [&](const Expr& load) { return isInteger(load.dtype()) && graph.isKnown(load.tensor()); };
  if (stage.stores.empty() || graph.isKnown(stage) || std::ranges::none_of(stage.loads(), isCode)) return expressions;
  te::ExprMap<Expr> blanks;
  for (const Reduction& sum : reductionsOf(graph, stage)) addCodedWeights(graph, stage, sum, blanks);
  for (Expr& e : expressions) e = te::substitute(e, blanks);
  return expressions;
}

/// An axis that a division cuts into whole parts, and the size of a part.
std::optional<std::pair<Expr, Extent>> findDividedAxis(const Graph& graph, const Stage& stage) {
  std::optional<std::pair<Expr, Extent>> found;
  Exprs own = stage.axes;
  for (const Expr& each : te::collect(stage.values(), Op::Reduce)) {
    own.insert(own.end(), each.reducedAxes().begin(), each.reducedAxes().end());
  }
  te::visit(withoutCodedWeights(graph, stage), [&](const Expr& e) {
    if (found || (e.op() != Op::FloorDiv && e.op() != Op::FloorMod)) return;
    const std::optional<Extent> divisor = te::asExtent(e.arg(1));
    if (!divisor) return;
    const te::OpenLinear sum = te::OpenLinear::of(te::Linear::of(e.arg(0)));
    for (const auto& [axis, coefficient] : sum.terms) {
      if (!contains(own, axis) || coefficient.min() <= 0) continue;
      const Extent part = floorDiv(*divisor, coefficient);
      // A shifted index stays divided however its axis is cut, unless the parts are few enough to unroll.
      const bool resolves = part * coefficient == *divisor && (sum.constant == 0 || part.max() <= 4);
      if (resolves && part.min() >= 1 && part != 1 && part != axis.size() && floorMod(axis.size(), part) == 0)
        found = {axis, part};
    }
  });
  return found;
}

/// Whether every use of the two axes is in an index that counts `inner` within `outer`.
bool walkAsOne(const Expr& e, const Expr& outer, const Expr& inner, const Exprs& exempt, te::ExprSet& seen) {
  const bool uses = e.dependsOn(outer) || e.dependsOn(inner) || e.hasReduce();
  if (!uses || contains(exempt, e) || !seen.insert(e).second) return true;
  if (e.op() == Op::Axis) return false;
  if (e.op() == Op::Reduce) return walkAsOne(e.arg(0), outer, inner, exempt, seen);
  if (e.dtype() != DType::I64 || (e.op() != Op::Add && e.op() != Op::Sub && e.op() != Op::Mul)) {
    return std::all_of(e.args().begin(), e.args().end(),
                       [&](const Expr& arg) { return walkAsOne(arg, outer, inner, exempt, seen); });
  }
  Extent mismatch;
  for (const auto& [atom, coefficient] : te::OpenLinear::of(te::Linear::of(e)).terms) {
    if (atom.same(outer) || atom.same(inner)) {
      mismatch += atom.same(outer) ? coefficient : -coefficient * inner.size();
    } else if (atom.same(e) || !walkAsOne(atom, outer, inner, exempt, seen)) {
      return false;
    }
  }
  return mismatch == 0;
}

bool tryJoin(Stage& stage, const Exprs& axes, const Exprs& exempt) {
  const Exprs expressions = stage.expressions();
  for (const Expr& inner : axes) {
    for (const Expr& outer : axes) {
      te::ExprSet seen;
      const auto walks = [&](const Expr& e) { return walkAsOne(e, outer, inner, exempt, seen); };
      // Tiles of an open axis cannot be balanced, and a division by an extent that may be 0 would not cancel.
      const bool opensTiles = isBatch(outer) && !inner.isOpen() && stage.stores[0].value.hasReduce();
      if (opensTiles || (inner.isOpen() && inner.size().min() < 1)) continue;
      if (outer.same(inner) || !std::all_of(expressions.begin(), expressions.end(), walks)) continue;
      joinAxes(stage, outer, inner);
      return true;
    }
  }
  return false;
}

bool joinOnce(const Graph& graph, Stage& stage) {
  if (tryJoin(stage, Exprs(stage.axes), {})) return true;
  // Constant operands of a contraction are packed later, in whatever order it reads them.
  Exprs packed;
  for (const Reduction& reduction : reductionsOf(graph, stage)) {
    const std::optional<Contraction> contraction = asContraction(graph, stage, reduction);
    if (contraction && graph.isKnown(contraction->weights) && !graph.isKnown(stage))
      packed.push_back(contraction->weights);
  }
  const Exprs reductions = te::collect(stage.values(), Op::Reduce);
  return std::any_of(reductions.begin(), reductions.end(), [&](const Expr& reduction) {
    const Exprs axes(reduction.reducedAxes().begin(), reduction.reducedAxes().end());
    const auto overlaps = [&](const Expr& other) {
      const auto others = other.reducedAxes();
      return std::find_first_of(axes.begin(), axes.end(), others.begin(), others.end(), te::ExprSame()) != axes.end() &&
             !std::equal(axes.begin(), axes.end(), others.begin(), others.end(), te::ExprSame());
    };
    return std::none_of(reductions.begin(), reductions.end(), overlaps) && tryJoin(stage, axes, packed);
  });
}

}  // namespace

void replaceAxes(Stage& stage, const Exprs& old, const Exprs& fresh, const Exprs& oldValues) {
  stage.axes = spliced(stage.axes, old, fresh);
  stage.update([&](const Expr& root) {
    // The lists of reduced axes go first: a substitution would put index expressions into them.
    const Expr relisted = te::transform(root, [&](const Expr& e) {
      if (e.op() != Op::Reduce || !contains(e.reducedAxes(), old.front())) return e;
      return te::reduce(e.combiner(), spliced(e.reducedAxes(), old, fresh), e.arg(0));
    });
    return te::substitute(relisted, old, oldValues);
  });
}

Expr joinAxes(Stage& stage, const Expr& outer, const Expr& inner) {
  Expr joined = te::axis(inner.name(), outer.size() * inner.size());
  const Extent period = maximum(inner.size(), 1);
  replaceAxes(stage, {inner, outer}, {joined}, {te::floorMod(joined, period), te::floorDiv(joined, period)});
  return joined;
}

std::pair<Expr, Expr> divideAxis(Stage& stage, const Expr& axis, int64_t parts) {
  const Expr outer = te::axis("part", parts);
  const Expr inner = te::axis(axis.name(), axis.extent() / parts);
  replaceAxes(stage, {axis}, {outer, inner}, {outer * inner.extent() + inner});
  return {outer, inner};
}

AxisBlocks AxisBlocks::ofSize(const Extent& steps, int64_t most, int64_t unit) {
  if (most >= steps.max()) return {steps, 1, steps};
  const Extent count = ceilDiv(steps, most);
  return count * most == steps || !steps.isOpen() ? AxisBlocks{steps, count, most} : ofCount(steps, count, most, unit);
}

AxisBlocks AxisBlocks::ofCount(const Extent& steps, const Extent& count, int64_t most, int64_t unit) {
  // The minimum with `steps` proves that every block lies inside the axis.
  return {steps, count, minimum(ceilDiv(steps, maximum(count, 1) * unit) * unit, minimum(steps, most))};
}

Expr AxisBlocks::start(const Expr& block) const { return te::simplify(te::minimum(block * size, steps - size)); }

void restrictAxis(Stage& stage, const Expr& axis, const Expr& start, const Extent& size) {
  const Expr local = te::axis(axis.name(), size);
  replaceAxes(stage, {axis}, {local}, {start + local});
}

void divideIntoBlocks(Kernel& kernel, Stage& stage, const Expr& axis, const AxisBlocks& blocks) {
  if (blocks.count == 1) return;
  kernel.axes.push_back(te::axis(axis.name() + "_block", blocks.count));
  restrictAxis(stage, axis, blocks.start(kernel.axes.back()), blocks.size);
}

void divideIntoBlocks(Kernel& kernel, Stage& stage, const Expr& axis, int64_t size, int64_t unit) {
  divideIntoBlocks(kernel, stage, axis, AxisBlocks::ofSize(axis.size(), size, unit));
}

void splitAxes(const Graph& graph, Stage& stage) {
  if (stage.isRigid()) return;
  while (const auto divided = findDividedAxis(graph, stage)) {
    const auto& [axis, part] = *divided;
    const Expr outer = te::axis(axis.name() + "o", floorDiv(axis.size(), part));
    const Expr inner = te::axis(axis.name() + "i", part);
    replaceAxes(stage, {axis}, {outer, inner}, {outer * part + inner});
  }
  std::erase_if(stage.axes, [](const Expr& axis) { return axis.size() == 1; });
}

void flattenStage(Graph& graph, Stage& stage) {
  splitAxes(graph, stage);
  stage.update([&](const Expr& root) {
    return te::transform(root, [&](const Expr& e) {
      return e.op() == Op::Load && isInside(e) ? graph.flatView(e.tensor())({offsetOf(e).expr()}) : e;
    });
  });
  while (!stage.own && joinOnce(graph, stage)) {
  }
}

}  // namespace irc::plan
