#include "Sweeps.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>
#include <utility>

#include "Grouping.h"
#include "SharedWork.h"
#include "SweepSearch.h"
#include "stage/Accesses.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using plan::Reduction;
using te::Expr;
using te::Exprs;
using te::Op;

/// The accumulators of more reductions would leave one loop no registers for a tile.
constexpr size_t kMostReductionsInALoop = 4;

bool isLarge(const Graph& graph, const te::Tensor& tensor) { return byteCount(tensor) > graph.target.l1Bytes; }

bool writesOutput(const Graph& graph, const Stage& stage) {
  return std::ranges::any_of(stage.writes(), [&](const te::Tensor& each) { return graph[each].role == Role::Output; });
}

/// Whether a reduction takes terms from rows that lie further apart than a block could hold.
bool reducesAcrossRows(const Graph& graph, const Reduction& reduction) {
  return std::ranges::any_of(te::collect(reduction.body, Op::Load), [&](const Expr& load) {
    const te::Linear offset = offsetOf(load);
    return std::ranges::any_of(reduction.axes, [&](const Expr& axis) {
      const double reach = static_cast<double>(offset.stride(axis).value_or(0)) * points(axis);
      return reach * byteSize(load.dtype()) > static_cast<double>(graph.target.l1Bytes);
    });
  });
}

/// A batch counts as one sample in all sizes, but one that is reduced, as in training, has many.
bool reducesBatch(const Reduction& reduction) {
  constexpr double kLeastTerms = 64;
  return std::ranges::any_of(reduction.axes, plan::isBatch) && points(reduction.axes) >= kLeastTerms;
}

bool isSeed(const Graph& graph, const Stage& stage) {
  if (std::ranges::any_of(reductionsOf(graph, stage), reducesBatch)) return true;
  const auto isLargeHere = [&](const te::Tensor& tensor) { return isLarge(graph, tensor); };
  const auto isAcross = [&](const Reduction& each) { return reducesAcrossRows(graph, each); };
  return std::ranges::any_of(stage.reads(), isLargeHere) &&
         (writesOutput(graph, stage) || std::ranges::any_of(reductionsOf(graph, stage), isAcross));
}

/// The `kernels` step does better with stages that all lead to the last, since it also takes contractions. And
/// temporaries that are written side by side, long before they are read, would only take more memory.
bool isNeeded(const Graph& graph, const Sweep& sweep) {
  const auto endsInOutput = [&](const SweepMember& member) {
    const auto reads = [&](const SweepMember& other) {
      return std::ranges::find_first_of(other.loads, member.targets, {}, &Expr::tensor, &Expr::tensor) !=
             other.loads.end();
    };
    return writesOutput(graph, graph.stages[member.position]) && std::ranges::none_of(sweep.members, reads);
  };
  return std::ranges::any_of(sweep.members, [](const SweepMember& each) { return each.reduction.has_value(); }) ||
         std::ranges::count_if(sweep.members, endsInOutput) > 1;
}

class SweepBuilder {
 public:
  SweepBuilder(Graph& graph, const Sweep& sweep)
      : graph_(graph), sweep_(sweep), cuts_(cutsOf(sweep.members[0].shared, sweep.blocking)) {}

  /// Leaves the stages of the members that reduce with the sums of their blocks' results.
  Kernel build() {
    for (const SweepMember& member : sweep_.members) {
      if (!member.reduction) stages_.push_back({graph_.stages[member.position], member.shared});
    }
    mergeElementwise(stages_);
    for (const SweepMember& member : sweep_.members) {
      if (member.reduction) addPartial(graph_.stages[member.position], *member.reduction, member.shared);
    }
    for (size_t position = 0; position < graph_.stages.size(); ++position) {
      if (sweep_.holds(position)) continue;
      for (const te::Tensor& tensor : graph_.stages[position].reads()) usedOutside_.insert(tensor.id());
      for (const te::Tensor& tensor : graph_.stages[position].writes()) usedOutside_.insert(tensor.id());
    }
    for (Loop& loop : loops_) {
      recomputeCheapValues(stages_, loop.swept, [&](const te::Tensor& tensor) { return isPrivate(tensor); });
      storeSharedTerms(graph_, stages_, loop.swept);
    }
    for (Loop& loop : loops_) stages_.push_back(std::move(loop.swept));
    removeDeadStores();

    Grouping grouping;
    std::vector<Stage> stages;
    for (const auto& [stage, shared] : stages_) {
      grouping.members.insert(grouping.members.begin(), {stages.size(), shared});
      stages.push_back(stage);
      for (const plan::Store& store : stage.stores) {
        if (isPrivate(store.tensor()) && std::ranges::count(grouping.links, store.tensor(), &Link::tensor) == 0)
          grouping.links.push_back(
              {store.tensor(), dimensionsOf(store.target, shared).value_or(std::vector<int>()), true, 0});
      }
    }
    return buildKernel(graph_, grouping, stages, cuts_);
  }

 private:
  /// A stage of partial results. `axes` are its own, and then those of its reductions.
  struct Loop {
    SweptStage swept;
    Exprs axes;
  };

