// A product with weights that are decoded from integers can be written in many ways. The later steps know one:
//
//   sum(g, p) (x[g, 2 * p] * low(w[g, p]) + x[g, 2 * p + 1] * high(w[g, p])) * scale[g]
//   sum(g) scale[g] * sum(k) x[g, k] * code(w[g, k])
//
// become
//
//   sum(g, p, j < 2) x[g, 2 * p + j] * (where(j == 0, low(w[g, p]), high(w[g, p])) * scale[g])
//   sum(g, k) x[g, k] * (scale[g] * code(w[g, k]))

#include <algorithm>

#include "Steps.h"
#include "stage/Contractions.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

/// Shared operands can make a short expression a huge tree, so only this many of its nodes are opened.
constexpr int kMostNodes = 512;

class Gatherer {
 public:
  Gatherer(const Graph& graph, const Reduction& sum) : graph_(graph), axes_(sum.axes) { addFactors(sum.body); }

  /// Undefined if the sum has that form already, or cannot have it.
  Expr result() const {
    const auto isCode = [&](const Expr& load) { return isInteger(load.dtype()) && !axesUsed(load, axes_).empty(); };
    if (data_.empty() || std::ranges::none_of(te::collect(weights_, Op::Load), isCode)) return {};
    if (std::ranges::any_of(joined(data_, weights_), &Expr::hasReduce) || (!hasNewAxes_ && weights_.size() == 1))
      return {};
    return te::sum(axes_, productOf(data_) * productOf(weights_));
  }

 private:
  static Expr productOf(const Exprs& factors) {
    Expr product = factors[0];
    for (const Expr& factor : std::span(factors).subspan(1)) product = product * factor;
    return product;
  }

  void addFactors(const Expr& e) {
    if (graph_.isKnown(e)) return weights_.push_back(e);
    if (--nodesLeft_ < 0) return data_.push_back(e);
    if (e.op() == Op::Mul) return addFactors(e.arg(0)), addFactors(e.arg(1));
    const auto isSummed = [&](const Expr& axis) { return contains(axes_, axis); };
    // Two sums in a product must stay apart, which takes fewer multiplications.
    if (e.op() == Op::Reduce && e.combiner() == Op::Add && !hasNewAxes_ &&
        std::ranges::none_of(e.reducedAxes(), isSummed))
      return sumOver({e.reducedAxes().begin(), e.reducedAxes().end()}, e.arg(0));
    Exprs terms;
    addTerms(e, terms);
    const Expr which = te::axis("j", std::ssize(terms));
    const Expr term = terms.size() > 1 && terms[0].op() == Op::Mul ? unified(terms, which) : Expr();
    term.defined() ? sumOver({which}, term) : data_.push_back(e);
  }

  void sumOver(const Exprs& axes, const Expr& term) {
    axes_ = joined(axes_, axes);
    hasNewAxes_ = true;
    addFactors(term);
  }

  void addTerms(const Expr& e, Exprs& terms) {
    if (e.op() != Op::Add || --nodesLeft_ < 0) return terms.push_back(e);
    for (const Expr& arg : e.args()) addTerms(arg, terms);
  }

  /// One expression that is `versions[which]`. They may differ in constant parts, and in indices that move evenly.
  Expr unified(const Exprs& versions, const Expr& which) {
    const Expr& first = versions[0];
    if (std::ranges::all_of(versions, [&](const Expr& each) { return each.same(first); })) return first;
    if (--nodesLeft_ < 0) return {};
    if (first.dtype() == DType::I64 && !first.hasLoad()) return evenlySpaced(versions, which);
    const auto isAlike = [&](const Expr& each) {
      return each.op() == first.op() && each.dtype() == first.dtype() && each.args().size() == first.args().size() &&
             (first.op() != Op::Load || each.tensor() == first.tensor());
    };
    if (!first.args().empty() && !first.hasReduce() && std::ranges::all_of(versions, isAlike)) {
      if (Expr merged = withUnifiedOperands(versions, which); merged.defined()) return merged;
    }
    const auto canPick = [&](const Expr& each) { return each.dtype() == first.dtype() && graph_.isKnown(each); };
    if (!std::ranges::all_of(versions, canPick)) return {};
    Expr picked = versions.back();
    for (size_t i = versions.size() - 1; i-- > 0;) picked = te::select(te::eq(which, i), versions[i], picked);
    return picked;
  }

  Expr withUnifiedOperands(const Exprs& versions, const Expr& which) {
    Exprs operands;
    for (size_t i = 0; i < versions[0].args().size(); ++i) {
      Exprs each;
      for (const Expr& version : versions) each.push_back(version.arg(i));
      if (!operands.emplace_back(unified(each, which)).defined()) return {};
    }
    return versions[0].with(std::move(operands));
  }

  static Expr evenlySpaced(const Exprs& indices, const Expr& which) {
    if (std::ranges::any_of(indices, [](const Expr& index) { return index.dtype() != DType::I64; })) return {};
    const Expr gap = te::simplify(indices[1] - indices[0]);
    for (size_t i = 1; i < indices.size(); ++i) {
      if (gap.op() != Op::Const || !te::simplify(indices[i] - indices[i - 1]).same(gap)) return {};
    }
    return indices[0] + which * gap;
  }

  const Graph& graph_;
  Exprs axes_;
  Exprs data_;
  Exprs weights_;
  bool hasNewAxes_ = false;
  int nodesLeft_ = kMostNodes;
};

}  // namespace

void gatherWeights(Graph& graph) {
  graph.forEachStage([&](Stage& stage, std::vector<Stage>&) {
    const auto holdsCodes = [&](const te::Tensor& tensor) {
      return isInteger(tensor.dtype()) && graph.isKnown(tensor);
    };
    if (stage.isRigid() || graph.isKnown(stage) || std::ranges::none_of(stage.reads(), holdsCodes)) return;
    for (const Reduction& sum : reductionsOf(graph, stage)) {
      if (sum.whole.combiner() != Op::Add || !isFloat(sum.whole.dtype())) continue;
      if (const Expr gathered = Gatherer(graph, sum).result(); gathered.defined())
        stage.substitute({sum.whole}, {gathered});
    }
  });
}

}  // namespace irc::plan
