#pragma once

#include <functional>
#include <string>
#include <vector>

#include "FormedKernels.h"
#include "schedule/Decider.h"
#include "schedule/search/Estimator.h"

/// Ways to compute a stage other than as it is written. Each is a file here and a row in Algorithms.cpp.
namespace irc::schedule {

/// A stage, and what an algorithm may add to: the stages before it, and its kernel once there is one.
struct Site {
  Graph& graph;
  Stage& stage;
  std::vector<Stage>& before;
  Estimator& estimator;
  Kernel* kernel = nullptr;
  /// Before there are kernels: where an algorithm that forms its own leaves it.
  FormedKernels* formed = nullptr;
  /// If above 0, the columns are left whole, since they will be cut into panels of this width, one for each task.
  int64_t panelWidth = 0;
};

/// One way to use an algorithm.
struct Variant {
  std::string name;
  /// Its time over the direct algorithm's, each with its best blocks, tile and layouts.
  double relativeTime;
  /// Checks the weights, which is too slow to do for every variant, and if they pass rewrites the stage.
  std::function<bool(Site&)> apply;
  /// For the user, if it is applied.
  std::string remark;

  const std::string& text() const { return name; }
};

struct Algorithm {
  /// One that makes tensors comes before their layouts are chosen; one that works within a task, after kernels exist.
  enum class Phase : uint8_t { BeforeLayouts, InKernels };

  Phase phase;
  /// Changes nothing. Empty where the algorithm does not apply.
  std::vector<Variant> (*enumerate)(const Site&);
  /// The remarks if the direct algorithm is faster, which may be null, and if the weights do not pass.
  const char* ifSlower;
  const char* ifRefused;
};

extern const Algorithm kWinograd;
extern const Algorithm kCrossedPairs;
extern const Algorithm kRunningSoftmax;
extern const Algorithm kSymmetricProduct;

}  // namespace irc::schedule
