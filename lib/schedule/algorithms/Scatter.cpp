#include "Scatter.h"

#include <algorithm>
#include <utility>

#include "ConstantSlice.h"
#include "RaggedKernel.h"
#include "UpdateKernel.h"
#include "stage/Work.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using plan::Stage;
using te::Expr;
using te::Exprs;
using te::Op;
using te::Updates;

/// Up to so many steps, looking through all of them in vectors is as fast, and fuses with the stages around it.
constexpr int64_t kMostSearchedSteps = 8;
/// The same for the places that an update can have, if it is one element and if it is a row of vectors.
constexpr int64_t kMostSearchedPlaces = 32;
constexpr int64_t kMostSearchedRows = 3;
constexpr double kShortestRow = 8;
/// The same for a reduction of a length that data gives.
constexpr int64_t kMostMaskedSteps = 32;

int64_t mostPoints(const Exprs& axes) { return te::sizes(axes).product().max(); }
bool usesAny(const Expr& e, const Exprs& axes) { return !te::axesUsed(e, axes).empty(); }

Exprs without(Exprs axes, const Exprs& others) {
  std::erase_if(axes, [&](const Expr& axis) { return te::contains(others, axis); });
  return axes;
}

/// How many of `axes` come before the first target.
size_t countOuter(const Exprs& axes, const Updates& updates) {
  return std::ranges::find_first_of(axes, updates.targets, te::ExprSame()) - axes.begin();
}

/// Where the places are costly, as an interpolation's are, the leading axes that share them become the row.
Exprs inOrderOfTotals(Exprs axes, const Updates& updates) {
  constexpr double kCostlyPlaces = 16;
  const Exprs aim = te::joined(updates.places, {updates.guard});
  const auto first = axes.begin() + static_cast<ptrdiff_t>(countOuter(axes, updates));
  Exprs sharing(axes.begin(), first);
  std::erase_if(sharing, [&](const Expr& axis) {
    return std::ranges::any_of(aim, [&](const Expr& e) { return e.dependsOn(axis); });
  });
  const bool hasRows = te::points(without({first, axes.end()}, updates.targets)) >= kShortestRow;
  if (hasRows || te::points(sharing) < kShortestRow || plan::cost(aim) < kCostlyPlaces) return axes;
  return te::joined(without(std::move(axes), sharing), sharing);
}

bool scatterPays(const Updates& updates, const Exprs& axes) {
  const bool hasRows =
      te::points(without(axes, te::axesUsed(updates.guard, axes))) >= kShortestRow * te::points(updates.targets);
  return mostPoints(updates.steps) > kMostSearchedSteps &&
         mostPoints(updates.targets) > (hasRows ? kMostSearchedRows : kMostSearchedPlaces);
}

/// It does not for a mask over operands that are padded to the full length, nor for one within a matrix product. Those
/// run in register tiles, and in a time that their sizes bound.
bool raggedPays(const Updates& updates, const Exprs& rows, const Exprs& columns) {
  Exprs loads = te::collect(updates.term, Op::Load);
  std::erase_if(loads, [&](const Expr& load) { return !usesAny(load, updates.steps); });
  const auto isPadded = [&](const Expr& load) {
    return usesAny(load, rows) && std::ranges::none_of(load.args(), &Expr::hasLoad);
  };
  const auto spansRow = [&](const Expr& e) {
    const bool isMovedByData = e.op() == Op::Load && std::ranges::any_of(e.args(), &Expr::hasLoad);
    return usesAny(e, updates.steps) && (isMovedByData || te::axesUsed(e, columns).size() == columns.size());
  };
  return mostPoints(updates.steps) > kMostMaskedSteps && std::ranges::none_of(loads, isPadded) &&
         (loads.empty() || std::ranges::any_of(te::joined(loads, te::collect(updates.term, Op::Reduce)), spansRow));
}

class ScatterPlanner {
 public:
  ScatterPlanner(plan::Graph& graph, FormedKernels& formed, Stage& stage, std::vector<Stage>& before)
      : graph_(graph), formed_(formed), stage_(stage), before_(before) {}

  void run() {
    if (stage_.isRigid() || stage_.stores.size() != 1) return;
    while (!stage_.external && stage_.stores[0].value.hasReduce() &&
           (replaceOne(Op::Select) || replaceOne(Op::Reduce))) {
    }
  }

 private:
  /// The outermost first, so that nested sums are one.
  bool replaceOne(Op op) {
    const Exprs candidates = te::collect(stage_.stores[0].value, op);
    return std::any_of(candidates.rbegin(), candidates.rend(),
                       [&](const Expr& e) { return e.hasReduce() && (replaceScatter(e) || replaceRagged(e)); });
  }

  bool replaceScatter(const Expr& whole) {
    const bool assigns = whole.op() == Op::Select;
    const Exprs axes = te::axesUsed(whole, stage_.axes);
    const std::optional<Updates> updates = assigns ? te::asAssignment(whole, axes) : te::asScatter(whole, axes);
    if (!updates) return false;
    if (const Expr slice = asSlice(graph_, *updates, axes, before_); slice.defined()) {
      graph_.remark(stage_, "plan", "its constant indices form a slice");
      return replace(whole, *updates, slice);
    }
    // Rows are better fetched by the position of their last update, since each is then written once.
    if (assigns && te::axesUsed(whole.arg(0), axes).size() < axes.size()) return false;
    return scatterPays(*updates, axes) && runScatter(whole, *updates, inOrderOfTotals(axes, *updates));
  }

