// Sums whose weights or terms repeat along an axis of the result, as in a transposed convolution or a polyphase filter.
// The axis is split by its period, and phases that sum different terms become stages of their own:
//
//   for (i < 9) y[i] = sum(k < 3) where((i + k) % 2 == 0, x[(i + k) / 2] * w[k], 0)
//
// becomes
//
//   for (io < 5) y[io * 2]     = sum(k < 2) x[io + k] * w[k * 2]
//   for (io < 4) y[io * 2 + 1] = x[io + 1] * w[1]

#include "Phases.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "Steps.h"
#include "stage/Axes.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

/// Each piece is a kernel to compile.
constexpr size_t kMostPieces = 128;
/// A guard is evaluated at each tap of each phase.
constexpr int64_t kLongestPeriod = 4096;
constexpr double kMostEvaluations = 1 << 16;

bool isSum(const Expr& e) { return e.op() == Op::Reduce && e.combiner() == Op::Add; }

bool isZeroUnlessPicked(const Expr& e) {
  return e.op() == Op::Select && e.arg(2).op() == Op::Const && e.arg(2).real() == 0;
}

/// Whether zero times `e` is surely zero.
bool isFinite(const Graph& graph, const Expr& e) {
  if (!isFloat(e.dtype())) return true;
  if (e.op() != Op::Load || graph[e.tensor()].role != Role::Constant) return false;
  const Tensor& data = graph[e.tensor()].data;
  for (int64_t i = 0; i < data.size(); ++i) {
    if (!std::isfinite(data.real(i))) return false;
  }
  return true;
}

void addConjuncts(const Expr& condition, Exprs& conjuncts) {
  if (condition.op() != Op::And) return conjuncts.push_back(condition);
  for (const Expr& side : condition.args()) addConjuncts(side, conjuncts);
}

Expr at(const Expr& e, const Expr& axis, const Expr& position) {
  return te::simplify(te::substitute(e, {{axis, position}}));
}

/// The steps of a reduced axis at which a guard holds: `first`, `first + step` and so on.
struct Taps {
  int64_t first = 0;
  int64_t step = 1;
  int64_t count = 0;
};

/// Nothing if `truths` are not all decided, or the true ones are not evenly spaced.
std::optional<Taps> asTaps(const Exprs& truths) {
  Taps taps;
  for (int64_t tap = 0; tap < std::ssize(truths); ++tap) {
    if (truths[tap].op() != Op::Const) return std::nullopt;
    if (truths[tap].integer() == 0) continue;
    if (taps.count == 0) taps.first = tap;
    if (taps.count == 1) taps.step = tap - taps.first;
    if (tap != taps.first + taps.count++ * taps.step) return std::nullopt;
  }
  return taps;
}

/// How the sums of a stage repeat along one of its axes.
class Phases {
 public:
  Phases(const Graph& graph, const Stage& stage, Expr axis) : graph_(graph), stage_(stage), axis_(std::move(axis)) {
    for (const Expr& sum : te::collect(stage.values(), Op::Reduce)) {
      if (isSum(sum) && sum.hasLoad() && sum.dependsOn(axis_)) sums_.push_back(sum);
    }
    findPeriod();
    if (period_ == 1) return;
    for (const Expr& sum : sums_) findGuard(sum);
  }

  bool skipTerms() const { return !guards_.empty(); }

  /// A stage for each run of phases that are alike. Empty if nothing repeats.
  std::vector<Stage> pieces() const {
    std::vector<Stage> pieces;
    if (period_ == 1) return pieces;
    Exprs weights = te::collect(sums_, Op::Load);
    std::erase_if(weights, [&](const Expr& load) { return !repeats(load); });
    if (!skipTerms() && weights.empty()) return pieces;
    const Exprs shifts = needsPhasesAsColumns(weights) ? quotients_ : Exprs();
    const int64_t phases = std::min(period_, axis_.size().max());
    int64_t first = 0;
    Exprs traits = traitsOf(0, shifts);
    for (int64_t phase = 1; phase <= phases && pieces.size() <= kMostPieces; ++phase) {
      Exprs next = phase < phases ? traitsOf(phase, shifts) : Exprs();
      if (std::ranges::equal(traits, next, te::ExprSame())) continue;
      pieces.push_back(piece(first, phase));
      first = phase;
      traits = std::move(next);
    }
    return pieces;
  }

