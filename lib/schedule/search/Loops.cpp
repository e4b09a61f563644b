#include "Loops.h"

#include <algorithm>
#include <utility>

#include "schedule/Roles.h"
#include "stage/Axes.h"

namespace irc::schedule {
namespace {

using te::Expr;

/// Rows of two fused axes each need an address register.
constexpr int kMostFusedRows = 6;

/// The stage with one arrangement of its axes, and the best tiles for that.
struct Arrangement {
  LoopChoice choice;
  std::vector<Tiling> tilings = {};
  Roles roles = {};

  const Tiling& best() const { return tilings[0]; }
};

/// Tries one change to the axes after another, and keeps each that gains.
class LoopSearch {
 public:
  LoopSearch(const Graph& graph, const Kernel& kernel, const Stage& stage, int threads, Widening widening)
      : graph_(graph),
        kernel_(kernel),
        threads_(threads),
        current_(tiled({.stage = stage, .tiling = {}, .threads = threads, .widening = widening}, kMostRows)) {}

  std::vector<LoopChoice> run() {
    fuseOpenRows();
    splitRows();
    fuseRaggedColumns();
    fuseShortRows();
    std::vector<LoopChoice> choices;
    for (const Tiling& tiling : current_.tilings) {
      if (choices.size() + rejected_.size() < kMostOptions) choices.emplace_back(current_.choice).tiling = tiling;
    }
    for (const Arrangement& each : rejected_) choices.emplace_back(each.choice).tiling = each.best();
    return choices;
  }

 private:
  Arrangement tiled(LoopChoice choice, int mostRows) const {
    Arrangement result{std::move(choice)};
    const Stage& stage = result.choice.stage;
    result.tilings =
        searchTiles(graph_, stage, {kernel_.axes, threads_, mostRows, result.choice.splitAxis, result.choice.widening});
    result.roles = rolesIn(stage, reductionsOf(graph_, stage), result.best());
    return result;
  }

  void weigh(Arrangement other, double mostCycles) {
    if (other.best().cycles <= mostCycles) std::swap(other, current_);
    rejected_.push_back(std::move(other));
  }

  /// A batch of short sequences fills tiles, and passes over each panel, only as one line of rows.
  void fuseOpenRows() {
    const te::Exprs rows = current_.roles.rows;
    if (rows.size() < 2 || !rows.back().isOpen() || rows.back().size().min() < 1 || !rows.end()[-2].isOpen()) return;
    LoopChoice fused = current_.choice;
    if (fused.stage.isRigid() || !graph_.isKnown(current_.roles.panel)) return;
    joinAxes(fused.stage, rows.end()[-2], rows.back());
    current_ = tiled(std::move(fused), kMostFusedRows);
  }

  /// Without the batches that come first.
  te::Exprs ownRows() const {
    const te::Exprs& rows = current_.roles.rows;
    return {std::ranges::find_if_not(rows, isBatch), rows.end()};
  }

  /// A thread that keeps its rows from one kernel to the next finds them in its own cache, but it must load all the
  /// weights. That pays unless they dwarf the rows, or there are too few rows to hide their loading.
  void splitRows() {
    constexpr double kFewestRowsPerLane = 3;
    constexpr double kLeastShareOfWeights = 0.15;
    const Roles& roles = current_.roles;
    const Tiling& tiling = current_.best();
    const te::Exprs own = ownRows();
    if (threads_ == 1 || own.empty() || anyOpen(own) || !tiling.vector.defined() || !graph_.isKnown(roles.panel))
      return;
    LoopChoice split = current_.choice;
    const double bytes =
        roles.rowBytes + points(roles.rows) * points(roles.columns) * byteSize(split.stage.stores[0].value.dtype());
    if (points(roles.rows) < kFewestRowsPerLane * tiling.lanes * threads_) return;
    if (bytes < kLeastShareOfWeights * roles.panelBytes) return;
    const Expr rows = split.splitAxis = own[0];
    split.changes += ", threads keep rows";
    const bool isEven = rows.extent() % threads_ == 0 && !split.stage.isRigid();
    // Balanced tiles come larger first, so equal shares need an axis of their own.
    if (isEven && own.size() == 1) split.splitAxis = divideAxis(split.stage, rows, threads_).first;
    // Otherwise the rows would cross between the cores.
    const double unsplit = tiling.cycles + bytes / graph_.target.l3BytesPerCycle;
    weigh(tiled(std::move(split), kMostRows), isEven ? INFINITY : unsplit);
  }

  void tryFusing(const te::Exprs& axes, int mostRows) {
    // The model does not count the divisions that take a fused index apart.
    constexpr double kLeastGain = 0.035;
    LoopChoice fused = current_.choice;
    if (fused.stage.isRigid() || fused.stage.isFallback()) return;
    const Expr& outer = axes.end()[-2];
    const Expr joined = joinAxes(fused.stage, outer, axes.back());
    if (fused.splitAxis.defined() && fused.splitAxis.same(outer)) fused.splitAxis = joined;
    fused.changes += fmt::format(", {} fused with {}", outer.name(), axes.back().name());
    weigh(tiled(std::move(fused), mostRows), (1 - kLeastGain) * current_.best().cycles);
  }

  /// Ten heads of 100 columns leave ten partial tiles, but 1,000 columns in a line leave one.
  void fuseRaggedColumns() {
    const te::Exprs& columns = current_.roles.columns;
    const Tiling& tiling = current_.best();
    if (columns.size() < 2 || !tiling.vector.defined() || !columns.back().same(tiling.vector)) return;
    // Only a packed panel has its vectors in a line.
    if (!contains(tiling.packed, current_.roles.panel)) return;
    if (anyOpen(columns)) return;
    if (tiling.vector.extent() % tiling.count(tiling.vector) == 0 && tiling.vector.extent() >= 2 * tiling.lanes) return;
    tryFusing(columns, kMostRows);
  }

  /// A row of 7 fills register tiles badly, but 49 rows in a line fill them well.
  void fuseShortRows() {
    const te::Exprs rows = ownRows();
    if (rows.size() >= 2 && !anyOpen(rows) && rows.back().extent() <= 2 * kMostRows) tryFusing(rows, kMostFusedRows);
  }

  const Graph& graph_;
  const Kernel& kernel_;
  int threads_;
  Arrangement current_;
  std::vector<Arrangement> rejected_;
};

}  // namespace

std::vector<LoopChoice> searchLoops(const Graph& graph, const Kernel& kernel, const Stage& stage, int threads,
                                    Widening widening) {
  return LoopSearch(graph, kernel, stage, threads, widening).run();
}

}  // namespace irc::schedule
