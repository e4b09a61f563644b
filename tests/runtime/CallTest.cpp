#include "runtime/Call.h"

#include <gtest/gtest.h>

#include <vector>

namespace irc::runtime {
namespace {

void copyInt(void* const* buffers, int64_t, int64_t, void*) {
  *static_cast<int*>(buffers[1]) = *static_cast<int*>(buffers[0]);
}

TEST(Call, RunsInTheCallersWorkspaceAndChecksItsArguments) {
  constexpr int64_t kArena = FirstTensorBlock + 2;
  const Launch launches[] = {{copyInt, Launch::Kernel, 1, 0}, {copyInt, Launch::Kernel, 1, 2}};
  const Argument arguments[] = {{FirstTensorBlock, 0}, {kArena, 64}, {kArena, 64}, {FirstTensorBlock + 1, 0}};
  const Region regions[] = {{Region::Shared, 128}, {Region::PerThread, 0}};
  const Port scalars[] = {{sizeof(int), sizeof(int), 0, 0}, {sizeof(int), sizeof(int), 0, 0}};
  const Model model{.launches = {launches, 2},
                    .arguments = {arguments, 4},
                    .regions = {regions, 2},
                    .tensors = {scalars, 2},
                    .inputCount = 1,
                    .outputCount = 1};
  const int64_t bytes = workspaceBytes(model, 1);
  std::vector<char> memory(bytes + 1);
  EXPECT_EQ(workspaceIn(model, 1, memory.data(), bytes - 1), nullptr);
  Workspace& workspace = *workspaceIn(model, 1, memory.data() + 1, bytes);

  int in = 42;
  int out = 0;
  const void* inputs[] = {&in};
  void* outputs[] = {&out};
  const Call call{inputs, outputs};
  EXPECT_EQ(measure(model, call, workspace), Success);
  EXPECT_EQ(execute(model, call, workspace), Success);
  EXPECT_EQ(out, 42);
  outputs[0] = &in;
  EXPECT_EQ(execute(model, call, workspace), OverlappingTensors);
  outputs[0] = nullptr;
  EXPECT_EQ(execute(model, call, workspace), NullTensor);
}

TEST(Call, CachedRegionsGrowGeometrically) {
  const Formula formulas[] = {{Formula::Given, 0, 0, 0}};
  const Region regions[] = {{Region::Kept, ~0}, {Region::PerThread, 0}};
  const Model model{.formulas = {formulas, 1}, .regions = {regions, 2}};
  WorkspaceCache cache{};
  {
    const WorkspaceLease lease(model, cache, 1);
    Workspace& workspace = *lease.get();
    const Block& block = workspace.blocks[model.regionBlock(0)];
    int moves = 0;
    for (int64_t bytes = 1; bytes <= 1 << 16; ++bytes) {
      const char* before = block.start;
      workspace.values[0] = bytes;
      ASSERT_EQ(placeRegion(model, workspace, 0, 1), Success);
      moves += block.start != before;
      block.start[bytes - 1] = static_cast<char>(bytes);
    }
    EXPECT_LE(moves, 10);
    EXPECT_EQ(block.start[76], 77);
    workspace.values[0] = INT64_MAX;
    EXPECT_EQ(placeRegion(model, workspace, 0, 1), OutOfMemory);
  }
  releaseWorkspaces(model, cache);
}

TEST(Formula, RoundsDownAndReportsOverflow) {
  bool overflows = false;
  EXPECT_EQ(calculate(Formula::Divide, -7, 2, overflows), -4);
  EXPECT_EQ(calculate(Formula::Divide, 7, 0, overflows), 0);
  EXPECT_EQ(calculate(Formula::RoundUp, 65, 64, overflows), 128);
  EXPECT_EQ(calculate(Formula::PowerOfTwo, 129, 16, overflows), 256);
  EXPECT_FALSE(overflows);
  for (const Formula::Op op : {Formula::Add, Formula::Multiply, Formula::RoundUp, Formula::PowerOfTwo}) {
    overflows = false;
    calculate(op, INT64_MAX - 1, 64, overflows);
    EXPECT_TRUE(overflows) << op;
  }
}

}  // namespace
}  // namespace irc::runtime