 private:
  /// Conditions on the phase without which a term of a sum is zero.
  struct Guard {
    Exprs conditions;
    /// The reduced axis on which they depend, or else an axis of one step.
    Expr tap;
  };

  void findPeriod() {
    te::visit(sums_, [&](const Expr& e) {
      const bool divides = (e.op() == Op::FloorDiv || e.op() == Op::FloorMod) && e.arg(1).op() == Op::Const;
      if (!divides || e.dtype() != DType::I64 || e.hasLoad() || !e.dependsOn(axis_)) return;
      const int64_t divisor = e.arg(1).integer();
      const std::optional<int64_t> stride = te::Linear::of(e.arg(0)).stride(axis_);
      if (!stride || divisor < 2 || divisor > kLongestPeriod || period_ > kLongestPeriod) return;
      period_ = std::lcm(period_, divisor / std::gcd(*stride % divisor, divisor));
      if (e.op() == Op::FloorDiv && e.freeAxes().size() == 1) quotients_.push_back(e);
    });
    if (period_ > kLongestPeriod) period_ = 1;
  }

  /// Whether `e` depends on the phase, and not on which period it is in.
  bool repeats(const Expr& e) const {
    if (!e.dependsOn(axis_)) return false;
    const Expr cycle = te::axis("cycle", ceilDiv(axis_.size(), period_) + 1);
    return !at(e, axis_, cycle * period_ + te::axis("phase", period_)).dependsOn(cycle);
  }

  Exprs repeatingConditions(Expr term) const {
    Exprs conditions;
    for (; isZeroUnlessPicked(term); term = Expr(term.arg(1))) addConjuncts(term.arg(0), conditions);
    std::erase_if(conditions, [&](const Expr& condition) {
      return condition.hasLoad() || te::collect(condition, Op::FloorMod).empty() || !repeats(condition);
    });
    return conditions;
  }

  void findGuard(const Expr& sum) {
    const Expr& term = sum.arg(0);
    Exprs conditions = repeatingConditions(term);
    for (size_t side = 0; side < 2 && conditions.empty() && term.op() == Op::Mul; ++side) {
      conditions = repeatingConditions(term.arg(side));
      if (!conditions.empty() && !isFinite(graph_, term.arg(1 - side))) conditions.clear();
    }
    if (conditions.empty()) return;
    const Exprs taps = axesUsed(allOf(conditions), sum.reducedAxes());
    if (taps.size() > 1 || anyOpen(taps) || points(taps) * static_cast<double>(period_) > kMostEvaluations) return;
    guards_.emplace(sum, Guard{conditions, taps.empty() ? te::axis("tap", 1) : taps[0]});
  }

  static Expr allOf(const Exprs& conditions) {
    return std::accumulate(conditions.begin() + 1, conditions.end(), conditions[0],
                           [](const Expr& a, const Expr& b) { return a && b; });
  }

  /// The guard's value at each tap.
  Exprs truthsOf(const Guard& guard, int64_t phase) const {
    const Expr holds = at(allOf(guard.conditions), axis_, phase);
    Exprs truths;
    for (int64_t tap = 0; tap < guard.tap.extent(); ++tap) truths.push_back(at(holds, guard.tap, tap));
    return truths;
  }

  Extent cyclesOf(int64_t phase) const { return ceilDiv(axis_.size() - phase, period_); }

