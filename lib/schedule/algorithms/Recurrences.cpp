#include "Recurrences.h"

#include <algorithm>
#include <list>
#include <map>
#include <utility>

#include "RecurrenceKernel.h"
#include "stage/Accesses.h"
#include "stage/Axes.h"
#include "te/OpenBounds.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using plan::Stage;
using te::Expr;
using te::Exprs;
using te::Op;
using te::points;

/// A step of fewer points than this fills no vector.
constexpr double kShortestRow = 8;
/// A result of up to so many elements is not worth a kernel of several stages.
constexpr int64_t kSmallResult = 1024;

/// A filter's few taps as plain terms, since a vector that is loaded from results just stored waits for all of them.
Expr unrolled(const Expr& e) {
  constexpr int64_t kMostTerms = 8;
  if (e.op() != Op::Reduce || e.arg(0).hasReduce()) return e;
  const Extents shape = te::sizes(e.reducedAxes());
  if (shape.isOpen() || shape.product().value() > kMostTerms || shape.product() == 0) return e;
  Expr total;
  // Last first, since the first tap mostly reads the latest result.
  for (int64_t k = shape.product().value(); k-- > 0;) {
    const Expr term = te::substitute(e.arg(0), e.reducedAxes(), te::unflatten(k, shape));
    total = total.defined() ? te::apply(e.combiner(), total, term) : term;
  }
  return total;
}

/// `index` as a number of steps before `position`, if it is one.
std::optional<int64_t> lagBehind(const Expr& position, const Expr& index) {
  const std::optional<Extent> lag = te::asExtent(te::simplify(position - index));
  return lag && !lag->isOpen() && lag->value() >= 0 ? std::optional(lag->value()) : std::nullopt;
}

class RecurrencePlanner {
 public:
  RecurrencePlanner(plan::Graph& graph, FormedKernels& formed) : graph_(graph), formed_(formed) {}

  /// The largest first, so that a reader of two joins the one whose storage matters most.
  void run() {
    const auto isRecurrence = [&](const Stage& stage) { return stage.sequential.defined() && !graph_.isKnown(stage); };
    if (std::ranges::none_of(graph_.stages, isRecurrence)) return;
    std::ranges::move(graph_.stages, std::back_inserter(stages_));
    std::multimap<double, Position, std::greater<>> bySize;
    for (auto stage = stages_.begin(); stage != stages_.end(); ++stage) {
      if (isRecurrence(*stage)) bySize.emplace(points(stage->axes), stage);
    }
    for (const auto& entry : bySize) plan(entry.second);
    graph_.stages.assign(std::move_iterator(stages_.begin()), std::move_iterator(stages_.end()));
  }

 private:
  using Position = std::list<Stage>::iterator;

