#pragma once

#include <functional>
#include <vector>

#include "stage/Stages.h"

/// Keeps the stages of one kernel from computing the same values each for itself.
namespace irc::schedule {

/// A stage, and its own axis for each of the kernel's shared ones.
struct SweptStage {
  plan::Stage stage;
  te::Exprs shared;
};

/// Makes one loop of the elementwise stages that go over the same points, unless a stage has to run between them.
void mergeElementwise(std::vector<SweptStage>& stages);

/// `reader` runs after `stages`. It computes the values that are cheaper than a store, and that only its like need.
void recomputeCheapValues(const std::vector<SweptStage>& stages, SweptStage& reader,
                          const std::function<bool(const te::Tensor&)>& isPrivate);

/// `reader` runs after `stages`. Its terms' parts that one of those nearly has become new stores of that stage.
///   dx[i] = g[i] * exp(x[i])          dx[i] = g[i] * exp(x[i]);  terms[i] = g[i] * exp(x[i]) * x[i]
///   dw = sum(i) g[i] * exp(x[i]) * x[i]      become      dw = sum(i) terms[i]
void storeSharedTerms(plan::Graph& graph, std::vector<SweptStage>& stages, SweptStage& reader);

}  // namespace irc::schedule