  /// Phases that read the same data can fill a vector. That is worth more stages only if no other axis of the weights
  /// can.
  bool needsPhasesAsColumns(const Exprs& weights) const {
    const int lanes = graph_.target.lanes(sums_[0].dtype());
    return period_ >= lanes && std::ranges::none_of(stage_.axes, [&](const Expr& axis) {
             const auto runsAlong = [&](const Expr& load) { return load.dependsOn(axis); };
             return !axis.same(axis_) && typicalSteps(axis) >= lanes && std::ranges::any_of(weights, runsAlong);
           });
  }

  /// What phases must have in common to share a stage: their length, their live terms, and the values of `shifts`.
  Exprs traitsOf(int64_t phase, const Exprs& shifts) const {
    Exprs traits{cyclesOf(phase)};
    for (const auto& [sum, guard] : guards_) traits = joined(std::move(traits), truthsOf(guard, phase));
    for (const Expr& shift : shifts) traits.push_back(at(shift, axis_, phase));
    return traits;
  }

  /// `sum` over just the terms that its guard lets through in `phase`.
  Expr liveTerms(const Expr& sum, const Guard& guard, int64_t phase) const {
    const std::optional<Taps> taps = asTaps(truthsOf(guard, phase));
    if (taps && taps->count == 0) return te::integer(sum.dtype(), 0);
    te::ExprMap<Expr> decided;
    for (const Expr& condition : guard.conditions) {
      decided[condition] = taps ? te::integer(DType::Bool, 1) : at(condition, axis_, phase);
    }
    const Expr guardless = te::substitute(sum.arg(0), decided);
    Exprs axes(sum.reducedAxes().begin(), sum.reducedAxes().end());
    if (!taps) return te::sum(axes, guardless);
    const Expr live = te::axis(guard.tap.name(), taps->count);
    std::ranges::replace_if(axes, [&](const Expr& axis) { return axis.same(guard.tap); }, live);
    return te::sum(axes, te::substitute(guardless, {{guard.tap, live * taps->step + taps->first}}));
  }

  /// The stage for the phases from `first` up to `end`.
  Stage piece(int64_t first, int64_t end) const {
    te::ExprMap<Expr> dense;
    for (const auto& [sum, guard] : guards_) dense[sum] = liveTerms(sum, guard, first);
    Stage piece = stage_;
    piece.update([&](const Expr& root) { return te::substitute(root, dense); });
    const Expr cycle = te::axis(axis_.name() + "o", cyclesOf(first));
    const Expr phase = te::axis(axis_.name() + "i", end - first);
    replaceAxes(piece, {axis_}, {cycle, phase}, {cycle * period_ + phase + first});
    return piece;
  }

  const Graph& graph_;
  const Stage& stage_;
  Expr axis_;
  Exprs sums_;
  /// The divisions of the axis alone, which say where a phase reads its data.
  Exprs quotients_;
  /// 1 if no sum divides the axis.
  int64_t period_ = 1;
  /// By their sums.
  te::ExprMap<Guard> guards_;
};

}  // namespace

bool skipsTermsByPhase(const Graph& graph, const Stage& stage) {
  return std::ranges::any_of(stage.axes, [&](const Expr& axis) { return Phases(graph, stage, axis).skipTerms(); });
}

void splitPhases(Graph& graph) {
  graph.forEachStage([&](Stage& stage, std::vector<Stage>& before) {
    if (stage.isRigid() || !stage.stores[0].value.hasReduce()) return;
    std::vector<Stage> pieces{stage};
    for (const Expr& axis : stage.axes) {
      std::vector<Stage> finer;
      for (const Stage& piece : pieces) {
        std::vector<Stage> parts = Phases(graph, piece, axis).pieces();
        if (parts.empty()) parts = {piece};
        finer.insert(finer.end(), parts.begin(), parts.end());
      }
      if (finer.size() <= kMostPieces) pieces = std::move(finer);
    }
    before.insert(before.end(), pieces.begin(), pieces.end() - 1);
    stage = std::move(pieces.back());
  });
}

}  // namespace irc::plan
