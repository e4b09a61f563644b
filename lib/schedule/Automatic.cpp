#include "irc/schedule/Automatic.h"

#include <algorithm>

#include "Tiling.h"
#include "irc/plan/Axes.h"
#include "irc/te/Walk.h"

namespace irc::schedule {
namespace {

using loop::Loop;
using plan::ceilDiv;
using plan::contains;
using plan::points;
using te::Expr;
using te::Exprs;

/// A task should dwarf the arithmetic that finds its indices.
constexpr double kTaskCycles = 300;
/// Rows of two fused axes each need an address register.
constexpr int kMostFusedRows = 6;
/// Results beyond this size would only push each other out of the last cache.
constexpr int64_t kStreamedBytes = 12 << 20;
constexpr int kLineBytes = 64;

class Scheduler {
 public:
  Scheduler(const plan::Graph& graph, loop::StageSchedule& schedule, int threads)
      : graph_(graph), target_(graph.target), schedule_(schedule), stage_(schedule.stage()), threads_(threads) {}

  void run() {
    retile(kMostRows);
    considerSplittingRows();
    fuseRaggedColumns();
    fuseShortRows();
    if (graph_.remarks != nullptr) explainScalarLoops();
    tileSpatialAxes();
    tileReducedAxes();
    orderOuterLoops();
    if (stage_.sequential.defined())
      std::erase_if(outer_, [&](Loop loop) { return loop.id == schedule_.loopOf(stage_.sequential).id; });
    if (threads_ > 1 && tiling_.cycles >= kParallelCycles) shareOuterLoops();
    if (stage_.sequential.defined()) outer_.push_back(schedule_.loopOf(stage_.sequential));

    std::vector<Loop> order = outer_;
    order.insert(order.end(), reduced_.begin(), reduced_.end());
    order.insert(order.end(), tile_.begin(), tile_.end());
    schedule_.reorder(order);
    for (const Expr& operand : tiling_.packed) {
      const Expr packed = schedule_.pack(operand);
      if (panel_.defined() && operand.same(panel_) && graph_.isKnown(packed)) prefetchNextPanel(packed);
    }
    prefetchNextTask();
    const Expr& result = stage_.stores[0].target;
    const bool walksInOrder =
        reductions_.empty() && tiling_.unrolled.empty() && stage_.axes.size() == 1 && !stage_.isRigid();
    if (walksInOrder && plan::byteCount(result.tensor()) >= kStreamedBytes && !graph_.isKnown(stage_))
      schedule_.stream();
  }

 private:
  void retile(int mostRows) {
    tiling_ = chooseTiling(graph_, stage_, {schedule_.kernel().axes, threads_, mostRows, splitAxis_});
    findRoles();
  }

  /// A thread that keeps its rows from one kernel to the next finds them in its own cache, but it must load all the
  /// weights. That pays unless they dwarf the rows, or there are too few rows to hide their loading.
  void considerSplittingRows() {
    if (threads_ == 1 || rows_.empty() || !tiling_.vector.defined() || !graph_.isKnown(panel_)) return;
    const double bytes =
        operandBytes(shared_, rows_) + points(rows_) * points(columns_) * byteSize(stage_.stores[0].value.dtype());
    constexpr double kFewestRowsPerLane = 3;
    constexpr double kLeastShareOfWeights = 0.15;
    if (points(rows_) < kFewestRowsPerLane * tiling_.lanes * threads_) return;
    if (bytes < kLeastShareOfWeights * operandBytes(panel_, columns_)) return;
    // Bytes that would otherwise cross between the cores, for each cycle that they cost.
    constexpr double kCrossingBytes = 6;
    const double otherwise = tiling_.cycles + bytes / kCrossingBytes;
    splitAxis_ = rows_[0];
    const bool isOneAxis = rows_.size() == 1;
    const bool divides = isOneAxis && splitAxis_.extent() % threads_ == 0 && !stage_.isRigid();
    // Balanced tiles come larger first, so equal shares need an axis of their own.
    if (divides) splitAxis_ = schedule_.axisOf(schedule_.divide(schedule_.loopOf(splitAxis_), threads_).first);
    retile(kMostRows);
    if (!isOneAxis || divides || tiling_.cycles <= otherwise) return;
    splitAxis_ = {};
    retile(kMostRows);
  }

