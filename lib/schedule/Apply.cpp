#include "Apply.h"

#include <algorithm>
#include <functional>

#include "Roles.h"
#include "cost/Memory.h"
#include "cost/Threads.h"
#include "stage/Accesses.h"
#include "stage/Work.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using loop::Loop;
using te::Expr;
using te::Exprs;

/// A task should dwarf the arithmetic that finds its indices.
constexpr double kTaskCycles = 300;
/// A product of up to so many terms is bound by its stores.
constexpr double kShallow = 64;
/// A block of dot products up to this long is straight code, in which the scaling of one row overlaps with the next.
constexpr int64_t kMostBlockSteps = 8;

int axisStepsOf(const Reduction& reduction) { return reduction.step != nullptr ? reduction.step->axisSteps() : 1; }

class Applier {
 public:
  Applier(const Graph& graph, const LoopChoice& choice, loop::StageSchedule& schedule)
      : graph_(graph),
        target_(graph.target),
        schedule_(schedule),
        stage_(schedule.stage()),
        threads_(choice.threads),
        tiling_(choice.tiling),
        widening_(choice.widening),
        narrowPanel_(choice.narrowPanel),
        splitsRows_(choice.splitAxis.defined()),
        reductions_(reductionsOf(graph, stage_)),
        roles_(rolesIn(stage_, reductions_, tiling_)) {}

  void run() {
    if (graph_.remarks != nullptr) explainScalarLoops();
    tileSpatialAxes();
    tileReducedAxes();
    orderOuterLoops();
    if (stage_.sequential.defined())
      std::erase_if(outer_, [&](Loop loop) { return loop.id == schedule_.loopOf(stage_.sequential).id; });
    if (threads_ > 1 && threadsPay(target_, tiling_.cycles)) {
      shareOuterLoops();
    } else if (threads_ > 1 && anyOpen(stage_.axes)) {
      shareOpenLoops(2 * target_.forkJoinCycles);
    }
    if (stage_.sequential.defined()) outer_.push_back(schedule_.loopOf(stage_.sequential));

    std::vector<Loop> order = outer_;
    order.insert(order.end(), reduced_.begin(), reduced_.end());
    order.insert(order.end(), tile_.begin(), tile_.end());
    schedule_.reorder(order);
    for (const Expr& operand : tiling_.packed) {
      const Expr packed = schedule_.pack(operand);
      if (roles_.panel.defined() && operand.same(roles_.panel) && graph_.isKnown(packed)) prefetchPacked(packed);
    }
    // A tile that widens in registers reads its streams in order, which the hardware prefetches best alone.
    if (widening_ == Widening::PerTask && narrowPanel_.defined()) prefetchNarrowPanel();
    prefetchNextTask();
    prefetchResults();
    prefetchLaterStep();
    const Expr& result = stage_.stores[0].target;
    const bool walksInOrder = reductions_.empty() && tiling_.unrolled.empty() && stage_.axes.size() == 1 &&
                              !stage_.isRigid() && !schedule_.kernel().innerLoop;
    // Larger results would only push each other out of the last-level cache.
    if (walksInOrder && static_cast<double>(byteCount(result.tensor())) > l3Room(target_) && !graph_.isKnown(stage_))
      schedule_.stream();
  }

 private:
  void explainScalarLoops() const {
    if (tiling_.lanes > 1 || graph_.isKnown(stage_)) return;
    const auto isLong = [](const Expr& axis) { return axis.size().max() > 1; };
    const bool hasLoops = std::any_of(stage_.axes.begin(), stage_.axes.end(), isLong) || !reductions_.empty();
    if (!hasLoops) return;
    const auto isGuarded = [](const Store& store) { return store.guard.defined(); };
    const char* reason = "each axis is too short or too scattered in memory for vectors to be faster";
    if (std::any_of(stage_.stores.begin(), stage_.stores.end(), isGuarded)) {
      reason = "a vector cannot run along an axis that decides whether to store";
    }
    if (stage_.sequential.defined()) reason = "each step needs the one before it, and no other axis suits vectors";
    graph_.remark(stage_, "schedule",
                  fmt::format("the loops that write {} stay scalar: {}", stage_.stores[0].tensor().name(), reason));
  }

