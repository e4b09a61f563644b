#include <algorithm>
#include <unordered_map>

#include "Words.h"
#include "plan/Steps.h"
#include "stage/Accesses.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

/// Folding the lanes of a shorter row costs too much, and longer rows are too few to share among threads.
constexpr double kShortestRow = 128;
constexpr double kLongestRow = 1 << 14;

/// A stage that holds extremes of each row of one tensor.
struct RowStage {
  size_t position;
  Expr load;
  Exprs along;
};

class RangeFinder {
 public:
  explicit RangeFinder(Graph& graph) : graph_(graph) {}

  void visit(Stage& stage, std::vector<Stage>& earlier) {
    if (stage.isRigid() || graph_.isKnown(stage)) return;
    for (const Reduction& reduction : reductionsOf(graph_, stage)) {
      const Op combiner = reduction.whole.combiner();
      if ((combiner != Op::Min && combiner != Op::Max) || !reduction.whole.freeAxes().empty()) continue;
      const Exprs loads = te::collect(reduction.body, Op::Load);
      if (loads.size() != 1 || reduction.body.hasReduce() || !hasAsManyPoints(reduction.axes, loads[0].tensor()))
        continue;
      if (const Expr ofRow = storeRows(reduction, loads[0], stage, earlier); ofRow.defined())
        stage.substitute({reduction.whole}, {te::reduce(combiner, ofRow.args(), ofRow)});
    }
  }

 private:
  /// The load of the reduction of each row. Undefined if there are no rows of a good length.
  Expr storeRows(const Reduction& reduction, const Expr& load, const Stage& user, std::vector<Stage>& earlier) {
    Exprs rows = reduction.axes;
    Exprs along;
    for (; !rows.empty() && points(along) < kShortestRow; rows.pop_back()) along.insert(along.begin(), rows.back());
    const bool hasOneRow = std::ranges::all_of(rows, [](const Expr& axis) { return axis.size().max() <= 1; });
    if (hasOneRow || points(along) > kLongestRow) return {};

    const te::Tensor& source = load.tensor();
    const auto found = stages_.find(source.id());
    const auto walksAlike = [&](const RowStage& other) {
      const Exprs axes = joined(earlier[other.position].axes, other.along);
      return other.along.size() == along.size() && sizes(axes) == sizes(reduction.axes) &&
             te::simplify(te::substitute(load, reduction.axes, axes)).same(other.load);
    };
    if (found == stages_.end() || !walksAlike(found->second)) {
      const Stage* writer = ConvertedCopies::writerOf(source, earlier);
      Exprs own;
      for (const Expr& axis : reduction.axes) own.push_back(te::axis(axis.name(), axis.size()));
      const auto firstAlong = own.begin() + std::ssize(rows);
      stages_[source.id()] = {
          earlier.size(), te::simplify(te::substitute(load, reduction.axes, own)), {firstAlong, own.end()}};
      earlier.push_back({{own.begin(), firstAlong}, {}, {}, writer != nullptr ? writer->group : user.group});
    }
    const RowStage& shared = stages_.at(source.id());
    Stage& stage = earlier[shared.position];
    const Expr term = te::simplify(te::substitute(reduction.body, reduction.axes, joined(stage.axes, shared.along)));
    const bool isLeast = reduction.whole.combiner() == Op::Min;
    const te::Tensor extremes = graph_.add(isLeast ? "row_minima" : "row_maxima", term.dtype(), sizes(rows));
    stage.stores.push_back({extremes(stage.axes), te::reduce(reduction.whole.combiner(), shared.along, term)});
    if (!user.origins.empty()) stage.addOrigins({user.origins.front()});
    return extremes(rows);
  }

  Graph& graph_;
  std::unordered_map<uint64_t, RowStage> stages_;
};

}  // namespace

/// low = min(i, j) x[i, j]         for (i) { lows[i] = min(j) x[i, j]; highs[i] = max(j) x[i, j] }
/// high = max(i, j) x[i, j]   become   low = min(i) lows[i];  high = max(i) highs[i]
void findRangesByRows(Graph& graph) {
  RangeFinder finder(graph);
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& earlier) { finder.visit(stage, earlier); });
}

}  // namespace irc::plan