  void explainScalarLoops() const {
    if (tiling_.lanes > 1 || graph_.isKnown(stage_)) return;
    const auto isLong = [](const Expr& axis) { return axis.extent() > 1; };
    const bool hasLoops = std::any_of(stage_.axes.begin(), stage_.axes.end(), isLong) || !reductions_.empty();
    if (!hasLoops) return;
    const auto isGuarded = [](const plan::Store& store) { return store.guard.defined(); };
    const char* reason = "each axis is too short or too scattered in memory for vectors to be faster";
    if (std::any_of(stage_.stores.begin(), stage_.stores.end(), isGuarded)) {
      reason = "a vector cannot run along an axis that decides whether to store";
    }
    if (stage_.sequential.defined()) reason = "each step needs the one before it, and no other axis suits vectors";
    graph_.remark(stage_, "schedule",
                  fmt::format("the loops that write {} stay scalar: {}", stage_.stores[0].tensor().name(), reason));
  }

  /// In a contraction one operand, the panel, runs along the vectors, and the other is shared by them.
  void findRoles() {
    reductions_ = plan::reductionsOf(graph_, stage_);
    panel_ = shared_ = {};
    rows_ = columns_ = {};
    const Expr across = tiling_.columnAxis();
    if (reductions_.empty() || !across.defined()) return;
    Expr panel;
    for (const Expr& operand : reductions_[0].operands) (operand.dependsOn(across) ? panel : shared_) = operand;
    if (!panel.defined() || !shared_.defined()) return;
    panel_ = panel;
    for (const Expr& axis : byStride(stage_.stores[0].target)) {
      if (!panel_.dependsOn(axis)) rows_.push_back(axis);
      if (panel_.dependsOn(axis) && !shared_.dependsOn(axis)) columns_.push_back(axis);
    }
  }

  /// The stage's axes, those that move `access` furthest first.
  Exprs byStride(const Expr& access) const {
    Exprs axes = stage_.axes;
    const auto reach = [&](const Expr& axis) {
      const int64_t stride = std::abs(strideAlong(access, axis).value_or(2));
      return stride != 0 ? stride : std::abs(strideAlong(stage_.stores[0].target, axis).value_or(2));
    };
    std::stable_sort(axes.begin(), axes.end(), [&](const Expr& a, const Expr& b) { return reach(a) > reach(b); });
    return axes;
  }

  /// Fuses two axes if that makes the stage faster.
  void tryFusing(const Expr& outer, const Expr& inner, int mostRows) {
    if (stage_.isRigid()) return;
    plan::Stage trial = stage_;
    const Expr joined = plan::joinAxes(trial, outer, inner);
    const bool movesSplit = splitAxis_.defined() && splitAxis_.same(outer);
    const Setting setting{schedule_.kernel().axes, threads_, mostRows, movesSplit ? joined : splitAxis_};
    // The model does not count the divisions that take a fused index apart.
    constexpr double kLeastGain = 0.035;
    if (chooseTiling(graph_, trial, setting).cycles > (1 - kLeastGain) * tiling_.cycles) return;
    const Loop fused = schedule_.fuse(schedule_.loopOf(outer), schedule_.loopOf(inner));
    if (movesSplit) splitAxis_ = schedule_.axisOf(fused);
    retile(mostRows);
  }

  /// Ten heads of 100 columns leave ten partial tiles, but 1,000 columns in a line leave one.
  void fuseRaggedColumns() {
    if (columns_.size() < 2 || !tiling_.vector.defined() || !columns_.back().same(tiling_.vector)) return;
    if (tiling_.vector.extent() % tiling_.count(tiling_.vector) == 0 && tiling_.vector.extent() >= 2 * tiling_.lanes)
      return;
    tryFusing(Expr(columns_.end()[-2]), Expr(columns_.back()), kMostRows);
  }

  /// A row of 7 fills register tiles badly, but 49 rows in a line fill them well.
  void fuseShortRows() {
    if (rows_.size() < 2 || rows_.back().extent() > 2 * kMostRows) return;
    tryFusing(Expr(rows_.end()[-2]), Expr(rows_.back()), kMostFusedRows);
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
    for (const plan::Reduction& reduction : reductions_) {
      const auto isDone = [&](const Expr& axis) { return contains(done, axis); };
      if (std::any_of(reduction.axes.begin(), reduction.axes.end(), isDone)) continue;
      done.insert(done.end(), reduction.axes.begin(), reduction.axes.end());
      const auto vector =
          std::find_first_of(reduction.axes.begin(), reduction.axes.end(), tiling_.reducedVectors.begin(),
                             tiling_.reducedVectors.end(), te::ExprSame());
      if (vector != reduction.axes.end()) {
        tileVectors(*vector, tiling_.vectors, inner);
      } else if (reduction.crossesPairs()) {
        unrollPairs(reduction, inner);
      } else if (std::none_of(reduction.operands.begin(), reduction.operands.end(), holdsLoop)) {
        unrollReduction(reduction, accumulators, inner);
      }
    }
    for (const auto& level : schedule_.levels()) {
      if (level.reduces && level.kind == loop::StageSchedule::Kind::Serial) reduced_.push_back({level.id});
    }
    reduced_.insert(reduced_.end(), inner.begin(), inner.end());
  }

