#include "SweepSearch.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>
#include <utility>

#include "schedule/cost/Core.h"
#include "schedule/cost/Memory.h"
#include "stage/Accesses.h"
#include "stage/Work.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using plan::Graph;
using plan::Reduction;
using plan::Stage;
using te::Expr;
using te::Exprs;
using te::Op;

/// How far a sweep looks to either side of its seed, in stages.
constexpr size_t kReach = 48;
/// More would mostly lengthen the compile.
constexpr size_t kMostMembers = 24;
/// The blocks decide how sums are rounded, so they are chosen for this many threads, whatever their number.
constexpr int kAssumedThreads = 8;

Exprs accessesOf(const SweepMember& member) { return te::joined(member.loads, member.targets); }

/// A way for a stage to take part, before its shared axes are known.
struct Candidate {
  SweepMember member;
  Exprs spatial;
};

std::vector<Candidate> candidatesOf(const Graph& graph, size_t position) {
  const Stage& stage = graph.stages[position];
  Exprs targets;
  for (const plan::Store& store : stage.stores) targets.push_back(store.target);
  std::vector<Candidate> found;
  // Only the `kernels` step fills borders.
  if (std::ranges::none_of(targets, [&](const Expr& each) { return graph[each.tensor()].border.has_value(); }))
    found.push_back({{position, {}, std::nullopt, stage.loads(), targets, work(stage)}, stage.axes});
  for (const Reduction& each : reductionsOf(graph, stage)) {
    const Exprs kept = te::axesUsed(each.whole, stage.axes);
    found.push_back(
        {{position, {}, each, te::collect(each.whole, Op::Load), {}, te::points(kept) * plan::cost(each.whole)}, kept});
  }
  return found;
}

/// Whether `shared` are axes of the candidate, and for a reduction not only those that it keeps.
bool mayShare(const Candidate& candidate, const Exprs& shared) {
  const std::optional<Reduction>& reduction = candidate.member.reduction;
  const Exprs reduced = reduction ? reduction->axes : Exprs();
  const auto isReduced = [&](const Expr& axis) { return te::contains(reduced, axis); };
  const auto isOwn = [&](const Expr& axis) { return isReduced(axis) || te::contains(candidate.spatial, axis); };
  return te::ExprSet(shared.begin(), shared.end()).size() == shared.size() && std::ranges::all_of(shared, isOwn) &&
         (!reduction || std::ranges::any_of(shared, isReduced));
}

/// Whether each block reads of the members' results only what it has written itself.
bool staysInBlocks(const Sweep& sweep) {
  std::unordered_set<uint64_t> written;
  for (const SweepMember& member : sweep.members) {
    for (const Expr& target : member.targets) written.insert(target.tensor().id());
  }
  return std::ranges::all_of(sweep.members, [&](const SweepMember& member) {
    return std::ranges::all_of(accessesOf(member), [&](const Expr& access) {
      const auto known = sweep.tensors.find(access.tensor().id());
      return !written.contains(access.tensor().id()) ||
             (known != sweep.tensors.end() && dimensionsOf(access, member.shared) == known->second.second);
    });
  });
}

class SweepFinder {
 public:
  SweepFinder(const Graph& graph, const std::vector<bool>& available, size_t seed) : graph_(graph), seed_(seed) {
    for (size_t position = std::min(seed + kReach + 1, available.size()); position-- > seed - std::min(seed, kReach);) {
      if (available[position]) std::ranges::move(candidatesOf(graph, position), std::back_inserter(candidates_));
    }
  }

  std::optional<Sweep> run() const {
    std::optional<Sweep> best;
    for (const Candidate& start : candidates_) {
      if (start.member.position != seed_) continue;
      for (const Exprs& shared : axesToShare(start)) {
        std::optional<Sweep> sweep = joined({}, start, shared);
        if (!sweep) continue;
        grow(*sweep);
        if (sweep->members.size() > 1) estimate(*sweep);
        if (sweep->gain > (best ? best->gain : 0)) best = std::move(sweep);
      }
    }
    return best;
  }

 private:
  /// The leading axes of the largest tensor, and those that the stage keeps, as a batch norm's channels.
  static std::vector<Exprs> axesToShare(const Candidate& start) {
    const Exprs accesses = accessesOf(start.member);
    if (accesses.empty()) return {};
    const Expr largest = std::ranges::max(accesses, {}, [](const Expr& e) { return plan::byteCount(e.tensor()); });
    std::vector<Exprs> options;
    Exprs leading;
    for (const Expr& index : largest.args()) {
      if (index.op() == Op::Const) continue;
      if (index.op() != Op::Axis) break;
      leading.push_back(index);
      options.push_back(leading);
      if (leading.size() > 1 && !start.member.reduction && !index.same(largest.args().back()))
        options.push_back({index});
    }
    return options;
  }