  void tileVectors(const Expr& axis, int vectors, std::vector<Loop>& into) {
    const auto [copies, lanes] = schedule_.split(
        schedule_.split(schedule_.loopOf(axis), int64_t{vectors} * tiling_.lanes).second, tiling_.lanes);
    schedule_.unroll(copies).vectorize(lanes);
    into.insert(into.end(), {copies, lanes});
  }

  void tileSpatialAxes() {
    for (const auto& [axis, count] : tiling_.unrolled) {
      tile_.push_back(
          schedule_.split(schedule_.loopOf(axis), count, tiling_.transposes ? loop::Tail::Peel : loop::Tail::Balance)
              .second);
      schedule_.unroll(tile_.back());
    }
    if (tiling_.vector.defined()) tileVectors(tiling_.vector, tiling_.vectors, tile_);
  }

  void tileReducedAxes() {
    int64_t accumulators = tiling_.vector.defined() ? tiling_.vectors : 1;
    for (const Unrolled& each : tiling_.unrolled) accumulators *= each.count;
    std::vector<Loop> inner;
    const auto holdsLoop = [&](const Expr& operand) {
      return operand.hasReduce() && !contains(tiling_.packed, operand);
    };
    Exprs done;
    for (const Reduction& reduction : reductions_) {
      const auto isDone = [&](const Expr& axis) { return contains(done, axis); };
      if (std::any_of(reduction.axes.begin(), reduction.axes.end(), isDone)) continue;
      done.insert(done.end(), reduction.axes.begin(), reduction.axes.end());
      const auto vector =
          std::find_first_of(reduction.axes.begin(), reduction.axes.end(), tiling_.reducedVectors.begin(),
                             tiling_.reducedVectors.end(), te::ExprSame());
      if (vector != reduction.axes.end()) {
        tileVectors(*vector, tiling_.vectors, inner);
      } else if (tiling_.taps.axis.defined()) {
        inner.push_back(schedule_.split(schedule_.loopOf(tiling_.taps.axis), tiling_.taps.count).second);
        schedule_.unroll(inner.back());
      } else if (axisStepsOf(reduction) > 1) {
        unrollSteps(reduction, inner);
      } else if (!reduction.blockAxes.empty()) {
        unrollLastAxis(reduction, kMostBlockSteps, inner);
      } else if (widening_ == Widening::InRegisters && narrowPanel_.defined()) {
        // Each step of a turn then has its own stream.
        unrollLastAxis(reduction, std::max<int64_t>(narrowShape()[0], 2), inner);
      } else if (!runsSeldom(reduction) && std::ranges::none_of(reduction.operands, holdsLoop)) {
        unrollReduction(reduction, accumulators, inner);
      }
    }
    for (const auto& level : schedule_.levels()) {
      if (level.reduces && level.kind == loop::StageSchedule::Kind::Serial) reduced_.push_back({level.id});
    }
    reduced_.insert(reduced_.end(), inner.begin(), inner.end());
  }

  /// Unrolling it would then cost more to compile than it saves.
  bool runsSeldom(const Reduction& reduction) const {
    constexpr double kMinorShare = 1.0 / 16;
    return stage_.isFallback() ||
           (reduction.step != nullptr && points(reduction.axes) < kMinorShare * points(reductions_[0].axes));
  }

  /// Unrolls the terms of a step, and as many steps as its vectors take turns.
  void unrollSteps(const Reduction& reduction, std::vector<Loop>& inner) {
    for (const Loop copies : {schedule_.split(schedule_.loopOf(reduction.axes[0]), reduction.step->vectors).second,
                              schedule_.loopOf(reduction.axes[1])}) {
      stepsPerTurn_ *= schedule_.extent(copies);
      schedule_.unroll(copies);
      inner.push_back(copies);
    }
  }

  void unrollLastAxis(const Reduction& reduction, int64_t mostSteps, std::vector<Loop>& inner) {
    const Expr& axis = reduction.axes.back();
    stepsPerTurn_ = mostSteps;
    while (axis.extent() % stepsPerTurn_ != 0) --stepsPerTurn_;
    inner.push_back(schedule_.split(schedule_.loopOf(axis), stepsPerTurn_).second);
    schedule_.unroll(inner.back());
  }