  /// Two pairs a turn, of which each vector crosses one.
  void unrollPairs(const plan::Reduction& reduction, std::vector<Loop>& inner) {
    for (const Loop copies :
         {schedule_.split(schedule_.loopOf(reduction.axes[0]), 2).second, schedule_.loopOf(reduction.axes[1])}) {
      stepsPerTurn_ *= schedule_.extent(copies);
      schedule_.unroll(copies);
      inner.push_back(copies);
    }
  }

  /// A window is unrolled whole, so that neighbouring results share loads; a long axis only enough to hide its loop.
  void unrollReduction(const plan::Reduction& reduction, int64_t accumulators, std::vector<Loop>& inner) {
    const size_t first = inner.size();
    constexpr double kLargestWindow = 5 * 5;
    constexpr double kSimpleOperations = 4;
    constexpr int64_t kMostCostlyTerms = 16;
    constexpr int64_t kLongAxisSteps = 4;
    const bool isLong = points(reduction.axes) > kLargestWindow;
    const bool isSimple = plan::cost(reduction.body) <= plan::cost(reduction.operands) + kSimpleOperations;
    int64_t room = (isSimple ? kMostUnrolledTerms : kMostCostlyTerms) / accumulators;
    for (auto axis = reduction.axes.rbegin(); axis != reduction.axes.rend(); ++axis) {
      const int64_t extent = axis->extent();
      const bool whole = extent <= std::min(kWidestWindow, room) && (!isLong || extent <= kLongAxisSteps);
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

  double operandBytes(const Expr& operand, const Exprs& along) const {
    const double bytes =
        points(along) * points(plan::axesUsed(operand, reductions_[0].axes)) * byteSize(operand.dtype());
    const Exprs loads = te::collect(operand, te::Op::Load);
    // A window reads the same elements again and again.
    return contains(tiling_.packed, operand)
               ? bytes
               : std::min(bytes, static_cast<double>(plan::byteCount(loads.back().tensor())));
  }

  void append(const Exprs& axes) {
    for (const Expr& axis : axes) outer_.push_back(schedule_.loopOf(axis));
  }

  void orderOuterLoops() {
    if (panel_.defined()) return orderContraction();
    Expr largest = stage_.stores[0].target;
    for (const Expr& load : reductions_.empty() ? Exprs() : stage_.loads()) {
      if (plan::byteCount(load.tensor()) > plan::byteCount(largest.tensor())) largest = load;
    }
    Exprs axes = byStride(largest);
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
    const bool splitsRows = splitAxis_.defined();
    Exprs batch = byStride(stage_.stores[0].target);
    std::erase_if(batch, [&](const Expr& axis) { return contains(rows_, axis) || contains(columns_, axis); });
    const auto cache = static_cast<double>(target_.l2Bytes);
    const double panelBytes = operandBytes(panel_, columns_);
    const double rowBytes = operandBytes(shared_, rows_);
    // Panels that all fit the second cache can pass over one tile of rows after another.
    constexpr double kFewestPassingRows = 96;
    rowsOutside_ = panelBytes * (splitsRows ? points(batch) : 1) <= plan::kUsableCacheShare * cache &&
                   points(rows_) >= kFewestPassingRows && !reductions_[0].crossesPairs();
    if (!splitsRows) append(batch);
    if (rowsOutside_) {
      append(rows_);
      if (splitsRows) append(batch);
      return append(columns_);
    }
    // Each panel passes over a block of rows, which stays in the second cache or streams well from the third.
    double blocks = std::ceil(rowBytes / (2 * cache));
    if (splitsRows) blocks = std::ceil(blocks / threads_) * threads_;
    std::vector<Loop> within;
    for (const Expr& axis : rows_) {
      const Loop tiles = schedule_.loopOf(axis);
      const auto count = static_cast<double>(schedule_.extent(tiles));
      if (blocks >= count) {
        outer_.push_back(tiles);
      } else {
        const auto [block, inside] = schedule_.split(tiles, static_cast<int64_t>(std::ceil(count / blocks)));
        outer_.push_back(block);
        within.push_back(inside);
        rowsPerBlock_.emplace_back(axis, schedule_.extent(inside) * tiling_.count(axis));
      }
      blocks = std::ceil(blocks / count);
    }
    if (splitsRows) append(batch);
    append(columns_);
    outer_.insert(outer_.end(), within.begin(), within.end());
  }

  /// Tasks are the outermost loops, cut so that there are enough to share out evenly and each is worth its overhead.
  void shareOuterLoops() {
    constexpr double kFewestPerThread = 2;
    constexpr double kMostPerThread = 64;
    const double wanted =
        std::clamp(tiling_.cycles / kTaskCycles, kFewestPerThread * threads_, kMostPerThread * threads_);
    double tasks = 1;
    for (size_t i = 0; i < outer_.size() && tasks * 2 <= wanted; ++i) {
      const int64_t extent = schedule_.extent(outer_[i]);
      const auto factor = static_cast<int64_t>(tasks * static_cast<double>(extent) / wanted);
      const bool isOutermost = std::any_of(stage_.axes.begin(), stage_.axes.end(),
                                           [&](const Expr& axis) { return schedule_.loopOf(axis).id == outer_[i].id; });
      if (factor > 1 && isOutermost) {
        const auto [task, inside] = schedule_.split(outer_[i], factor);
        outer_[i] = task;
        outer_.insert(outer_.begin() + static_cast<ptrdiff_t>(i) + 1, inside);
      }
      tasks *= static_cast<double>(schedule_.extent(outer_[i]));
      schedule_.parallel(outer_[i]);
    }
  }

  /// The light stages of a kernel wait for memory while the heavy ones leave it idle, so a heavy one fetches ahead.
  void prefetchNextTask() {
    constexpr double kHeavy = 16;
    const Exprs& tasks = schedule_.kernel().axes;
    if (tasks.empty() || !reductions_.empty() || !tiling_.unrolled.empty() || stage_.stores.size() > 1) return;
    if (!tiling_.vector.defined() || plan::cost(stage_.values()) < kHeavy) return;
    for (const Expr& load : stage_.loads()) {
      if (load.args().size() != 1 || !load.dependsOn(tasks.back()) || strideAlong(load, tiling_.vector) != 1) continue;
      const Expr next = te::substitute(load.arg(0), {{tasks.back(), tasks.back() + 1}});
      for (int at = 0; at < tiling_.count(tiling_.vector); at += kLineBytes / byteSize(load.dtype())) {
        schedule_.prefetch(load.tensor()({next + at}));
      }
    }
  }

  /// Weights come from memory faster than one tile can use them only if they are asked for early. So each row tile
  /// that passes over a panel fetches its share of the next one.
  void prefetchNextPanel(const Expr& packed) {
    if (rowsOutside_ || rows_.empty() || !tiling_.vector.defined()) return;
    const Exprs& axes = reductions_[0].axes;
    const int64_t width = tiling_.count(tiling_.vector);
    const int64_t panel = static_cast<int64_t>(points(axes)) * width;
    Expr row = 0;
    int64_t rows = 1;
    int64_t tiles = 1;
    for (const auto& [axis, block] : rowsPerBlock_) {
      const int64_t size = std::min(block, axis.extent());
      row = row * size + te::floorMod(axis, size);
      rows *= size;
      tiles *= ceilDiv(size, tiling_.count(axis));
    }
    if (tiles < 2) return;
    const int64_t line = kLineBytes / byteSize(packed.dtype());
    const int64_t perStep = ceilDiv(width, tiles);
    const Expr start = te::substitute(packed.arg(0), axes, Exprs(axes.size(), 0)) + panel + row * ceilDiv(panel, rows);
    // The two sides of a crossed pair have no loop to carry a hint.
    const Expr step = reductions_[0].crossesPairs() ? axes[0] * 2 : te::flatten(axes, plan::extents(axes));
    for (int64_t at = 0; at < perStep * stepsPerTurn_; at += line) {
      schedule_.prefetch(packed.tensor()({start + step * perStep + at}));
    }
  }

  const plan::Graph& graph_;
  const plan::Target& target_;
  loop::StageSchedule& schedule_;
  const plan::Stage& stage_;
  int threads_;
  Tiling tiling_;
  std::vector<plan::Reduction> reductions_;

  Expr panel_;
  Expr shared_;
  Exprs rows_;
  Exprs columns_;
  /// The rows along which the threads share a contraction, if they do.
  Expr splitAxis_;
  bool rowsOutside_ = false;
  std::vector<std::pair<Expr, int64_t>> rowsPerBlock_;
  int64_t stepsPerTurn_ = 1;

  std::vector<Loop> outer_;
  std::vector<Loop> reduced_;
  std::vector<Loop> tile_;
};

}  // namespace

void scheduleAutomatically(const plan::Graph& graph, loop::StageSchedule& schedule, int threads) {
  Scheduler(graph, schedule, threads).run();
}

}  // namespace irc::schedule
