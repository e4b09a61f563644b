#include "RecurrenceKernel.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "schedule/cost/Threads.h"
#include "schedule/search/Tiles.h"
#include "stage/Axes.h"
#include "stage/Work.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using plan::Stage;
using te::Expr;
using te::Exprs;
using te::Op;
using te::points;

/// The axis of `stage` that is the index of dimension `d` in all its reads of `tensor`, if it covers that dimension.
Expr axisAlong(const Stage& stage, const te::Tensor& tensor, size_t d) {
  const Exprs reads = te::readsOf(stage.stores[0].value, tensor);
  const Expr& index = reads.front().arg(d);
  const auto agrees = [&](const Expr& read) { return read.arg(d).same(index); };
  const bool covers = te::contains(stage.axes, index) && index.size() == tensor.extents()[d];
  return covers && std::ranges::all_of(reads, agrees) ? index : Expr();
}

class KernelBuilder {
 public:
  KernelBuilder(plan::Graph& graph, RecurrencePlan plan)
      : graph_(graph),
        plan_(std::move(plan)),
        axes_(plan_.stage.axes),
        result_(plan_.stage.stores[0].tensor()),
        local_(axes_) {
    for (const size_t d : std::span(plan_.order.serial).first(plan_.order.serial.size() - plan_.isSequential))
      stepAxes_.push_back(axes_[d]);
    step_ = te::axis("step", te::sizes(stepAxes_).product());
    for (size_t d = 0; d < axes_.size(); ++d) {
      if (!te::contains(stepAxes_, axes_[d]) && axes_[d].size() != 1) within_.push_back(d);
    }
  }

  plan::Kernel build() {
    if (stepAxes_.empty()) return {{}, {plan_.stage}};
    cutIntoTasks();
    if (!plan_.followers.empty()) addState();
    std::vector<Stage> steps;
    Stage own = plan_.stage;
    if (!plan_.isSequential) own.sequential = {};
    addStep(inTask(own, axes_, stepAxes_, stepIndices()), steps);
    std::vector<Stage> after;
    for (const Follower& follower : plan_.followers) {
      Exprs shared(axes_.size());
      for (const auto& entry : starts_) shared[entry.first] = axisAlong(follower.stage, result_, entry.first);
      if (!follower.axis.defined()) {
        after.push_back(inTask(follower.stage, shared, {}, {}));
        continue;
      }
      const Expr position = te::substitute(follower.position, stepAxes_, stepIndices());
      addStep(inTask(follower.stage, shared, {follower.axis}, {position}), steps);
    }
    kernel_.innerLoop = {step_, kernel_.stages.size(), kernel_.stages.size() + steps.size()};
    for (const std::vector<Stage>* part : {&steps, &after})
      kernel_.stages.insert(kernel_.stages.end(), part->begin(), part->end());
    kernel_.isBlocked = true;
    return std::move(kernel_);
  }

 private:
  Exprs stepIndices() const {
    return stepAxes_.size() == 1 ? Exprs{step_} : te::unflatten(step_, te::sizes(stepAxes_));
  }

  double pointsPerStep() const { return points(axes_) / points(stepAxes_); }

  /// Whether the steps walk along a row of some operand for each index of dimension `d`.
  bool walksRowsOf(size_t d) const {
    return std::ranges::any_of(plan_.stage.loads(), [&](const Expr& load) {
      const int64_t stride = std::abs(strideAlong(load, stepAxes_.back()).value_or(0));
      return load.dependsOn(axes_[d]) && stride == 1;
    });
  }