  /// A window is unrolled whole, so that neighbouring results share loads; a long axis only enough to hide its loop.
  void unrollReduction(const Reduction& reduction, int64_t accumulators, std::vector<Loop>& inner) {
    const size_t first = inner.size();
    constexpr double kLargestWindow = 5 * 5;
    constexpr double kSimpleOperations = 4;
    constexpr int64_t kMostCostlyTerms = 16;
    constexpr int64_t kLongAxisSteps = 4;
    const bool isLong = points(reduction.axes) > kLargestWindow;
    const bool isSimple = cost(reduction.body) <= cost(reduction.operands) + kSimpleOperations;
    int64_t room = (isSimple ? kMostUnrolledTerms : kMostCostlyTerms) / accumulators;
    for (auto axis = reduction.axes.rbegin(); axis != reduction.axes.rend(); ++axis) {
      const int64_t extent = axis->isOpen() ? kLongAxisSteps : axis->extent();
      const bool whole =
          !axis->isOpen() && extent <= std::min(kWidestWindow, room) && (!isLong || extent <= kLongAxisSteps);
      int64_t factor = whole ? extent : axis == reduction.axes.rbegin() ? std::min(room / 2, kLongAxisSteps) : 1;
      while (factor > 1 && extent % factor != 0) --factor;
      if (factor <= 1) return;
      stepsPerTurn_ *= first == 0 ? factor : 1;
      const Loop copies = schedule_.split(schedule_.loopOf(*axis), factor).second;
      schedule_.unroll(copies);
      inner.insert(inner.begin() + static_cast<ptrdiff_t>(first), copies);
      room /= factor;
      if (!whole || isLong) return;
    }
  }

  void append(const Exprs& axes) {
    for (const Expr& axis : axes) outer_.push_back(schedule_.loopOf(axis));
  }

  void orderOuterLoops() {
    if (roles_.panel.defined()) return orderContraction();
    Expr largest = stage_.stores[0].target;
    // Scratch memory is in cache, so a copy into it follows its source.
    const bool followsLoads = !reductions_.empty() || graph_[largest.tensor()].role == Role::Scratch;
    for (const Expr& load : followsLoads ? stage_.loads() : Exprs()) {
      if (byteCount(load.tensor()) > byteCount(largest.tensor())) largest = load;
    }
    Exprs axes = byStride(stage_, largest);
    if (!tiling_.transposes) return append(axes);
    // Both sides of a transpose use whole cache lines only if it goes block by block.
    const Expr beside = tiling_.unrolled[0].axis;
    constexpr int kBlockSide = 32;
    const int64_t tilesPerBlock = std::max(1, kBlockSide / tiling_.lanes);
    std::vector<Loop> within;
    for (const Expr& axis : axes) {
      if (axis.same(beside) || axis.same(tiling_.vector))
        within.push_back(schedule_.split(schedule_.loopOf(axis), tilesPerBlock).second);
    }
    append(axes);
    outer_.insert(outer_.end(), within.begin(), within.end());
  }

