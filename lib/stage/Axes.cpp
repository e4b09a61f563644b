#include "Axes.h"

#include <algorithm>

#include "Accesses.h"
#include "Contractions.h"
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

/// An axis that a division cuts into whole parts, and the size of a part.
std::optional<std::pair<Expr, int64_t>> findDividedAxis(const Stage& stage) {
  std::optional<std::pair<Expr, int64_t>> found;
  Exprs own = stage.axes;
  for (const Expr& each : te::collect(stage.values(), Op::Reduce)) {
    own.insert(own.end(), each.reducedAxes().begin(), each.reducedAxes().end());
  }
  te::visit(stage.expressions(), [&](const Expr& e) {
    const bool divides = (e.op() == Op::FloorDiv || e.op() == Op::FloorMod) && e.arg(1).op() == Op::Const;
    if (found || !divides || e.dtype() != DType::I64) return;
    const int64_t divisor = e.arg(1).integer();
    const te::Linear sum = te::Linear::of(e.arg(0));
    for (const auto& [axis, coefficient] : sum.terms) {
      if (!contains(own, axis) || coefficient <= 0 || divisor % coefficient != 0) continue;
      const int64_t part = divisor / coefficient;
      // A shifted index stays divided however its axis is cut, unless the parts are few enough to unroll.
      const bool resolves = sum.constant == 0 || part <= 4;
      if (resolves && part > 1 && part < axis.extent() && axis.extent() % part == 0) found = {axis, part};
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
  int64_t mismatch = 0;
  for (const auto& [atom, coefficient] : te::Linear::of(e).terms) {
    if (atom.same(outer) || atom.same(inner)) {
      mismatch += atom.same(outer) ? coefficient : -coefficient * inner.extent();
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
  Expr joined = te::axis(inner.name(), outer.extent() * inner.extent());
  replaceAxes(stage, {inner, outer}, {joined},
              {te::floorMod(joined, inner.extent()), te::floorDiv(joined, inner.extent())});
  return joined;
}

std::pair<Expr, Expr> divideAxis(Stage& stage, const Expr& axis, int64_t parts) {
  const Expr outer = te::axis("part", parts);
  const Expr inner = te::axis(axis.name(), axis.extent() / parts);
  replaceAxes(stage, {axis}, {outer, inner}, {outer * inner.extent() + inner});
  return {outer, inner};
}

Expr blockStart(const Expr& axis, const Expr& block, int64_t size) {
  return te::simplify(te::minimum(block * size, axis.extent() - size));
}

void restrictAxis(Stage& stage, const Expr& axis, const Expr& start, int64_t size) {
  const Expr local = te::axis(axis.name(), size);
  replaceAxes(stage, {axis}, {local}, {start + local});
}

void divideIntoBlocks(Kernel& kernel, Stage& stage, const Expr& axis, int64_t size) {
  if (size >= axis.extent()) return;
  kernel.axes.push_back(te::axis(axis.name() + "_block", ceilDiv(axis.extent(), size)));
  restrictAxis(stage, axis, blockStart(axis, kernel.axes.back(), size), size);
}

void splitAxes(Stage& stage) {
  if (stage.isRigid()) return;
  while (const auto divided = findDividedAxis(stage)) {
    const auto& [axis, part] = *divided;
    const Expr outer = te::axis(axis.name() + "o", axis.extent() / part);
    const Expr inner = te::axis(axis.name() + "i", part);
    replaceAxes(stage, {axis}, {outer, inner}, {outer * part + inner});
  }
  std::erase_if(stage.axes, [](const Expr& axis) { return axis.extent() == 1; });
}

void flattenStage(Graph& graph, Stage& stage) {
  splitAxes(stage);
  stage.update([&](const Expr& root) {
    return te::transform(root, [&](const Expr& e) {
      return e.op() == Op::Load && isInside(e) ? graph.flatView(e.tensor())({offsetOf(e).expr()}) : e;
    });
  });
  while (!stage.own && joinOnce(graph, stage)) {
  }
}

}  // namespace irc::plan
