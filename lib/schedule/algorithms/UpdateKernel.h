#pragma once

#include "stage/Stages.h"
#include "te/Guarded.h"

namespace irc::schedule {

/// Makes the kernel that runs updates: each task sets its totals, takes its steps in order, a whole row at each, and
/// stores the results. No two tasks share a total, and the number of threads never changes the order of its terms.
class UpdateKernel {
 public:
  /// `axes` are those of the results. The first `outer` of them are tasks.
  UpdateKernel(plan::Graph& graph, const plan::Stage& user, te::Updates updates, te::Exprs axes, size_t outer);

  /// With more than one step, the terms are cut into that many parts, and each has results of its own.
  const te::Expr& part() const { return part_; }
  /// In which the terms are combined.
  DType dtype() const { return dtype_; }

  /// `store` is over the axes and `part`. In its value, `total` stands for the combined terms.
  plan::Kernel build(const plan::Store& store, const te::Expr& total);

 private:
  /// Each row of float32 totals counts its terms, and after every block of them is emptied into float64 totals. Those
  /// are set only then, so most are never touched.
  struct Overflow {
    te::Expr terms;
    te::Expr totals;
  };

  int64_t countParts() const;
  void shareColumns();
  /// One that each task has of its own.
  te::Expr addTensor(const char* name, DType dtype, const te::Exprs& inner);
  void addUpdates(const te::Expr& totals, const Overflow& overflow);
  void addStage(const te::Exprs& axes, std::vector<plan::Store> stores);

  plan::Graph& graph_;
  const plan::Stage& user_;
  te::Updates updates_;
  te::Exprs outer_;
  /// The axes of a task's results, and those of them that are no targets.
  te::Exprs inner_;
  te::Exprs row_;
  te::Expr part_;
  DType dtype_;
  /// Whether it has an `Overflow`.
  bool countsTerms_ = false;
  /// Where threads share the columns: the axis that they cut, and its index in terms of `share_` and a new axis.
  te::Exprs cut_;
  te::Exprs column_;
  te::Expr share_ = te::axis("share", 1);
  plan::Kernel kernel_;
};

}  // namespace irc::schedule