  void orderContraction() {
    Exprs batch = byStride(stage_, stage_.stores[0].target);
    std::erase_if(batch,
                  [&](const Expr& axis) { return contains(roles_.rows, axis) || contains(roles_.columns, axis); });
    const double panelBytes = roles_.panelBytes;
    const double rowBytes = roles_.rowBytes;
    // A step that takes several loads for each operand has none to spare for a panel that is not in L1. And
    // narrow weights are prefetched panel by panel.
    const bool keepsPanel = axisStepsOf(reductions_[0]) > 1 || narrowPanel_.defined();
    // Panels that all fit L2 can pass over one tile of rows after another.
    constexpr double kFewestPassingRows = 96;
    rowsOutside_ = panelBytes * (splitsRows_ ? points(batch) : 1) <= l2Room(target_) &&
                   points(roles_.rows) >= kFewestPassingRows && !keepsPanel;
    if (!splitsRows_) append(batch);
    // The stores of a shallow product want long runs of each row. So rows pass over a few panels.
    const bool isShallow =
        points(reductions_[0].axes) <= kShallow && roles_.columns.size() == 1 && !splitsRows_ && !keepsPanel;
    if (!rowsOutside_ && isShallow && roles_.panelBytes > l1Room(target_)) {
      const Loop tiles = schedule_.loopOf(roles_.columns[0]);
      const double panels = static_cast<double>(schedule_.extent(tiles)) * l1Room(target_) / roles_.panelBytes;
      const auto [block, inside] = schedule_.split(tiles, std::max<int64_t>(static_cast<int64_t>(panels), 1));
      outer_.push_back(block);
      append(roles_.rows);
      outer_.push_back(inside);
      rowsOutside_ = true;
      return;
    }
    if (rowsOutside_) {
      append(roles_.rows);
      if (splitsRows_) append(batch);
      return append(roles_.columns);
    }
    // Each panel passes over a block of rows, which stays in L2 or streams well from L3.
    double blocks = std::ceil(rowBytes / rowBlockBytes(target_));
    if (splitsRows_) blocks = std::ceil(blocks / threads_) * threads_;
    std::vector<Loop> within;
    for (const Expr& axis : roles_.rows) {
      const Loop tiles = schedule_.loopOf(axis);
      const auto count = static_cast<double>(schedule_.extent(tiles));
      if (axis.isOpen() && !isBatch(axis)) {
        const double most = std::max(count * rowBlockBytes(target_) / rowBytes, 1.0);
        const auto [block, inside] = schedule_.split(tiles, static_cast<int64_t>(std::min<double>(most, INT32_MAX)));
        outer_.push_back(block);
        within.push_back(inside);
        rowsPerBlock_.emplace_back(axis, schedule_.extent(inside) * tiling_.count(axis));
      } else if (blocks >= count) {
        outer_.push_back(tiles);
      } else {
        const auto [block, inside] = schedule_.split(tiles, static_cast<int64_t>(std::ceil(count / blocks)));
        outer_.push_back(block);
        within.push_back(inside);
        rowsPerBlock_.emplace_back(axis, schedule_.extent(inside) * tiling_.count(axis));
      }
      blocks = std::ceil(blocks / count);
    }
    if (splitsRows_) append(batch);
    append(roles_.columns);
    outer_.insert(outer_.end(), within.begin(), within.end());
  }

  /// Tasks are the outermost loops, cut so that there are enough to share out evenly and each is worth its overhead.
  void shareOuterLoops() {
    constexpr double kFewestPerThread = 2;
    constexpr double kMostPerThread = 64;
    const double wanted =
        std::clamp(tiling_.cycles / kTaskCycles, kFewestPerThread * threads_, kMostPerThread * threads_);
    const auto grows = [](const Expr& axis) { return axis.isOpen() && !isBatch(axis); };
    // The number of tasks grows with an open axis, so they must be larger to start with.
    constexpr double kOpenTaskCycles = 2000;
    if (std::ranges::any_of(stage_.axes, grows))
      return shareOpenLoops(std::max(tiling_.cycles / wanted, kOpenTaskCycles));
    double tasks = 1;
    for (size_t i = 0; i < outer_.size() && tasks * 2 <= wanted; ++i) {
      const int64_t extent = schedule_.extent(outer_[i]);
      shareLoop(i, static_cast<int64_t>(tasks * static_cast<double>(extent) / wanted));
      tasks *= static_cast<double>(schedule_.extent(outer_[i]));
    }
  }

  /// Cuts the loops into tasks of about `cycles` each, so that a small call has one and stays on the calling thread.
  void shareOpenLoops(double cycles) {
    const auto isOpen = [&](Loop loop) { return schedule_.axisOf(loop).isOpen(); };
    constexpr int64_t kEnoughPerThread = 4;
    double turnCycles = tiling_.cycles;
    int64_t leastTasks = 1;
    for (size_t i = 0; i < outer_.size(); ++i) {
      turnCycles /= static_cast<double>(schedule_.extent(outer_[i]));
      const auto turns = static_cast<int64_t>(std::min<double>(cycles / turnCycles, INT32_MAX));
      // A loop that one task would do whole leaves the sharing to an open one within it.
      const bool defers = !isOpen(outer_[i]) && 2 * turns > schedule_.extent(outer_[i]) &&
                          std::any_of(outer_.begin() + static_cast<ptrdiff_t>(i), outer_.end(), isOpen);
      const bool precedesOpen = isBatch(schedule_.axisOf(outer_[i])) && i + 1 < outer_.size() && isOpen(outer_[i + 1]);
      shareLoop(i, defers || precedesOpen ? 1 : turns);
      if (!isOpen(outer_[i])) leastTasks *= schedule_.extent(outer_[i]);
      if ((turns >= 1 && !defers && !precedesOpen) || leastTasks >= kEnoughPerThread * threads_) return;
    }
  }

