#include <algorithm>
#include <iterator>
#include <optional>

#include "Structure.h"
#include "te/AxisLists.h"
#include "te/OperationCost.h"
#include "te/Recurrence.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::passes {
namespace {

using te::Expr;
using te::Exprs;
using te::Op;

bool usesAny(const Expr& e, std::span<const Expr> axes) { return !axesUsed(e, axes).empty(); }

double sizeOf(const te::Tensor& tensor) { return static_cast<double>(elementCount(tensor.shape())); }
bool isTable(const Expr& load) { return sizeOf(load.tensor()) <= kMaxTableSize; }

bool dependsOnData(const Expr& load) {
  return std::any_of(load.args().begin(), load.args().end(), [](const Expr& index) { return index.hasLoad(); });
}

/// The axes that walk through the whole of `load`'s tensor, each element once, slowest first; nothing if none do.
std::optional<Exprs> walkOf(const Expr& load) {
  const Shape& shape = load.tensor().shape();
  if (elementCount(shape) == 0) return std::nullopt;
  te::Linear position = te::Linear::of(te::simplify(te::flatten(load.args(), shape)));
  std::sort(position.terms.begin(), position.terms.end(),
            [](const auto& a, const auto& b) { return a.coefficient < b.coefficient; });
  Exprs walk;
  int64_t stride = 1;
  for (const auto& term : position.terms) {
    if (term.atom.op() != Op::Axis || term.coefficient != stride) return std::nullopt;
    if (__builtin_mul_overflow(stride, term.atom.extent(), &stride)) return std::nullopt;
    walk.insert(walk.begin(), term.atom);
  }
  if (position.constant != 0 || stride != elementCount(shape)) return std::nullopt;
  return walk;
}

template <typename Predicate>
Rows rowsOf(const Exprs& axes, Predicate isRepeated) {
  Rows rows;
  for (const Expr& axis : axes) {
    const bool repeated = isRepeated(axis);
    if (rows.empty() || (rows.back() < 0) != repeated) rows.push_back(repeated ? -1 : 1);
    rows.back() *= axis.extent();
  }
  return rows;
}

class ComputeReader {
 public:
  explicit ComputeReader(const te::Compute& compute) : body_(te::simplify(compute.body)) {
    std::copy_if(compute.axes.begin(), compute.axes.end(), std::back_inserter(axes_),
                 [](const Expr& axis) { return axis.extent() != 1; });
  }

  Structure read() {
    for (const Expr& reduce : te::collect(body_, Op::Reduce)) readReduce(reduce);
    const Exprs loads = te::collect(body_, Op::Load);
    const std::optional<Exprs> moved = movedLoads();
    if (moved) readMoves(*moved);
    for (const Expr& load : loads) {
      if (!accesses_.contains(load)) accesses_[load] = accessAtResult(load);
      byTensor_[load.tensor().id()].join(accesses_[load]);
    }
    if (moved) {
      structure_.kind = moved->size() <= 1 ? OpClass::View : OpClass::Injective;
      structure_.isReshape = body_.op() == Op::Load && accesses_[body_].kind == Access::InOrder;
      return structure_;
    }
    if (structure_.kind == OpClass::Elementwise && !std::all_of(loads.begin(), loads.end(), [&](const Expr& load) {
          const Access::Kind kind = accesses_[load].kind;
          return kind != Access::Permuted && kind != Access::Other;
        })) {
      structure_.kind = OpClass::Injective;
    }
    addCost();
    return structure_;
  }

  Access accessTo(const te::Tensor& tensor) { return byTensor_[tensor.id()]; }

 private:
  /// The loads that the body picks from by position, if it does nothing else. One value for all, such as the border of
  /// a pad, does not count.
  std::optional<Exprs> movedLoads() const {
    Exprs moved;
    te::ExprSet seen;
    for (Exprs pending = {body_}; !pending.empty();) {
      const Expr e = std::move(pending.back());
      pending.pop_back();
      if (!seen.insert(e).second) continue;
      const bool isFill = e.op() == Op::Const || (e.freeAxes().empty() && !axes_.empty() && e.depth() <= 3);
      if (isFill && !e.hasReduce()) continue;
      if (e.op() == Op::Select && !e.arg(0).hasLoad()) {
        pending.insert(pending.end(), {e.arg(1), e.arg(2)});
      } else if (e.op() == Op::Load && !dependsOnData(e)) {
        moved.push_back(e);
      } else {
        return std::nullopt;
      }
    }
    return moved;
  }

  /// Each element of the result comes from one of `loads`, so they share the reads.
  void readMoves(const Exprs& loads) {
    double elements = 0;
    for (const Expr& load : loads) elements += sizeOf(load.tensor());
    for (const Expr& load : loads) {
      Access access = accessAtResult(load);
      if (access.kind == Access::Other || loads.size() > 1) {
        const bool isShuffle = body_.op() == Op::Load && elements == points(axes_);
        access = {isShuffle ? Access::Permuted : Access::Other, points(axes_) / std::max(1.0, elements), {}};
      }
      accesses_[load] = access;
    }
  }

