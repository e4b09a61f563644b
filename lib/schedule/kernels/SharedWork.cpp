#include "SharedWork.h"

#include <algorithm>
#include <optional>
#include <span>

#include "stage/Work.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::schedule {
namespace {

using plan::cost;
using plan::Stage;
using te::Expr;
using te::Exprs;
using te::Op;

/// Past this cost per point, a loop would only spill registers and lengthen the compile.
constexpr double kMostCost = 400;
/// Of a store into scratch memory, which may well miss L1, in simple operations.
constexpr double kStoreCost = 3;

bool isElementwise(const Stage& stage) {
  return std::ranges::none_of(stage.stores,
                              [](const plan::Store& each) { return each.value.hasReduce() || each.guard.defined(); });
}

bool readsAny(const Expr& e, const std::vector<te::Tensor>& tensors) {
  const Exprs loads = te::collect(e, Op::Load);
  return std::ranges::find_first_of(loads, tensors, {}, &Expr::tensor) != loads.end();
}

bool feeds(const Stage& writer, const Stage& reader) {
  return std::ranges::any_of(reader.expressions(), [&](const Expr& e) { return readsAny(e, writer.writes()); });
}

/// The axis of `guest` for each of `host`, by a tensor that both go through.
std::optional<Exprs> alignedAxes(const SweptStage& guest, const SweptStage& host) {
  const Exprs accesses = te::collect(guest.stage.expressions(), Op::Load);
  for (const Expr& theirs : te::collect(host.stage.expressions(), Op::Load)) {
    for (const Expr& ours : accesses) {
      if (ours.tensor() != theirs.tensor()) continue;
      Exprs aligned;
      for (const Expr& axis : host.stage.axes) {
        for (size_t d = 0; d < theirs.args().size(); ++d) {
          const Expr& own = ours.arg(d);
          if (!theirs.arg(d).same(axis) || own.op() != Op::Axis || own.size() != axis.size()) continue;
          if (!te::contains(aligned, own)) aligned.push_back(own);
          break;
        }
      }
      const auto renamed = [&](const Expr& axis) { return te::substitute(axis, aligned, host.stage.axes); };
      if (aligned.size() == host.stage.axes.size() &&
          std::ranges::equal(guest.shared, host.shared, te::ExprSame(), renamed))
        return aligned;
    }
  }
  return std::nullopt;
}

/// `e` as `host` would compute it; undefined if it reads a result of another point.
Expr within(const Stage& host, const Exprs& aligned, const Expr& e) {
  te::ExprMap<Expr> stored;
  for (const plan::Store& store : host.stores) stored.emplace(store.target, store.value);
  Expr moved = te::simplify(te::substitute(te::substitute(e, aligned, host.axes), stored));
  return readsAny(moved, host.writes()) ? Expr() : moved;
}

/// How often `reader` evaluates a value of the `aligned` axes for each of their points.
double repeatsIn(const Stage& reader, const Exprs& aligned) {
  // The results of one tile compute what they have in common once.
  constexpr double kResultsInATile = 3;
  Exprs others = reader.axes;
  std::erase_if(others, [&](const Expr& axis) { return te::contains(aligned, axis); });
  return std::max(te::points(others) / kResultsInATile, 1.0);
}

/// The stores of both, in the axes of `first`.
std::optional<SweptStage> merged(const SweptStage& first, const SweptStage& second) {
  if (!isElementwise(first.stage) || !isElementwise(second.stage)) return std::nullopt;
  const std::optional<Exprs> aligned = alignedAxes(second, first);
  if (!aligned || aligned->size() != second.stage.axes.size()) return std::nullopt;
  SweptStage both = first;
  for (const plan::Store& store : second.stage.stores) {
    const Expr value = within(first.stage, *aligned, store.value);
    if (!value.defined()) return std::nullopt;
    both.stage.stores.push_back({te::substitute(store.target, *aligned, first.stage.axes), value});
  }
  both.stage.addOrigins(second.stage.origins);
  return cost(both.stage.values()) <= kMostCost ? std::optional(both) : std::nullopt;
}

class TermSharer {
 public:
  /// `later` are the results of the stages after the host.
  TermSharer(plan::Graph& graph, Stage& host, Exprs aligned, std::vector<te::Tensor> later, double repeats)
      : graph_(graph), host_(host), aligned_(std::move(aligned)), later_(std::move(later)), repeats_(repeats) {}