  /// Makes each task `factor` turns of the outer loop number `i`.
  void shareLoop(size_t i, int64_t factor) {
    const bool isOutermost = schedule_.loopOf(schedule_.axisOf(outer_[i])).id == outer_[i].id;
    if (factor > 1 && isOutermost) {
      const auto [task, inside] = schedule_.split(outer_[i], factor);
      outer_[i] = task;
      outer_.insert(outer_.begin() + static_cast<ptrdiff_t>(i) + 1, inside);
    }
    schedule_.parallel(outer_[i]);
  }

  /// The light stages of a kernel wait for memory while the heavy ones leave it idle, so a heavy one fetches ahead.
  void prefetchNextTask() {
    constexpr double kHeavy = 16;
    const Exprs& tasks = schedule_.kernel().axes;
    if (tasks.empty() || !reductions_.empty() || !tiling_.unrolled.empty() || stage_.stores.size() > 1) return;
    if (!tiling_.vector.defined() || cost(stage_.values()) < kHeavy) return;
    for (const Expr& load : stage_.loads()) {
      if (load.args().size() != 1 || !load.dependsOn(tasks.back()) || strideAlong(load, tiling_.vector) != 1) continue;
      const Expr next = te::substitute(load.arg(0), {{tasks.back(), tasks.back() + 1}});
      for (int at = 0; at < tiling_.count(tiling_.vector); at += Machine::kCacheLineBytes / byteSize(load.dtype())) {
        schedule_.prefetch(load.tensor()({next + at}));
      }
    }
  }

  /// A shallow product fills each row's cache lines faster than the hardware fetches them, where rows are pages apart.
  void prefetchResults() {
    constexpr int64_t kFarBytes = 4096;
    constexpr int64_t kAheadBytes = 4 * Machine::kCacheLineBytes;
    const Expr& result = stage_.stores[0].target;
    if (!rowsOutside_ || points(reductions_[0].axes) > kShallow || tiling_.unrolled.size() != 1) return;
    if (!tiling_.vector.defined() || result.args().size() != 1 || strideAlong(result, tiling_.vector) != 1) return;
    const auto& [row, count] = tiling_.unrolled[0];
    const int64_t size = byteSize(result.dtype());
    const int64_t pitch = strideAlong(result, row).value_or(0);
    if (pitch * size < kFarBytes || byteCount(result.tensor()) <= threads_ * target_.l2Bytes) return;
    for (int i = 0; i < count; ++i) {
      for (int64_t at = 0; at < tiling_.count(tiling_.vector); at += Machine::kCacheLineBytes / size)
        schedule_.prefetch(result.tensor()({result.arg(0) + (i * pitch + kAheadBytes / size + at)}));
    }
  }

  /// The hardware cannot foresee the rows that data picks for each step of a scatter.
  void prefetchLaterStep() {
    constexpr int64_t kStepsAhead = 12;
    constexpr int64_t kLongestRowBytes = 2048;
    const std::optional<Kernel::InnerLoop>& inner = schedule_.kernel().innerLoop;
    if (!inner || !reductions_.empty() || stage_.isFallback() || stage_.axes.size() != 1 || !tiling_.vector.defined())
      return;
    const Exprs loads = stage_.loads();
    const auto isPicked = [&](const Expr& load) {
      return load.dependsOn(inner->axis) && std::ranges::any_of(load.args(), &Expr::hasLoad);
    };
    if (std::ranges::none_of(loads, isPicked)) return;
    for (const Expr& load : loads) {
      const int64_t size = byteSize(load.dtype());
      if (!load.dependsOn(inner->axis) || strideAlong(load, tiling_.vector) != 1) continue;
      const double tasks = isPicked(load) ? points(axesUsed(load, schedule_.kernel().axes)) : 1;
      const bool isCached =
          static_cast<double>(byteCount(load.tensor())) <= tasks * static_cast<double>(target_.l2Bytes);
      if (isCached || typicalSteps(tiling_.vector) * size > kLongestRowBytes) continue;
      const Expr later =
          te::substitute(load, {{inner->axis, te::minimum(inner->axis + kStepsAhead, inner->axis.size() - 1)}});
      for (int64_t at = 0; at < tiling_.count(tiling_.vector); at += Machine::kCacheLineBytes / size)
        schedule_.prefetch(te::substitute(later, {{tiling_.vector, tiling_.vector + at}}));
    }
  }

  Shape narrowShape() const { return graph_.storage(narrowPanel_.tensor()).shape(); }