  Access accessAtResult(const Expr& load) const {
    const double reads = points(axes_) / std::max(1.0, sizeOf(load.tensor()));
    if (dependsOnData(load)) return {isTable(load) ? Access::Table : Access::Other, reads, {}};
    const std::optional<Exprs> walk = walkOf(load);
    if (!walk || reads == 0) return {Access::Other, reads, {}};
    // The result's axes were made in order, so their ids rise.
    const bool inOrder = std::is_sorted(walk->begin(), walk->end(), [](auto& a, auto& b) { return a.id() < b.id(); });
    if (walk->size() == axes_.size()) return {inOrder ? Access::InOrder : Access::Permuted, 1, {}};
    if (!inOrder) return {Access::Other, reads, {}};
    return {Access::Broadcast, reads, rowsOf(axes_, [&](const Expr& axis) { return !contains(*walk, axis); })};
  }

  void readReduce(const Expr& reduce) {
    const std::span<const Expr> reduced = reduce.reducedAxes();
    const double terms = points(reduce.freeAxes()) * points(reduced);
    Exprs swept;
    bool readsOwnElement = false;
    for (const Expr& load : te::collect(reduce.arg(0), Op::Load)) {
      if (usesAny(load, reduced)) {
        swept.push_back(load);
      } else if (!axes_.empty() && load.freeAxes().size() == axes_.size()) {
        readsOwnElement = true;
      }
    }
    // A count of thresholds may have a table for each channel.
    const bool counts = !te::collect(reduce.arg(0), Op::Lt).empty() || !te::collect(reduce.arg(0), Op::Le).empty();
    const auto isSearched = [&](const Expr& load) {
      const Exprs channels = axesUsed(load, axes_);
      return channels.size() <= (counts ? 1U : 0U) && sizeOf(load.tensor()) <= kMaxTableSize * points(channels);
    };
    const bool searchesTables = readsOwnElement && std::ranges::all_of(swept, isSearched);
    for (const Expr& load : swept) {
      const double reads = terms / std::max(1.0, sizeOf(load.tensor()));
      if (searchesTables) {
        accesses_[load] = {Access::Table, reads, {}};
        continue;
      }
      const std::optional<Exprs> walk = walkOf(load);
      // An index that mixes both kinds of axis is a window, even where no two windows overlap.
      const bool isWindow = std::any_of(load.args().begin(), load.args().end(), [&](const Expr& index) {
        return usesAny(index, reduced) && usesAny(index, reduce.freeAxes());
      });
      if (walk && reads == 1 && !isWindow) {
        accesses_[load] = Access::inOrder();
        structure_.kind = std::max(structure_.kind, OpClass::Reduction);
        structure_.rows = rowsOf(*walk, [&](const Expr& axis) { return contains(reduced, axis); });
      } else {
        accesses_[load] = {Access::Other, reads, {}};
        structure_.kind = OpClass::Anchor;
      }
    }
  }

  /// Arithmetic on indices alone is left out: loops take most of it away.
  void addCost() {
    const double results = std::max(1.0, points(axes_));
    te::visit(body_, [&](const Expr& e) {
      if (!e.hasLoad() && !isFloat(e.dtype())) return;
      const double steps = e.op() == Op::Reduce ? points(e.reducedAxes()) : 1;
      structure_.cost += te::operationCost(e.op()) * steps * points(e.freeAxes()) / results;
    });
  }

  Expr body_;
  /// The result's, without those of one step, which the simplifier has taken out of `body_`.
  Exprs axes_;
  te::ExprMap<Access> accesses_;
  std::unordered_map<uint64_t, Access> byTensor_;
  Structure structure_{.kind = OpClass::Elementwise};
};

}  // namespace

Structure structureOfCompute(const Node& node, const std::vector<Node>& graph) {
  const te::Compute compute = computeOf(node, graph);
  ComputeReader reader(compute);
  Structure structure = reader.read();
  if (te::ownResult(compute)) {
    // No reader can compute just the elements that it needs, so none may take a copy of it.
    constexpr double kNeverRepeated = 1000;
    structure.kind = structure.kind < OpClass::Reduction ? OpClass::Injective : OpClass::Anchor;
    structure.cost += kNeverRepeated;
  }
  auto input = compute.inputs.begin();
  for (const Value operand : node.operands) {
    Access access;
    for (size_t leaves = graph[operand.id].type.leaves().size(); leaves > 0; --leaves) {
      // The tensors of a tuple are each read on their own, so their reads do not add up.
      const Access leaf = reader.accessTo(*input++);
      const double reads = std::max(access.reads, leaf.reads);
      access.join(leaf);
      access.reads = reads;
    }
    structure.operands.push_back(std::move(access));
  }
  structure.isReshape = structure.isReshape && structure.operands[0].kind == Access::InOrder &&
                        graph[node.operands[0].id].type.isTensor();
  return structure;
}

}  // namespace irc::passes