  bool isPrivate(const te::Tensor& tensor) const {
    return graph_[tensor].role == Role::Temporary && !usedOutside_.contains(tensor.id());
  }

  void removeDeadStores() {
    std::unordered_set<uint64_t> read;
    for (Stage& stage : std::views::reverse(stages_) | std::views::transform(&SweptStage::stage)) {
      std::erase_if(stage.stores, [&](const plan::Store& store) {
        return isPrivate(store.tensor()) && !read.contains(store.tensor().id());
      });
      for (const te::Tensor& tensor : stage.reads()) read.insert(tensor.id());
    }
    std::erase_if(stages_, [](const SweptStage& each) { return each.stage.stores.empty(); });
  }

  void addPartial(Stage& user, const Reduction& reduction, const Exprs& shared) {
    const Op combiner = reduction.whole.combiner();
    Expr term = reduction.body;
    Exprs numbers;
    Exprs parts;
    for (const auto& [slot, blocks, number] : cuts_) {
      if (reduction.whole.dependsOn(shared[slot])) continue;
      numbers.push_back(number);
      parts.push_back(te::axis("part", number.size()));
      // The last block moves back to fit, and its first terms are then those of the one before.
      if (blocks.count * blocks.size != blocks.steps)
        term = te::select(shared[slot] >= number * blocks.size, term, te::identity(combiner, term.dtype()));
    }
    const Exprs kept = axesUsed(reduction.whole, user.axes);
    const te::Tensor partial = graph_.add("partial", term.dtype(), sizes(joined(numbers, kept)));
    const plan::Store store{partial(joined(numbers, kept)), te::reduce(combiner, reduction.axes, term)};
    Loop loop{{{kept, {store}, user.origins, user.group}, shared}, joined(kept, reduction.axes)};
    if (std::ranges::none_of(loops_, [&](Loop& other) { return join(other, loop); })) loops_.push_back(std::move(loop));
    user.substitute({reduction.whole}, {te::reduce(combiner, parts, partial(joined(parts, kept)))});
  }

  /// Reductions of one shape share a loop, and so their loads.
  static bool join(Loop& host, const Loop& guest) {
    Stage& stage = host.swept.stage;
    const Stage& own = guest.swept.stage;
    if (stage.axes.size() != own.axes.size() || sizes(host.axes) != sizes(guest.axes)) return false;
    const auto renamed = [&](const Expr& e) { return te::substitute(e, guest.axes, host.axes); };
    if (stage.stores.size() == kMostReductionsInALoop ||
        !std::ranges::equal(guest.swept.shared, host.swept.shared, te::ExprSame(), renamed))
      return false;
    stage.stores.push_back({renamed(own.stores[0].target), renamed(own.stores[0].value)});
    stage.addOrigins(own.origins);
    return true;
  }

  Graph& graph_;
  const Sweep& sweep_;
  const std::vector<Cut> cuts_;
  std::vector<SweptStage> stages_;
  std::vector<Loop> loops_;
  std::unordered_set<uint64_t> usedOutside_;
};

/// Puts the kernel after the stages among its members that it may need, and before those that wait for it.
void replaceMembers(Graph& graph, FormedKernels& formed, const Sweep& sweep, const std::vector<bool>& waits,
                    std::vector<bool>& available) {
  Stage standIn = formed.setAside(graph, SweepBuilder(graph, sweep).build());
  standIn.algorithm = "sweep";
  graph.remark(standIn, "plan",
               fmt::format("{} stages share one pass over their tensors, block by block", sweep.members.size()));
  std::vector<Stage> stages;
  std::vector<bool> stillAvailable;
  const size_t first = sweep.members.front().position;
  for (const bool isAfter : {false, true}) {
    for (size_t position = 0; position < graph.stages.size(); ++position) {
      const bool follows = position >= first && (position - first >= waits.size() || waits[position - first]);
      if (follows != isAfter || sweep.holds(position)) continue;
      stages.push_back(std::move(graph.stages[position]));
      stillAvailable.push_back(available[position] &&
                               std::ranges::count(sweep.members, position, &SweepMember::position) == 0);
    }
    if (isAfter) break;
    stages.push_back(standIn);
    stillAvailable.push_back(false);
  }
  graph.stages = std::move(stages);
  available = std::move(stillAvailable);
}

}  // namespace

void formSweeps(Graph& graph, FormedKernels& formed) {
  std::vector<bool> available;
  for (const Stage& stage : graph.stages) available.push_back(maySweep(graph, stage));
  for (size_t seed = graph.stages.size(); seed-- > 0;) {
    if (!available[seed] || !isSeed(graph, graph.stages[seed])) continue;
    const std::optional<Sweep> sweep = findSweep(graph, available, seed);
    if (!sweep) continue;
    if (!isNeeded(graph, *sweep)) {
      for (const SweepMember& member : sweep->members) available[member.position] = false;
    } else if (const std::optional<std::vector<bool>> waits = findWaiting(graph, *sweep)) {
      replaceMembers(graph, formed, *sweep, *waits, available);
      seed = std::min(sweep->members.back().position + 2, graph.stages.size());
    }
  }
}

}  // namespace irc::schedule