  void plan(Position own) {
    storeOtherReductions(own);
    const te::Tensor result = own->stores[0].tensor();
    const Expr& value = own->stores[0].value;
    RecurrencePlan chosen{*own, {result, own->axes, value}};
    const te::Recurrence& order = chosen.order;
    if (order.serial.empty()) {
      te::ExprMap<Expr> neverPicked;
      for (const Expr& read : te::readsOf(value, result)) neverPicked[read] = te::integer(read.dtype(), 0);
      own->update([&](const Expr& e) { return te::substitute(e, neverPicked); });
      own->sequential = {};
      return;
    }
    chosen.stage.sequential = own->sequential = own->axes[order.serial.back()];
    const bool isColumnWise = order.serial.size() + order.independent.size() == own->axes.size() && !value.hasReduce();
    const bool isSimple = isColumnWise && order.serial.size() == 1 && hasFixedLags(chosen);
    if (isSimple && result.extents().product().max() <= kSmallResult) return;
    const bool hasRows = points(std::span(own->axes).subspan(order.serial.back() + 1)) >= kShortestRow;
    chosen.isSequential = isColumnWise && !hasRows;

    const std::vector<Position> readers = readersOf(own);
    const bool isStoredForCopy = readers.size() == 1 && isPlainCopy(*readers[0], result);
    if (!isStoredForCopy) findFollowers(own, readers, chosen);
    // The layout of its result is still open, and matters where vectors run across its rows.
    const bool isOneRow = points(own->axes) == points(own->sequential);
    if (chosen.followers.empty() && isSimple && !hasRows && !isOneRow) return;
    if (isStoredForCopy) {
      const te::Tensor copy = readers[0]->stores[0].tensor();
      chosen.stage.update([&](const Expr& root) {
        return te::transform(
            root, [&](const Expr& e) { return e.op() == Op::Load && e.tensor() == result ? copy(e.args()) : e; });
      });
    }
    const bool takesReaders = isStoredForCopy || !chosen.followers.empty();
    if (!chosen.followers.empty())
      graph_.remark(*own, "plan", "it runs as a recurrence that stores only the steps that are still to be read");
    Stage made = formed_.setAside(graph_, buildRecurrenceKernel(graph_, std::move(chosen)));
    made.algorithm = "recurrence";
    stages_.insert(takesReaders ? readers.front() : own, std::move(made));
    stages_.erase(own);
    for (const Position reader : takesReaders ? readers : std::vector<Position>()) stages_.erase(reader);
  }

  /// A reduction that needs no earlier result is faster as a stage of its own, over all steps.
  void storeOtherReductions(Position own) {
    const te::Tensor result = own->stores[0].tensor();
    std::vector<Stage> made;
    const Exprs reductions = te::collect(own->stores[0].value, Op::Reduce);
    for (auto each = reductions.rbegin(); each != reductions.rend(); ++each) {
      const Exprs axes = te::axesUsed(*each, own->axes);
      if (axes.size() == each->freeAxes().size() && te::readsOf(*each, result).empty() &&
          te::contains(te::collect(own->stores[0].value, Op::Reduce), *each))
        own->substitute({*each}, {graph_.materialise("terms", axes, *each, *own, made)});
    }
    stages_.insert(own, made.begin(), made.end());
    own->update([](const Expr& root) { return te::transform(root, unrolled); });
  }

  /// The later steps can be trusted with such a stage, since each read moves with all of its axes.
  static bool hasFixedLags(const RecurrencePlan& chosen) {
    const size_t d = chosen.order.serial.front();
    const plan::Store& store = chosen.stage.stores[0];
    return std::ranges::all_of(te::readsOf(store.value, store.tensor()), [&](const Expr& read) {
      return lagBehind(chosen.stage.axes[d], read.arg(d)).has_value();
    });
  }

  std::vector<Position> readersOf(Position own) {
    std::vector<Position> readers;
    for (auto stage = std::next(own); stage != stages_.end(); ++stage) {
      if (std::ranges::count(stage->reads(), own->stores[0].tensor()) > 0) readers.push_back(stage);
    }
    return readers;
  }

  bool isOnlyForStages(const te::Tensor& tensor) const {
    return graph_[tensor].role == plan::Role::Temporary && !graph_[tensor].pinned;
  }

  static bool isOneFormula(const Stage& stage) {
    return stage.stores.size() == 1 && !stage.isRigid() && !stage.stores[0].guard.defined();
  }

  bool isPlainCopy(const Stage& stage, const te::Tensor& source) const {
    if (!isOneFormula(stage) || !isOnlyForStages(source) || te::sizes(stage.axes) != source.extents()) return false;
    const plan::Store& store = stage.stores[0];
    return store.tensor().extents() == source.extents() && store.value.same(te::simplify(source(stage.axes))) &&
           store.target.same(te::simplify(store.tensor()(stage.axes)));
  }

