#include <gtest/gtest.h>

#include "schedule/search/Estimator.h"
#include "target/Microarchitectures.h"

namespace irc::testing {
namespace {

TEST(Estimator, CostsTheTileTheBlocksAndTheLayoutOfAnAlgorithm) {
  plan::Graph graph;
  static_cast<Microarchitecture&>(graph.target) = microarchitectureOf("znver3");
  graph.target.vectorBytes = 32;
  graph.target.threads = 2;
  schedule::Estimator estimator(graph);
  const auto perProduct = [&](int64_t rows, int64_t columns, Intrinsic step) {
    const schedule::Workload work{.rows = {rows}, .terms = 512, .columns = columns, .step = step, .weightBytes = 1};
    return estimator.apart(work) / static_cast<double>(rows * columns);
  };
  // Nine columns fill vectors badly, and a step of two terms takes less than two of one.
  EXPECT_GT(perProduct(6000, 9, Intrinsic::MulAdd), 1.2 * perProduct(6000, 16, Intrinsic::MulAdd));
  EXPECT_LT(perProduct(6000, 512, Intrinsic::CrossedPair), perProduct(6000, 512, Intrinsic::MulAdd));

  // What passes between its stages stays in cache only in blocks.
  const schedule::Workload staged{.rows = {6000}, .terms = 16, .columns = 16, .weightBytes = 1, .rowBytes = 4096};
  EXPECT_LT(estimator.best(staged), estimator.apart(staged) / 2);

  const te::Exprs axes = te::axes("i", {64, 100});
  const auto access = [&](const plan::TensorInfo& info) { return graph.add("x", DType::F32, {64, 100}, info)(axes); };
  EXPECT_GT(estimator.layoutCycles(access({.pinned = true}), axes[0]), 0);
  EXPECT_EQ(estimator.layoutCycles(access({.pinned = true}), axes[1]), 0);
  EXPECT_EQ(estimator.layoutCycles(access({}), axes[0]), 0);
}

}  // namespace
}  // namespace irc::testing