  std::optional<Sweep> joined(Sweep sweep, const Candidate& candidate, const Exprs& shared) const {
    if (!mayShare(candidate, shared)) return std::nullopt;
    SweepMember member = candidate.member;
    member.shared = shared;
    for (const Expr& access : accessesOf(member)) {
      if (const auto dimensions = dimensionsOf(access, shared))
        sweep.tensors.try_emplace(access.tensor().id(), access.tensor(), *dimensions);
    }
    const auto place = std::ranges::upper_bound(sweep.members, member.position, {}, &SweepMember::position);
    sweep.members.insert(place, std::move(member));
    return staysInBlocks(sweep) && findWaiting(graph_, sweep) ? std::optional(std::move(sweep)) : std::nullopt;
  }

  /// With a candidate that goes through one of the sweep's tensors, if it may join.
  std::optional<Sweep> extended(const Sweep& sweep, const Candidate& candidate) const {
    const SweepMember& own = candidate.member;
    const auto overlaps = [&](const SweepMember& other) {
      return other.position == own.position &&
             (!other.reduction || !own.reduction || other.reduction->whole.same(own.reduction->whole));
    };
    if (sweep.members.size() == kMostMembers || std::ranges::any_of(sweep.members, overlaps)) return std::nullopt;
    for (const Expr& access : accessesOf(own)) {
      const auto known = sweep.tensors.find(access.tensor().id());
      if (known == sweep.tensors.end()) continue;
      Exprs shared;
      for (const int d : known->second.second) shared.push_back(access.arg(d));
      if (mayShare(candidate, shared) && dimensionsOf(access, shared)) return joined(sweep, candidate, shared);
    }
    return std::nullopt;
  }

  void grow(Sweep& sweep) const {
    for (size_t before = 0; std::exchange(before, sweep.members.size()) < sweep.members.size();) {
      for (const Candidate& candidate : candidates_) {
        if (std::optional<Sweep> larger = extended(sweep, candidate)) sweep = std::move(*larger);
      }
    }
  }

  /// What a block takes beside its arithmetic and its first touch of each tensor.
  double overheadCycles(const Sweep& sweep, const Shape& block, double bytes, double rereads) const {
    constexpr double kStageCycles = 40;
    // To fold an accumulator, store it, and load it on another core.
    constexpr double kPartialCycles = 1;
    constexpr double kFoldCycles = 12;
    const Machine& machine = graph_.target;
    const double share = static_cast<double>(elementCount(block)) / te::points(sweep.members[0].shared);
    if (bytes * share > kMostScratchBytes) return INFINITY;
    const double touched = bytes * share;
    // The arithmetic hides most of what L1 and L2 take.
    const double bytesPerCycle = touched <= l1Room(machine)   ? 4 * machine.l2BytesPerCycle
                                 : touched <= l2Room(machine) ? 2 * machine.l2BytesPerCycle
                                                              : 2 * machine.l3BytesPerCycle;
    double cycles = rereads * touched / bytesPerCycle;
    for (const SweepMember& member : sweep.members) {
      cycles += kStageCycles;
      if (!member.reduction) continue;
      double results = te::points(member.reduction->whole.freeAxes());
      for (size_t slot = 0; slot < block.size(); ++slot) {
        if (member.reduction->whole.dependsOn(member.shared[slot]))
          results *= static_cast<double>(block[slot]) / te::points(member.shared[slot]);
      }
      cycles += kFoldCycles + results * kPartialCycles;
    }
    return cycles;
  }