  /// Takes all readers or none.
  void findFollowers(Position own, const std::vector<Position>& readers, RecurrencePlan& chosen) {
    const te::Tensor result = own->stores[0].tensor();
    const Expr& steps = own->axes[chosen.order.serial.front()];
    const bool isSequential = chosen.isSequential && chosen.order.serial.size() > 1;
    if (readers.empty() || !isOnlyForStages(result) || !areReadyAtFirst(readers)) return;
    std::vector<Follower> followers;
    int64_t reach = chosen.order.reach;
    double results = 0;
    for (const Position reader : readers) {
      std::optional<Follower> follower = asFollower(*reader, result, chosen.order.serial.front(), steps);
      if (!follower || (follower->axis.defined() && chosen.order.serial.size() - isSequential > 1)) return;
      reach = std::max(reach, follower->reach);
      results += points(reader->axes);
      followers.push_back(std::move(*follower));
    }
    // Where the steps lie side by side, the readers are faster in vectors along them. Large results need as much
    // memory.
    const bool hasRows = points(std::span(own->axes).subspan(chosen.order.serial.front() + 1)) >= kShortestRow;
    const bool savesLittle = !hasRows && 2 * results > points(own->axes);
    if (savesLittle || reach >= std::min(steps.size().max() / 2, kSmallResult * kSmallResult)) return;
    chosen.followers = std::move(followers);
    chosen.isSequential = isSequential;
  }

  /// Whether the readers can all run where the first one does.
  bool areReadyAtFirst(const std::vector<Position>& readers) const {
    std::vector<te::Tensor> written;
    bool maySetExtent = false;
    auto next = readers.begin();
    for (auto stage = readers.front(); next != readers.end(); ++stage) {
      if (stage == *next) {
        const std::vector<te::Tensor> reads = stage->reads();
        if (std::ranges::find_first_of(reads, written) != reads.end()) return false;
        if (maySetExtent && plan::anyOpen(stage->expressions())) return false;
        ++next;
      }
      maySetExtent |= stage->external != nullptr;
      std::ranges::copy(stage->writes(), std::back_inserter(written));
    }
    return true;
  }

  /// `steps` is the axis of dimension `d` of `result`.
  std::optional<Follower> asFollower(Stage stage, const te::Tensor& result, size_t d, const Expr& steps) const {
    if (!isOneFormula(stage)) return std::nullopt;
    plan::splitAxes(graph_, stage);
    const Exprs reads = te::readsOf(stage.stores[0].value, result);
    if (reads.empty()) return std::nullopt;
    const Expr last = steps.size() - 1;
    const auto following = [&](const Expr& axis, const Expr& position) -> std::optional<Follower> {
      Follower follower{stage, axis, position};
      for (const Expr& read : reads) {
        const std::optional<int64_t> lag = axis.defined()
                                               ? lagBehind(steps, te::substitute(read.arg(d), {{axis, position}}))
                                               : lagBehind(last, read.arg(d));
        if (!lag) return std::nullopt;
        follower.reach = std::max(follower.reach, *lag);
      }
      return follower;
    };
    const Exprs moving = te::axesUsed(reads[0].arg(d), stage.axes);
    if (moving.empty()) return following({}, {});
    // A matrix product needs many rows at once to be fast.
    const auto isHeavy = [&](const Expr& sum) {
      return points(stage.axes) * points(sum.reducedAxes()) > 2 * static_cast<double>(plan::typicalCount(result));
    };
    if (moving[0].size() != steps.size() || std::ranges::any_of(te::collect(stage.values(), Op::Reduce), isHeavy))
      return std::nullopt;
    const std::optional<Follower> forwards = following(moving[0], steps);
    return forwards ? forwards : following(moving[0], last - steps);
  }

  plan::Graph& graph_;
  FormedKernels& formed_;
  std::list<Stage> stages_;
};

}  // namespace

void planRecurrences(plan::Graph& graph, FormedKernels& formed) { RecurrencePlanner(graph, formed).run(); }

}  // namespace irc::schedule