  /// The largest parts first.
  Expr share(const Expr& e) {
    if (!e.hasReduce() && (!e.hasLoad() || te::axesUsed(e, aligned_).size() < aligned_.size())) return e;
    if (const auto found = done_.find(e); found != done_.end()) return found->second;
    if (const Expr load = stored(e); load.defined()) return done_[e] = load;
    Exprs args;
    for (const Expr& arg : e.args()) args.push_back(share(arg));
    return done_[e] = e.with(std::move(args));
  }

 private:
  Expr stored(const Expr& e) {
    const bool fillsLanes = isFloat(e.dtype()) || e.dtype() == DType::I32;
    if (!fillsLanes || e.hasReduce() || e.freeAxes().size() > aligned_.size() || readsAny(e, later_)) return {};
    const Expr value = within(host_, aligned_, e);
    if (!value.defined()) return {};
    auto store = std::ranges::find_if(host_.stores, [&](const plan::Store& each) { return each.value.same(value); });
    if (store == host_.stores.end()) {
      const Exprs values = host_.values();
      const double total = cost(te::joined(values, {value}));
      if (total > kMostCost || repeats_ * (cost(e) - 1) <= total - cost(values) + kStoreCost) return {};
      store = host_.stores.insert(store, {graph_.add("terms", e.dtype(), te::sizes(host_.axes))(host_.axes), value});
    }
    return te::substitute(store->target, host_.axes, aligned_);
  }

  plan::Graph& graph_;
  Stage& host_;
  const Exprs aligned_;
  const std::vector<te::Tensor> later_;
  const double repeats_;
  te::ExprMap<Expr> done_;
};

}  // namespace

void mergeElementwise(std::vector<SweptStage>& stages) {
  for (auto second = stages.begin(); second != stages.end(); ++second) {
    for (auto first = second; first != stages.begin();) {
      const std::span between(first--, second);
      const bool mayRise =
          std::ranges::none_of(between, [&](const SweptStage& each) { return feeds(each.stage, second->stage); });
      const bool maySink =
          std::ranges::none_of(between, [&](const SweptStage& each) { return feeds(first->stage, each.stage); });
      std::optional<SweptStage> both = mayRise || maySink ? merged(*first, *second) : std::nullopt;
      if (!both) continue;
      *(mayRise ? first : second) = std::move(*both);
      stages.erase(mayRise ? second : first);
      return mergeElementwise(stages);
    }
  }
}

void recomputeCheapValues(const std::vector<SweptStage>& stages, SweptStage& reader,
                          const std::function<bool(const te::Tensor&)>& isPrivate) {
  for (const SweptStage& host : stages) {
    const std::optional<Exprs> aligned = isElementwise(host.stage) ? alignedAxes(reader, host) : std::nullopt;
    if (!aligned) continue;
    const auto moved = [&](const Expr& e) { return te::substitute(e, host.stage.axes, *aligned); };
    for (const plan::Store& store : host.stage.stores) {
      const auto reads = [&](const SweptStage& each) { return std::ranges::count(each.stage.reads(), store.tensor()); };
      if (isPrivate(store.tensor()) && std::ranges::none_of(stages, reads) &&
          repeatsIn(reader.stage, *aligned) * (cost(store.value) - 1) <= kStoreCost)
        reader.stage.substitute({moved(store.target)}, {moved(store.value)});
    }
  }
}

void storeSharedTerms(plan::Graph& graph, std::vector<SweptStage>& stages, SweptStage& reader) {
  std::vector<te::Tensor> later;
  for (auto host = stages.rbegin(); host != stages.rend(); ++host) {
    if (const auto aligned = isElementwise(host->stage) ? alignedAxes(reader, *host) : std::nullopt) {
      TermSharer sharer(graph, host->stage, *aligned, later, repeatsIn(reader.stage, *aligned));
      for (plan::Store& store : reader.stage.stores) store.value = sharer.share(store.value);
    }
    std::ranges::copy(host->stage.writes(), std::back_inserter(later));
  }
}

}  // namespace irc::schedule
