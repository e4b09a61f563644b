#pragma once

#include <map>
#include <tuple>
#include <vector>

#include "Blocks.h"
#include "schedule/Decider.h"
#include "target/Intrinsics.h"

/// Costs an algorithm before its stages exist, with the searches and the costs that will later schedule them.
namespace irc::schedule {

/// What an algorithm does: for each row, some products of a line of terms with a matrix, and work around those.
struct Workload {
  /// Outermost first.
  Shape rows;
  /// Each has a matrix of its own.
  double products = 1;
  int64_t terms = 1;
  int64_t columns = 1;
  Intrinsic step = Intrinsic::MulAdd;
  /// Of all the matrices, if they are constant; 0 if they come with each call, and may have to be packed.
  double weightBytes = 0;

  /// For each row: the cycles of the other stages, and the bytes that pass between them and the products.
  double rowCycles = 0;
  double rowBytes = 0;
  /// Of the changes of layout that it forces.
  double layoutCycles = 0;
};

/// All times are those of the whole launch, on the machine's threads.
class Estimator {
 public:
  explicit Estimator(const Graph& graph) : graph_(graph) {}

  /// With each stage in a kernel of its own.
  double apart(const Workload& work);
  /// With one kernel that takes blocks of rows through all stages, each in `parts` tasks. The best few, best first;
  /// none if no block has `fewestRows`.
  std::vector<Blocking> inBlocks(const Workload& work, int64_t parts = 1, double fewestRows = 1);
  /// One block of all the rows, within a task of some kernel.
  double inOneTask(const Workload& work);
  /// The lesser of `apart` and the best blocks.
  double best(const Workload& work);

  /// What it takes to have `axis` contiguous in the tensor of `access`. Nothing while its layout is still to be chosen.
  double layoutCycles(const te::Expr& access, const te::Expr& axis) const;

 private:
  /// Of one row's products on one core, in the best register tile and with any packing that this needs.
  double productCycles(const Workload& work);
  double blockCycles(const Workload& work, double perRow, double rows, double share) const;
  /// With the wait for the weights, which `cycles` of other work partly hide.
  double withWeights(const Workload& work, double cycles) const;

  const Graph& graph_;
  /// By rows, terms, columns, step and whether the weights are constant. Layers repeat.
  std::map<std::tuple<int64_t, int64_t, int64_t, Intrinsic, bool>, double> tiled_;
};

}  // namespace irc::schedule