  void estimate(Sweep& sweep) const {
    // A last block that moves back to fit must test which of its terms count.
    constexpr double kOverlapSlowdown = 1.1;
    constexpr int64_t kWholeVectors = 32;
    Machine machine = graph_.target;
    machine.threads = kAssumedThreads;
    double bytes = 0;
    double rereadBytes = 0;
    double arithmetic = 0;
    std::vector<bool> isContiguous(sweep.members[0].shared.size());
    for (const auto& [tensor, dimensions] : std::views::values(sweep.tensors)) {
      const auto users = std::ranges::count_if(sweep.members, [&](const SweepMember& member) {
        return std::ranges::count(accessesOf(member), tensor, &Expr::tensor) > 0;
      });
      bytes += static_cast<double>(plan::byteCount(tensor));
      rereadBytes += static_cast<double>((users - 1) * plan::byteCount(tensor));
      for (size_t slot = 0; slot < dimensions.size(); ++slot)
        isContiguous[slot] = isContiguous[slot] || (dimensions[slot] + 1 == tensor.rank() && isLarge(tensor));
    }
    for (const SweepMember& member : sweep.members) arithmetic += vectorCycles(machine, member.work);

    const Shape shape = plan::typicalShape(sweep.members[0].shared);
    const auto cycles = [&](const Shape& block, double) {
      double own = arithmetic;
      for (size_t slot = 0; slot < block.size(); ++slot) {
        const bool isCutUp = isContiguous[slot] && block[slot] < shape[slot];
        const int64_t steps = isCutUp ? te::roundUp(block[slot], kWholeVectors) : block[slot];
        own *= static_cast<double>(steps) / static_cast<double>(shape[slot]);
        own *= shape[slot] % block[slot] != 0 ? kOverlapSlowdown : 1;
      }
      return own + overheadCycles(sweep, block, bytes, rereadBytes / bytes);
    };
    const std::vector<Blocking> blockings = searchBlocks(machine, {shape, cycles});
    if (blockings.empty()) return;
    sweep.blocking = blockings[0];
    const double apart = (arithmetic + rereadBytes / farBytesPerCycle(machine, bytes)) / kAssumedThreads +
                         static_cast<double>(sweep.members.size()) * machine.forkJoinCycles;
    sweep.gain = apart - sweep.blocking.cycles;
  }

  bool isLarge(const te::Tensor& tensor) const { return plan::byteCount(tensor) > graph_.target.l1Bytes; }

  const Graph& graph_;
  size_t seed_;
  /// The last stage first.
  std::vector<Candidate> candidates_;
};

}  // namespace

std::optional<std::vector<int>> dimensionsOf(const Expr& access, const Exprs& axes) {
  std::vector<int> dimensions;
  for (const Expr& axis : axes) {
    const auto index = std::ranges::find_if(access.args(), [&](const Expr& each) { return each.same(axis); });
    const auto d = static_cast<int>(index - access.args().begin());
    if (index == access.args().end() || access.tensor().extents()[d] != axis.size()) return std::nullopt;
    dimensions.push_back(d);
  }
  return dimensions;
}

bool Sweep::holds(size_t position) const {
  return std::ranges::any_of(members,
                             [&](const SweepMember& each) { return each.position == position && !each.reduction; });
}

bool maySweep(const Graph& graph, const Stage& stage) {
  // A product that uses each element more often needs register tiles over many rows.
  constexpr double kMostReuse = 16;
  if (stage.external || stage.isRigid() || !stage.algorithm.empty() || graph.isKnown(stage)) return false;
  if (!te::collect(stage.values(), Op::Intrinsic).empty()) return false;
  return std::ranges::none_of(reductionsOf(graph, stage), [&](const Reduction& each) {
    const std::optional<plan::Contraction> product = asContraction(graph, stage, each);
    const double terms = te::points(stage.axes) * te::points(each.axes);
    return product && (graph.isKnown(product->weights) || terms > kMostReuse * plan::largestSource(each.whole));
  });
}

std::optional<Sweep> findSweep(const Graph& graph, const std::vector<bool>& available, size_t seed) {
  return SweepFinder(graph, available, seed).run();
}

std::optional<std::vector<bool>> findWaiting(const Graph& graph, const Sweep& sweep) {
  std::unordered_set<uint64_t> inside;
  std::unordered_set<uint64_t> late;
  const auto isLate = [&](const te::Tensor& tensor) { return late.contains(tensor.id()); };
  const auto follows = [&](const te::Tensor& tensor) { return isLate(tensor) || inside.contains(tensor.id()); };
  std::vector<bool> waits;
  auto member = sweep.members.begin();
  for (size_t position = member->position; member != sweep.members.end(); ++position) {
    const Stage& stage = graph.stages[position];
    const bool takesPart = member->position == position;
    for (; member != sweep.members.end() && member->position == position; ++member) {
      if (std::ranges::any_of(member->loads, isLate, &Expr::tensor)) return std::nullopt;
    }
    const bool isHeld = sweep.holds(position);
    waits.push_back(!isHeld && (takesPart || std::ranges::any_of(stage.reads(), follows)));
    // Other external code may set an extent, or test a requirement on one, for the stages after it.
    if (waits.back() && stage.external && stage.algorithm.empty()) return std::nullopt;
    if (!isHeld && !waits.back()) continue;
    for (const te::Tensor& tensor : stage.writes()) (isHeld ? inside : late).insert(tensor.id());
  }
  return waits;
}

}  // namespace irc::schedule
