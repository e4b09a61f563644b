#include "RaggedKernel.h"

#include <algorithm>

#include "irc/loop/Schedule.h"
#include "schedule/search/Tiles.h"
#include "stage/Accesses.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using loop::Loop;
using te::Expr;
using te::Exprs;
using te::points;

/// With fewer columns, vectors run along the steps.
constexpr int64_t kFewestColumns = 4;
constexpr int64_t kMostVectors = 16;
/// Fewer terms than this are not worth a task.
constexpr double kTaskTerms = 16384;

bool isPicked(const Expr& load, const Expr& step) {
  return std::ranges::any_of(te::collect(load.args(), te::Op::Load),
                             [&](const Expr& at) { return at.dependsOn(step); });
}

/// The hardware cannot foresee the rows that data picks. The steps past a row's last are mostly the next row's first.
void prefetchPickedRows(loop::StageSchedule& schedule, const Expr& column, const Expr& step) {
  constexpr int64_t kStepsAhead = 24;
  for (const Expr& load : schedule.stage().loads()) {
    if (!isPicked(load, step) || strideAlong(load, column) != 1) continue;
    if (plan::byteCount(load.tensor()) <= schedule.target().l2Bytes) continue;
    for (int64_t at = 0; at < schedule.tileSize(column); at += Machine::kCacheLineBytes / byteSize(load.dtype()))
      schedule.prefetch(te::substitute(load, {{step, step + kStepsAhead}, {column, column + at}}));
  }
}

/// Gives the loops of a tile of `count` vectors.
std::vector<Loop> tileVectors(loop::StageSchedule& schedule, const Expr& axis, int64_t count, int lanes) {
  const auto [copies, lane] = schedule.split(schedule.split(schedule.loopOf(axis), count * lanes).second, lanes);
  schedule.unroll(copies).vectorize(lane);
  return {copies, lane};
}

void scheduleRagged(loop::StageSchedule& schedule, const Exprs& rows, const Exprs& columns, const Expr& step) {
  const Machine& machine = schedule.target();
  const Exprs reductions = te::collect(schedule.stage().values(), te::Op::Reduce);
  const int lanes = machine.lanes(reductions.empty() ? DType::F32 : reductions.back().dtype());
  const bool isAcross = !columns.empty() && plan::typicalSteps(columns.back()) >= kFewestColumns;
  std::vector<Loop> tile;
  if (isAcross) {
    // A term that is only loaded goes straight from memory into its accumulator.
    const bool onlyLoads = !reductions.empty() && reductions.back().arg(0).op() == te::Op::Select &&
                           reductions.back().arg(0).arg(1).op() == te::Op::Load;
    const int64_t most = onlyLoads ? kMostVectors : kMostVectors / 2;
    const int64_t vectors = te::ceilDiv(plan::typicalSteps(columns.back()), lanes);
    tile = tileVectors(schedule, columns.back(), te::ceilDiv(vectors, te::ceilDiv(vectors, most)), lanes);
    prefetchPickedRows(schedule, columns.back(), step);
  } else if (reductions.size() > 1 && !reductions[0].reducedAxes().empty()) {
    tileVectors(schedule, reductions[0].reducedAxes().back(), 1, lanes);
  } else {
    // Filling a vector from picked elements takes longer than adding them to several scalars.
    constexpr int kScalars = 4;
    const bool gathers =
        std::ranges::any_of(schedule.stage().loads(), [&](const Expr& e) { return isPicked(e, step); });
    tile = gathers ? tileVectors(schedule, step, kScalars, 1) : tileVectors(schedule, step, 1, lanes);
  }

  // The rows are taken to share the steps between them.
  const double rowTerms = std::max(points(step) / points(rows), 1.0) * points(columns);
  const Exprs axes = te::joined(rows, columns);
  const bool isShared = machine.threads > 1 && (rowTerms * points(rows) >= 2 * kTaskTerms || plan::anyOpen(axes));
  std::vector<Loop> order;
  for (const Expr& axis : axes) {
    if (isShared && !rows.empty() && axis.same(rows.back())) {
      const auto [task, inside] =
          schedule.split(schedule.loopOf(axis), static_cast<int64_t>(kTaskTerms / rowTerms) + 1);
      schedule.parallel(task);
      order.insert(order.end(), {task, inside});
      continue;
    }
    order.push_back(schedule.loopOf(axis));
    if (isShared && (rows.empty() || te::contains(rows, axis))) schedule.parallel(order.back());
  }
  order.push_back(schedule.loopOf(step));
  order.insert(order.end(), tile.begin(), tile.end());
  schedule.reorder(order);
}

}  // namespace

plan::Kernel raggedKernel(const plan::Stage& user, const plan::Store& store, const Exprs& rows, const Exprs& columns,
                          const Expr& step) {
  plan::Kernel kernel;
  const Exprs axes = te::joined(rows, columns);
  plan::addStage(kernel.stages, user, axes, {store});
  const auto apply = [=](loop::StageSchedule& schedule) { scheduleRagged(schedule, rows, columns, step); };
  kernel.stages[0].own = std::make_shared<const plan::OwnSchedule>(plan::OwnSchedule{apply, {}, {}, axes, {step}});
  return kernel;
}

}  // namespace irc::schedule
