#pragma once

#include <functional>
#include <optional>
#include <unordered_map>
#include <vector>

#include "schedule/KernelChoice.h"
#include "stage/Contractions.h"
#include "te/Walk.h"

namespace irc::schedule {

/// Decides which contractions keep their constant weights narrow in memory, and makes their kernels.
class NarrowWeights {
 public:
  /// Looks at each stage of the graph.
  NarrowWeights(Graph& graph, Decider& decider);

  /// Such a stage is a kernel of its own, whose tasks are panels of columns.
  bool keepsNarrow(const Stage& stage) const { return !stage.external && plans_.contains(stage.stores[0].target); }

  /// Gives a kernel of one such stage its algorithm, given the width of a panel.
  using ChooseAlgorithm = std::function<void(Kernel&, int64_t)>;
  /// One kernel, or where the number of rows is open one for few and one for many, of which each call runs one.
  std::vector<ChosenKernel> kernelsFor(const Kernel& kernel, const ChooseAlgorithm& chooseAlgorithm);

 private:
  struct Plan {
    Contraction product;
    /// The axes on which the weights do not depend.
    te::Exprs rows;
    int64_t panelWidth;
    /// Nothing if it depends on the call.
    std::optional<Widening> widening;
    /// Then the most rows for which it is in registers.
    int64_t fewRows;
  };

  std::optional<Plan> planFor(const Stage& stage, Decider& decider);
  /// An equal expression, whose structure shows how narrow the data of its constants is.
  te::Expr exposed(const te::Expr& operand);
  te::Expr exposedLoad(const te::Expr& load);
  ChosenKernel build(Kernel kernel, const Plan& plan, Widening widening, const ChooseAlgorithm& chooseAlgorithm);

  Graph& graph_;
  /// By the target of a stage's first store.
  te::ExprMap<Plan> plans_;
  /// By the id of a constant.
  std::unordered_map<uint64_t, std::optional<DType>> halfTypes_;
  std::unordered_map<uint64_t, te::Interval> ranges_;
};

}  // namespace irc::schedule
