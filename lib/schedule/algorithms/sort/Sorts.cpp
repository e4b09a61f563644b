#include "Sorts.h"

#include <algorithm>
#include <utility>

#include "Kernels.h"
#include "stage/Accesses.h"
#include "te/Order.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using plan::Stage;
using te::Expr;
using te::Exprs;

/// Up to so many elements, comparing all pairs across the rows is faster, and fuses with the stages around it.
constexpr int64_t kMostCompared = 16;
/// A row from this length on is worth sharing between threads.
constexpr int64_t kLongRow = 1 << 15;
/// Threads select from parts of a row if each has so many keys for each that is wanted.
constexpr int64_t kKeysPerWanted = 16;

class SortPlanner {
 public:
  SortPlanner(plan::Graph& graph, FormedKernels& formed, Stage& stage, std::vector<Stage>& before)
      : graph_(graph), formed_(formed), stage_(stage), before_(before) {}

  void run() {
    if (stage_.isRigid() || !stage_.stores[0].value.hasReduce()) return;
    if (std::ranges::count(stage_.reads(), stage_.stores[0].tensor()) > 0) return;
    for (const Expr& whole : te::collect(stage_.stores[0].value, te::Op::Reduce)) {
      const std::optional<te::SortedPositions> sorted = te::asSortedPositions(whole, stage_.axes);
      if (sorted && !Condition::atMost(sorted->count(), sorted->order.axis.size()).neverHolds())
        stage_.substitute({whole}, {positionsOf(*sorted)});
    }
  }

 private:
  Expr positionsOf(const te::SortedPositions& sorted) {
    const auto& [key, axis, ascending] = sorted.order;
    const Expr place = sorted.place.defined() ? sorted.place : 0;
    if (key.op() == te::Op::Const) return te::cast(DType::I32, place);
    if (axis.size().max() <= kMostCompared) {
      const Expr each = te::axis("j", axis.size());
      const Expr rank = store("ranks", te::joined(sorted.rows, {each}), sorted.order.rank(each));
      return te::sum({each}, te::select(te::eq(rank, te::cast(DType::I32, place)), te::cast(DType::I32, each),
                                        te::integer(DType::I32, 0)));
    }
    graph_.remark(stage_, "plan", "it runs as a sort, which does not compare all pairs");
    const te::Tensor positions = sort(sorted.order, sorted.rows, sorted.count());
    return positions(te::joined(sorted.rows, {place}));
  }

  te::Tensor sort(const te::Order& order, const Exprs& rows, const Extent& wanted) {
    const Extent length = order.axis.size();
    const te::Tensor data = denseTensor(order.key, te::joined(rows, {order.axis}));
    const Extent rowCount = te::sizes(rows).product();
    const int64_t threads = graph_.target.threads;
    const bool isShared = threads > 1 && rowCount.typical() < 2 * threads && rowCount.typical() % threads != 0 &&
                          length.typical() >= kLongRow && length.min() >= threads;
    const int64_t parts = isShared && wanted.max() <= length.min() / threads / kKeysPerWanted ? threads : 1;
    Extents shape = te::sizes(rows);
    shape.push_back(wanted * parts);
    const plan::Role role = graph_.isKnown(data) && !shape.isOpen() ? plan::Role::Prepared : plan::Role::Temporary;
    const sorting::Problem problem{data,   rowCount,        length,
                                   wanted, order.ascending, graph_.add("order", DType::I32, shape, {.role = role})};
    if (isShared && wanted.typical() * kKeysPerWanted > length.typical()) {
      for (sorting::Launch& launch : sorting::sortInBuckets(graph_, problem)) add(std::move(launch));
      return problem.positions;
    }
    add(sorting::sortRows(graph_, problem, parts));
    return parts == 1 ? problem.positions : bestOfParts(order, rows, wanted, problem.positions);
  }

  /// The parts follow each other, so equal keys are still in the order of their positions.
  te::Tensor bestOfParts(const te::Order& order, const Exprs& rows, const Extent& wanted, const te::Tensor& found) {
    const auto at = [&](const te::Tensor& positions, const Expr& place, const Extent& extent) {
      return te::clamp(te::cast(DType::I64, positions(te::joined(rows, {place}))), 0, extent - 1);
    };
    const Expr each = te::axis("found", found.extents().back());
    const Expr key = te::substitute(order.key, {{order.axis, at(found, each, order.axis.size())}});
    const te::Tensor best = sort({key, each, order.ascending}, rows, wanted);
    const Expr place = te::axis("place", wanted);
    return store("order", te::joined(rows, {place}), found(te::joined(rows, {at(best, place, each.size())}))).tensor();
  }

  /// A tensor that has `value` over `axes` in row-major order. It looks through reshapes, and copies if it must.
  te::Tensor denseTensor(const Expr& value, const Exprs& axes) {
    const Expr dense = te::simplify(te::flatten(axes, te::sizes(axes)));
    te::Tensor found;
    for (Expr source = value; source.op() == te::Op::Load;) {
      if (plan::offsetOf(source).expr().same(dense)) found = source.tensor();
      const auto writer = std::ranges::find_if(before_, [&](const Stage& stage) {
        return !stage.external && !stage.isRigid() && stage.stores[0].tensor() == source.tensor();
      });
      if (writer == before_.end()) break;
      source = te::simplify(te::substitute(writer->stores[0].value, writer->axes, source.args()));
    }
    return found ? found : store("keys", axes, value).tensor();
  }

  Expr store(const char* name, const Exprs& axes, const Expr& value) {
    return graph_.materialise(name, axes, value, stage_, before_);
  }

  void add(sorting::Launch launch) {
    const std::string algorithm = launch.routine.description;
    Stage& made = before_.emplace_back(formed_.setAside(graph_, std::move(launch.call), std::move(launch.routine)));
    made.origins = stage_.origins;
    made.algorithm = algorithm;
  }

  plan::Graph& graph_;
  FormedKernels& formed_;
  Stage& stage_;
  std::vector<Stage>& before_;
};

}  // namespace

void planSorts(plan::Graph& graph, FormedKernels& formed, std::vector<Stage>& stages) {
  std::vector<Stage> planned;
  for (Stage& stage : stages) {
    if (!stage.external) SortPlanner(graph, formed, stage, planned).run();
    planned.push_back(std::move(stage));
  }
  stages = std::move(planned);
}

}  // namespace irc::schedule