  void prefetchPacked(const Expr& load) {
    if (!tiling_.vector.defined()) return;
    const int64_t width = tiling_.count(tiling_.vector);
    const Exprs& axes = reductions_[0].axes;
    const Expr next =
        te::substitute(load.arg(0), axes, Exprs(axes.size(), 0)) + static_cast<int64_t>(points(axes)) * width;
    prefetchNextPanel(load.tensor(), width, [&](const Expr& offset) { return next + offset; });
  }

  /// Each column of tiles fetches its part of the next task's weights, one stream after another.
  void prefetchNarrowPanel() {
    const Shape shape = narrowShape();
    const int64_t panels = shape[1];
    const int64_t steps = shape[0] * shape[2];
    const int64_t perStream = shape[2] * shape[3];
    const Expr& column = tiling_.vector;
    const int64_t width = ceilDiv(shape[3], ceilDiv(column.extent(), tiling_.count(column)));
    prefetchNextPanel(narrowPanel_.tensor(), width, [&](const Expr& offset) {
      const Expr inPanel = te::floorDiv(column, tiling_.count(column)) * (steps * width) + offset;
      const Expr stream = te::floorDiv(inPanel, perStream);
      return narrowPanel_.arg(0) + (stream * panels + 1) * perStream + te::floorMod(inPanel, perStream);
    });
  }

  /// Weights come from memory faster than one tile can use them only if they are asked for early. So each row tile
  /// that passes over a panel fetches its share of the next one, which has `width` elements for each step of the sum.
  /// `indexAt` gives the index of the element at an offset in it.
  void prefetchNextPanel(const te::Tensor& weights, int64_t width, const std::function<Expr(const Expr&)>& indexAt) {
    if (rowsOutside_ || roles_.rows.empty() || stage_.isFallback()) return;
    const Exprs& axes = reductions_[0].axes;
    const int64_t panel = static_cast<int64_t>(points(axes)) * width;
    Expr row = 0;
    Extent rows = 1;
    Extent tiles = 1;
    for (const auto& [axis, block] : rowsPerBlock_) {
      const Extent size = minimum(axis.size(), block);
      row = row * size + te::floorMod(axis, std::min(axis.size().max(), block));
      rows *= size;
      tiles *= ceilDiv(size, tiling_.count(axis));
    }
    if (tiles.typical() < 2) return;
    const int64_t line = Machine::kCacheLineBytes / byteSize(weights.dtype());
    Extent perStep = ceilDiv(width, maximum(tiles, 1));
    Extent perRow = ceilDiv(panel, maximum(rows, 1));
    if (rows.isOpen()) {
      // Few rows cannot fetch a whole panel, so they fetch its start, as fast as memory delivers: two lines a turn.
      const int64_t most = std::max(perStep.typical(), 2 * line / stepsPerTurn_);
      perStep = minimum(perStep, most);
      perRow = minimum(perRow, panel / width * most / 2);
    }
    const Expr start = indexAt(row * perRow);
    // The terms within a step have no loop to put the prefetch in.
    const int terms = axisStepsOf(reductions_[0]);
    const Expr step = terms > 1 ? axes[0] * terms : te::flatten(axes, extents(axes));
    const int64_t count = ceilDiv(std::min(perStep.max(), width) * stepsPerTurn_, line);
    const Extent apart = perStep.isOpen() ? ceilDiv(perStep * stepsPerTurn_, count) : line;
    for (int64_t i = 0; i < count; ++i) schedule_.prefetch(weights({start + step * perStep + apart * i}));
  }

  const Graph& graph_;
  const Machine& target_;
  loop::StageSchedule& schedule_;
  const Stage& stage_;
  int threads_;
  const Tiling& tiling_;
  Widening widening_;
  Expr narrowPanel_;
  bool splitsRows_;
  std::vector<Reduction> reductions_;
  Roles roles_;

  bool rowsOutside_ = false;
  std::vector<std::pair<Expr, int64_t>> rowsPerBlock_;
  int64_t stepsPerTurn_ = 1;

  std::vector<Loop> outer_;
  std::vector<Loop> reduced_;
  std::vector<Loop> tile_;
};

}  // namespace

void applyLoops(const Graph& graph, const LoopChoice& choice, loop::StageSchedule& schedule) {
  Applier(graph, choice, schedule).run();
}

}  // namespace irc::schedule
