// Where several heads share their keys, the product's head axis is two axes, but the softmax after it has one:
//
//   for (g, h, i, j) s[g * 3 + h, i, j] = sum(d) q[g * 3 + h, i, d] * k[g, j, d]
//   for (head, i)    m[head, i] = max(j) s[head, i, j]
//
// One kernel could then take all of them through only by rows, of which a decoder's step has one. So this becomes
//
//   for (g, h, i, j) s[g, h, i, j] = ...
//   for (g, h, i)    m[g, h, i] = max(j) s[g, h, i, j]

#include <algorithm>
#include <unordered_map>

#include "plan/Steps.h"
#include "stage/Axes.h"
#include "stage/Contractions.h"
#include "te/Simplify.h"
#include "te/Walk.h"

namespace irc::plan {
namespace {

using te::Expr;
using te::Exprs;

/// A tensor with one dimension as two.
struct Split {
  te::Tensor tensor;
  int dimension;

  int64_t members() const { return tensor.extents()[dimension + 1].value(); }

  Expr at(Exprs indices) const {
    const Expr whole = indices[dimension];
    indices[dimension] = te::floorMod(whole, members());
    indices.insert(indices.begin() + dimension, te::floorDiv(whole, members()));
    return tensor(std::move(indices));
  }
};

/// The axis within a group, if `index` is `group * members + member`.
std::optional<Expr> memberAxis(const Stage& stage, const Expr& index) {
  const te::Linear sum = te::Linear::of(index);
  if (sum.terms.size() != 2 || sum.constant != 0 || index.isOpen()) return std::nullopt;
  const auto [member, group] = std::ranges::minmax(sum.terms, {}, &te::Linear::Term::coefficient);
  const bool counts = contains(stage.axes, member.atom) && contains(stage.axes, group.atom) &&
                      member.coefficient == 1 && member.atom.size() == group.coefficient;
  return counts ? std::optional(member.atom) : std::nullopt;
}

}  // namespace

void splitGroups(Graph& graph) {
  std::unordered_map<uint64_t, int> writers;
  for (const Stage& stage : graph.stages) {
    for (const te::Tensor& tensor : stage.writes()) ++writers[tensor.id()];
  }
  std::unordered_map<uint64_t, Split> splits;
  graph.forEachStage([&](Stage& stage, std::vector<Stage>&) {
    const auto isSplit = [&](const te::Tensor& tensor) { return splits.contains(tensor.id()); };
    const bool follows = !splits.empty() && std::ranges::any_of(stage.reads(), isSplit);
    if (follows) {
      stage.update([&](const Expr& root) {
        return te::transform(root, [&](const Expr& e) {
          return e.op() == te::Op::Load && isSplit(e.tensor()) ? splits.at(e.tensor().id()).at(e.args()) : e;
        });
      });
      splitAxes(graph, stage);
    }
    Expr& target = stage.stores[0].target;
    const te::Tensor tensor = target.tensor();
    if (graph[tensor].role != Role::Temporary || graph[tensor].pinned || writers[tensor.id()] > 1 || stage.isRigid())
      return;
    for (int d = 0; d < tensor.rank(); ++d) {
      const std::optional<Expr> member = memberAxis(stage, target.arg(d));
      if (!member || tensor.extents()[d] != target.arg(d).bounds().max + 1) continue;
      const std::vector<Reduction> sums = reductionsOf(graph, stage);
      const std::optional<Contraction> product = sums.empty() ? std::nullopt : asContraction(graph, stage, sums[0]);
      const auto isShared = [&](const Expr& operand) {
        return !graph.isKnown(operand) && axesUsed(operand, target.arg(d).freeAxes()).size() == 1 &&
               !operand.dependsOn(*member);
      };
      // The next product ends the chain.
      if (product ? follows || !isShared(product->weights) : !follows) continue;
      Extents extents = tensor.extents();
      extents[d] = floorDiv(extents[d], member->size());
      extents.insert(extents.begin() + d + 1, member->size());
      const Split split{graph.add(tensor.name(), tensor.dtype(), extents), d};
      target = te::simplify(split.at(target.args()));
      splits.emplace(tensor.id(), split);
      return;
    }
  });
}

}  // namespace irc::plan
