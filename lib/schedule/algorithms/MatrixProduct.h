#pragma once

#include <optional>
#include <vector>

#include "schedule/Decider.h"
#include "stage/Contractions.h"

namespace irc::schedule {

/// The terms in one round of crossed and plain pairs.
inline constexpr int64_t kPeriod = 4;

/// A contraction whose weights are a matrix within a constant of 32 or 16 bits, times a `factor` for each column.
struct MatrixProduct {
  Contraction contraction;
  te::Exprs rows;
  /// These two are listed from the outside of the weights to the inside.
  te::Exprs terms;
  te::Exprs columns;
  te::Tensor weights;
  te::Expr factor;
  int64_t offset;
  int64_t termStride;
  int64_t columnStride;
  /// The data of `weights` as float32, once `readWeights` has been called.
  Tensor floats = {};

  void readWeights(const Graph& graph);
  int64_t termCount() const { return elementCount(extents(terms)); }
  const char* firstWeight() const { return static_cast<const char*>(floats.data()) + offset * sizeof(float); }
  int64_t columnCount() const { return elementCount(extents(columns)); }
};

/// If that is the stage's only reduction, and in float32.
std::optional<MatrixProduct> asMatrixProduct(const Graph& graph, const Stage& stage);

/// A scaled weight below this is faint. A tenth of normally distributed ones are.
inline constexpr float kFaintWeight = 1.0F / 8;

/// The data is multiplied by `terms`, and the weights are divided by both.
struct Scales {
  std::vector<double> terms;
  std::vector<double> columns;
  /// In the column that has the most.
  double faintCount = 0;
};

/// Signed powers of two that bring all weights to about 1; nothing if the weights are too uneven for that.
std::optional<Scales> chooseScales(const MatrixProduct& product);

}  // namespace irc::schedule