  bool replaceRagged(const Expr& whole) {
    const Exprs axes = te::axesUsed(whole, stage_.axes);
    std::optional<Updates> updates = te::asRagged(whole, axes);
    if (!updates) return false;
    const te::StepRange range = te::rangeOf(updates->guard, updates->steps[0]);
    const Exprs rows = te::axesUsed(range.begin < range.end, axes);
    const Exprs columns = without(axes, rows);
    if (graph_.isKnown(whole) || !raggedPays(*updates, rows, columns)) return false;
    prepare(*updates, axes, "ragged loop", rows);
    const Expr neutral = te::identity(*updates->combiner, whole.dtype());
    Expr total = te::reduce(*updates->combiner, updates->steps, te::select(updates->guard, updates->term, neutral));
    if (!updates->initial.same(neutral)) total = updates->combine(updates->initial, total);
    const auto standIn = [&](const Expr& target, const Expr& value) {
      return setAside(raggedKernel(stage_, {target, value}, rows, columns, updates->steps[0]), "ragged loop");
    };
    if (!updates->rest.defined() && isEpilogueOf(whole, axes)) {
      stage_ = standIn(stage_.stores[0].target, te::substitute(stage_.stores[0].value, {{whole, total}}));
      return true;
    }
    const Expr result = graph_.add("combined", whole.dtype(), te::sizes(axes))(axes);
    before_.push_back(standIn(result, total));
    return replace(whole, *updates, result);
  }

  void prepare(Updates& updates, const Exprs& axes, const char* algorithm, const Exprs& raggedRows = {}) {
    // What follows both a ragged row and its step would be stored for all the steps that the row does not have.
    const auto staysInside = [&](const Expr& e) { return usesAny(e, raggedRows) && usesAny(e, updates.steps); };
    const auto store = [&](Expr& e) { e = withReductionsStored(e, te::joined(updates.steps, axes), staysInside); };
    for (Expr* e : {&updates.guard, &updates.term}) store(*e);
    std::ranges::for_each(updates.places, store);
    graph_.remark(stage_, "plan", fmt::format("it runs as a {}, in one pass over the terms that count", algorithm));
  }

  Stage setAside(plan::Kernel kernel, const char* algorithm) {
    Stage made = formed_.setAside(graph_, std::move(kernel));
    made.algorithm = algorithm;
    return made;
  }

  bool replace(const Expr& whole, const Updates& updates, const Expr& value) {
    stage_.substitute({whole}, {updates.rest.defined() ? updates.combine(value, updates.rest) : value});
    return true;
  }

  bool runScatter(const Expr& whole, Updates updates, const Exprs& axes) {
    if (graph_.isKnown(whole)) {
      const Tensor data = graph_.valueOf(axes, whole, before_);
      if (data.defined()) stage_.substitute({whole}, {graph_.addConstant("scattered", data)(axes)});
      return data.defined();
    }
    prepare(updates, axes, "scatter");
    UpdateKernel builder(graph_, stage_, updates, axes, countOuter(axes, updates));
    const auto standIn = [&](const plan::Store& store, const Expr& total) {
      return setAside(builder.build(store, total), "scatter");
    };
    const Expr& part = builder.part();
    if (part.extent() == 1 && !updates.rest.defined() && isEpilogueOf(whole, axes)) {
      stage_ = standIn(stage_.stores[0], whole);
      return true;
    }
    const bool hasParts = part.extent() > 1;
    const Exprs stored = hasParts ? te::joined({part}, axes) : axes;
    const DType dtype = hasParts ? builder.dtype() : whole.dtype();
    const Expr result = graph_.add(hasParts ? "parts" : "combined", dtype, te::sizes(stored))(stored);
    before_.push_back(standIn({result, result}, result));
    if (!hasParts) return replace(whole, updates, result);
    const Expr each = te::axis("part", part.extent());
    const Expr all = te::reduce(*updates.combiner, {each}, te::substitute(result, {{part, each}}));
    return replace(whole, updates, te::cast(whole.dtype(), all));
  }

  /// Whether the stage does no more than elementwise work on each result.
  bool isEpilogueOf(const Expr& whole, const Exprs& axes) const {
    const plan::Store& store = stage_.stores[0];
    return !store.guard.defined() && te::sizes(without(stage_.axes, axes)).product() == 1 &&
           !te::substitute(store.value, {{whole, te::integer(whole.dtype(), 0)}}).hasReduce();
  }

  /// A reduction within a step is faster as a stage of its own, over all steps.
  Expr withReductionsStored(Expr e, const Exprs& axes, const std::function<bool(const Expr&)>& staysInside) {
    const Exprs reductions = te::collect(e, Op::Reduce);
    for (auto inner = reductions.rbegin(); inner != reductions.rend(); ++inner) {
      const Exprs used = te::axesUsed(*inner, axes);
      if (used.size() < inner->freeAxes().size() || staysInside(*inner)) continue;
      if (!te::contains(te::collect(e, Op::Reduce), *inner)) continue;
      const auto [entry, isNew] = stored_.try_emplace(*inner);
      if (isNew) {
        std::vector<Stage> made;
        entry->second = graph_.materialise("terms", used, *inner, stage_, made);
        for (Stage& stage : made) {
          ScatterPlanner(graph_, formed_, stage, before_).run();
          before_.push_back(std::move(stage));
        }
      }
      e = te::substitute(e, {{*inner, entry->second}});
    }
    return e;
  }

  plan::Graph& graph_;
  FormedKernels& formed_;
  Stage& stage_;
  std::vector<Stage>& before_;
  te::ExprMap<Expr> stored_;
};

}  // namespace

void planScatters(plan::Graph& graph, FormedKernels& formed) {
  graph.forEachStage(
      [&](Stage& stage, std::vector<Stage>& before) { ScatterPlanner(graph, formed, stage, before).run(); });
}

}  // namespace irc::schedule
