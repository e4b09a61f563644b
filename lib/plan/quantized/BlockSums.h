#pragma once

#include <map>

#include "SmallIntegers.h"

namespace irc::plan {

/// Converts float contractions whose scales change from block to block of the sum:
///   sum(k < 64) (x[k] * a[k / 32]) * ((w[k] - z[k / 32]) * b[k / 32])
/// becomes
///   sum(g < 2) float(dot(j < 32) x[32 * g + j] * w[32 * g + j] - z[g] * block_sums[g]) * (a[g] * b[g])
class BlockSums {
 public:
  BlockSums(Graph& graph, SmallIntegers& integers) : graph_(graph), integers_(integers) {}

  /// Gives the reason why it cannot, or null.
  const char* convert(const Reduction& sum, SmallIntegers::Stored data, Scaled weights, Stage& stage,
                      std::vector<Stage>& earlier);

 private:
  /// The load of `factor` times the sum of `element` over `within`. Contractions that read one tensor share it.
  te::Expr sumOfBlock(const te::Expr& element, const te::Exprs& within, int64_t factor, const Stage& user,
                      std::vector<Stage>& earlier);

  Graph& graph_;
  SmallIntegers& integers_;
  std::map<te::Fingerprint, te::Tensor> sums_;
  /// By position and extent.
  std::vector<std::vector<te::Expr>> standardAxes_;
};

}  // namespace irc::plan
