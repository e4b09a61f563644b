#include <algorithm>

#include "plan/Steps.h"
#include "stage/Accesses.h"
#include "stage/Contractions.h"
#include "stage/Work.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

/// A constant table up to this size is cheap whatever it is made from.
constexpr double kSmallTable = 1 << 14;
/// A sum of so many terms outweighs storing its result.
constexpr double kLongSum = 16;

class Hoister {
 public:
  Hoister(Graph& graph, Stage& stage, std::vector<Stage>& before) : graph_(graph), stage_(stage), before_(before) {}

  void run() {
    if (!graph_.isKnown(stage_)) {
      for (const Reduction& reduction : reductionsOf(graph_, stage_)) keepWeights(reduction);
    }
    for (Store& store : stage_.stores) store.value = te::simplify(hoist(store.value, stage_.axes));
  }

 private:
  /// The schedule packs these, in the order in which it reads them.
  void keepWeights(const Reduction& reduction) {
    if (graph_.isKnown(reduction.whole)) return;
    for (const Expr& operand : joined(reduction.operands, reduction.blockOperands)) {
      if (graph_.isKnown(operand)) {
        done_.emplace(operand, operand);
      } else if (operand.op() == Op::Reduce && isInteger(operand.dtype())) {
        keepWeights(reductionOf(graph_, stage_, operand));
      }
    }
  }

  /// `loops` are the axes, spatial and reduced, for each of whose points `e` is evaluated.
  Expr hoist(const Expr& e, const Exprs& loops) {
    if (e.args().empty()) return e;
    if (const auto found = done_.find(e); found != done_.end()) return found->second;
    if (const Exprs axes = axesUsed(e, loops); isWorthStoring(e, points(axes), points(loops))) {
      std::vector<Stage> made;
      const Expr load = graph_.materialise(e.hasReduce() ? "shared" : "folded", axes, e, stage_, made);
      for (Stage& stage : made) {
        Hoister(graph_, stage, before_).run();
        before_.push_back(std::move(stage));
      }
      return done_[e] = load;
    }
    Exprs inner = loops;
    if (e.op() == Op::Reduce) {
      inner.insert(inner.end(), e.reducedAxes().begin(), e.reducedAxes().end());
      // Within a reduction of wider values, as an argmax is, a sum would fill only half of each vector.
      for (const Expr& sum : e.dtype() == DType::I64 ? te::collect(e.arg(0), Op::Reduce) : Exprs()) {
        if (byteSize(sum.dtype()) < 8 && points(sum.reducedAxes()) >= kLongSum) apart_.insert(sum);
      }
    }
    Exprs args;
    for (const Expr& arg : e.args()) args.push_back(hoist(arg, inner));
    return done_[e] = e.with(std::move(args));
  }

  bool isWorthStoring(const Expr& e, double size, double evaluations) const {
    if (e.op() == Op::Load && cost(e) <= 1) return false;
    if (!e.hasLoad() && !isFloat(e.dtype())) return false;
    if (!graph_.isKnown(stage_) && graph_.isKnown(e) && size <= std::max(largestSource(e), kSmallTable)) return true;
    if (e.op() == Op::Reduce && (size < evaluations || apart_.contains(e))) return true;
    return evaluations >= 4 * size && evaluations >= 1024 && cost(e) >= 16;
  }

  Graph& graph_;
  Stage& stage_;
  std::vector<Stage>& before_;
  te::ExprMap<Expr> done_;
  te::ExprSet apart_;
};

}  // namespace

void hoistInvariants(Graph& graph) {
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& before) {
    if (!stage.own) Hoister(graph, stage, before).run();
  });
}

}  // namespace irc::plan