  /// Blocks whose steps stay in L1, beside their operands, and enough of them for the threads.
  void cutIntoTasks() {
    const Machine& target = graph_.target;
    const double room = static_cast<double>(target.l1Bytes) / 4 / byteSize(result_.dtype());
    const int threads = threadsPay(target, work(plan_.stage) / target.lanes(result_.dtype())) ? target.threads : 1;
    int64_t cuts = te::roundUp(static_cast<int64_t>(std::ceil(pointsPerStep() / room)), threads);
    double left = pointsPerStep();
    for (const size_t d : plan_.order.independent) {
      const auto shares = [&](const Follower& follower) { return axisAlong(follower.stage, result_, d).defined(); };
      if (axes_[d].size() == 1 || !std::ranges::all_of(plan_.followers, shares)) continue;
      const int64_t steps = plan::typicalSteps(axes_[d]);
      left /= static_cast<double>(steps);
      // Threads do not share cache lines, and an axis that the vectors may take keeps whole ones.
      const int64_t line = Machine::kCacheLineBytes / byteSize(result_.dtype());
      const int64_t unit = left < static_cast<double>(line) || (steps >= 2 * line && steps >= cuts * line) ? line : 1;
      int64_t most = te::roundUp(te::ceilDiv(steps, cuts), unit);
      // Such rows are often a power of two apart, and then share a set of the cache.
      if (walksRowsOf(d)) most = std::min<int64_t>(most, target.lanes(result_.dtype()));
      const auto blocks = plan::AxisBlocks::ofSize(axes_[d].size(), most, std::min(unit, most));
      if (blocks.count == 1) continue;
      cuts = te::ceilDiv(cuts, te::ceilDiv(steps, most));
      starts_[d] = blocks.start(kernel_.axes.emplace_back(te::axis(axes_[d].name() + "_block", blocks.count)));
      local_[d] = te::axis(axes_[d].name(), blocks.size);
    }
  }

  /// What vectors along dimension `d` cost a step: idle lanes, strided accesses, and sums across lanes.
  double costOfVectorsAlong(size_t d) const {
    const double lanes = graph_.target.lanes(result_.dtype());
    const double steps = points(local_[d]);
    const Stage& own = plan_.stage;
    double total = pointsPerStep() * std::ceil(steps / lanes) / steps * cost(own.values());
    const auto addStrided = [&](const Exprs& accesses, const Expr& axis, const Exprs& moving) {
      for (const Expr& access : accesses) {
        const Exprs changing = te::axesUsed(access, moving);
        if (access.tensor() != result_ && !changing.empty() && access.dependsOn(axis) && strideAlong(access, axis) != 1)
          total += 2 * points(access.freeAxes()) / points(changing);
      }
    };
    addStrided(own.loads(), axes_[d], stepAxes_);
    for (const Follower& follower : plan_.followers) {
      if (!follower.axis.defined()) continue;
      const Stage& stage = follower.stage;
      const Expr axis = axisAlong(stage, result_, d);
      if (axis.defined()) addStrided(te::joined(stage.loads(), {stage.stores[0].target}), axis, {follower.axis});
      if (!axis.defined()) total += lanes * points(stage.axes) / points(follower.axis);
    }
    return total;
  }

  /// A ring of the steps that are still to be read. A step that reads only the element before each replaces it.
  void addState() {
    const size_t first = plan_.order.serial.front();
    const Expr previous = te::simplify(te::substitute(result_(axes_), {{axes_[first], axes_[first] - 1}}));
    const Exprs reads = te::readsOf(plan_.stage.stores[0].value, result_);
    int64_t reach = reads.size() == 1 && reads[0].same(previous) ? 0 : plan_.order.reach;
    for (const Follower& follower : plan_.followers) reach = std::max(reach, follower.reach);
    if (!within_.empty() && !plan_.isSequential) {
      const auto best = std::ranges::min_element(within_.rbegin(), within_.rend(), {},
                                                 [&](size_t d) { return costOfVectorsAlong(d); });
      std::rotate(best.base() - 1, best.base(), within_.end());
    }
    stored_ = {plan_.order.serial.begin(), plan_.order.serial.end() - plan_.isSequential};
    stored_.insert(stored_.end(), within_.begin(), within_.end());
    Extents shape;
    for (const size_t d : stored_) shape.push_back(local_[d].size());
    shape[0] = static_cast<int64_t>(std::bit_ceil<uint64_t>(reach + 1));
    state_ = graph_.add(result_.name(), result_.dtype(), shape, {.role = plan::Role::Scratch});
  }

  Expr inState(const Expr& access) const {
    Exprs indices;
    for (const size_t d : stored_) indices.push_back(starts_.contains(d) ? local_[d] : access.arg(d));
    indices[0] = te::floorMod(indices[0], state_.extents()[0]);
    return state_(std::move(indices));
  }

  /// The part of `stage` for one task, with values for the axes `fixed`. `shared` has its axis for each dimension that
  /// is cut into blocks.
  Stage inTask(Stage stage, const Exprs& shared, Exprs fixed, Exprs values) const {
    std::erase_if(stage.axes, [&](const Expr& axis) { return te::contains(fixed, axis); });
    for (const auto& [d, start] : starts_) {
      fixed.push_back(shared[d]);
      values.push_back(start + local_[d]);
      std::ranges::replace_if(stage.axes, [&](const Expr& axis) { return axis.same(fixed.back()); }, local_[d]);
    }
    stage.update([&](const Expr& root) {
      const auto moved = [&](const Expr& e) {
        return state_ && e.op() == Op::Load && e.tensor() == result_ ? inState(e) : e;
      };
      return te::substitute(te::transform(root, moved), fixed, values);
    });
    std::erase_if(stage.axes, [](const Expr& axis) { return axis.size() == 1; });
    return stage;
  }

  void addStep(Stage stage, std::vector<Stage>& steps) {
    te::ExprMap<Expr> done;
    if (!stage.sequential.defined())
      stage.stores[0].value = te::simplify(hoisted(stage.stores[0].value, stage.axes, stage, steps, done));
    steps.push_back(std::move(stage));
  }

  /// Stores once for a task what is the same in each step, and once for a step the reductions that its points share.
  /// `loops` are the axes, within a step, for each of whose points `e` is evaluated.
  Expr hoisted(const Expr& e, const Exprs& loops, const Stage& user, std::vector<Stage>& steps,
               te::ExprMap<Expr>& done) {
    if (!e.hasLoad()) return e;
    if (const auto found = done.find(e); found != done.end()) return found->second;
    const Exprs axes = te::axesUsed(e, loops);
    const bool changes = e.dependsOn(step_) || !te::readsOf(e, state_ ? state_ : result_).empty();
    if (!changes) return done[e] = isWorthPacking(e, axes) ? inScratch(e, axes, user, kernel_.stages) : e;
    const bool isShared = e.op() == Op::Reduce && points(axes) < points(loops);
    Exprs inner = isShared ? axes : loops;
    if (e.op() == Op::Reduce) inner.insert(inner.end(), e.reducedAxes().begin(), e.reducedAxes().end());
    Exprs args;
    for (const Expr& arg : e.args()) args.push_back(hoisted(arg, inner, user, steps, done));
    const Expr rebuilt = e.with(std::move(args));
    return done[e] = isShared ? inScratch(rebuilt, axes, user, steps) : rebuilt;
  }

  Expr vectorAxis() const { return within_.empty() ? step_ : local_[within_.back()]; }

  bool isWorthPacking(const Expr& e, const Exprs& axes) const {
    constexpr double kMostBytes = 1 << 22;
    if (axes.empty() || plan::anyOpen(axes) || points(axes) * byteSize(e.dtype()) > kMostBytes) return false;
    return e.op() != Op::Load || (e.dependsOn(vectorAxis()) && strideAlong(e, vectorAxis()) != 1);
  }

  Expr inScratch(const Expr& e, Exprs axes, const Stage& user, std::vector<Stage>& into) {
    if (std::erase_if(axes, [&](const Expr& axis) { return axis.same(vectorAxis()); }) > 0)
      axes.push_back(vectorAxis());
    Expr load = graph_.add("kept", e.dtype(), te::sizes(axes), {.role = plan::Role::Scratch})(axes);
    plan::addStage(into, user, axes, {{load, e}});
    return load;
  }

  plan::Graph& graph_;
  const RecurrencePlan plan_;
  const Exprs axes_;
  const te::Tensor result_;
  /// The serial axes that the kernel's loop counts, and that loop's axis.
  Exprs stepAxes_;
  Expr step_;
  /// The dimensions that a step covers. The vectors take the last.
  std::vector<size_t> within_;
  /// For each dimension, its axis within a task; and where a task's block starts, if it is cut.
  Exprs local_;
  std::map<size_t, Expr> starts_;
  /// If only the latest steps are stored: where, and the dimension for each of its axes.
  te::Tensor state_;
  std::vector<size_t> stored_;
  plan::Kernel kernel_;
};

}  // namespace

plan::Kernel buildRecurrenceKernel(plan::Graph& graph, RecurrencePlan plan) {
  return KernelBuilder(graph, std::move(plan)).build();
}

}  // namespace irc::schedule
