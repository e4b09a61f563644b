#include <cmath>

#include "Lowering.h"

namespace irc::testing {
namespace {

/// Two for each multiply-add of a contraction that a call runs.
int64_t contractionOperations(const Lowered& lowered) {
  int64_t total = 0;
  for (const loop::Launch& launch : lowered.program.launches) total += launch.reduces ? launch.operations.value() : 0;
  return total;
}

Model transposed(const Shape& data, const Shape& weight, const std::string& attributes) {
  return Model({fmt::format("nn.relu(nn.conv{}d_transpose(%x, %w, {}) + 0.5f)", data.size() - 2, attributes),
                {{"x", random(data)}},
                {{"w", random(weight)}}});
}

TEST(Phases, EveryOneDimensionalWindowGivesTheInterpretersResult) {
  for (const int64_t size : {1, 2, 5, 8}) {
    for (const int64_t stride : {2, 3, 8}) {
      for (const int64_t dilation : {1, 2}) {
        const std::string window = fmt::format("strides=[{}], dilation=[{}], padding=[{}, {}], output_padding=[{}]",
                                               stride, dilation, size / 2, size / 3, size % stride);
        SCOPED_TRACE(fmt::format("size {}, {}", size, window));
        transposed({2, 3, 5}, {3, size == 8 ? 1 : 9, size}, window).check(kAvx2);
      }
    }
  }
}

TEST(Phases, GroupsVolumesAndLoneInputsGiveTheInterpretersResult) {
  transposed({1, 6, 4, 5}, {6, 4, 3, 5}, "strides=[2, 3], padding=[1, 2], groups=2").check(kAllCpus);
  transposed({1, 8, 5, 4}, {8, 1, 3, 3}, "strides=[3, 2], dilation=[2, 1], groups=8").check(kAvx2);
  transposed({1, 3, 3, 2, 4}, {3, 8, 3, 2, 3}, "strides=[2, 3, 2], padding=[1, 0, 0]").check(kAvx2);
  transposed({2, 5, 1, 1}, {5, 8, 4, 3}, "strides=[1, 2], padding=[1, 0], output_padding=[0, 1]").check(kAvx2);
}

TEST(Phases, EachWeightMeetsEachInputOnce) {
  const auto expectDense = [](const Shape& data, const Shape& weight, const char* window) {
    const int64_t multiplyAdds = elementCount(data) * elementCount(weight) / data[1];
    EXPECT_EQ(contractionOperations(transposed(data, weight, window).lower(kAvx2)), 2 * multiplyAdds) << window;
  };
  expectDense({1, 16, 6, 7}, {16, 8, 3, 3}, "strides=[2, 2], padding=[1, 1], output_padding=[1, 1]");
  expectDense({1, 16, 9}, {16, 8, 11}, "strides=[5], padding=[3]");
  expectDense({1, 16, 9}, {16, 8, 3}, "strides=[3], dilation=[2], padding=[1]");
  expectDense({1, 16, 1, 1}, {16, 8, 4, 4}, "strides=[1, 1]");
}

TEST(Phases, ALongShiftedStrideKeepsItsWeightsInVectorsAndStoresThemOnce) {
  Model model = transposed({1, 16, 30}, {16, 32, 24}, "strides=[12], padding=[6]");
  const Lowered lowered = model.check(kAvx2);
  EXPECT_GE(lowered.accumulators(floatLanes(kAvx2)), 8);
  EXPECT_FALSE(lowered.uses(loop::Opcode::Gather));
  for (const loop::Buffer& buffer : lowered.program.buffers) {
    if (buffer.kind == loop::Buffer::Kind::Constant || buffer.kind == loop::Buffer::Kind::Prepared) {
      EXPECT_LE(buffer.bytes, 16 * 32 * 24 * 4) << buffer.name;
    }
  }
}

TEST(Phases, AReshapeOfTheResultDoesNotHideThem) {
  Model model({"reshape(nn.conv2d_transpose(%x, %w, strides=[2, 2], padding=[1, 1]), newshape=[8, -1])",
               {{"x", random({1, 4, 5, 6})}},
               {{"w", random({4, 8, 3, 3})}}});
  // Of 9 rows, 5 have one tap and 4 have two; of 11 columns, 6 and 5.
  EXPECT_EQ(contractionOperations(model.check(kAvx2)), 2 * 4 * 8 * 13 * 16);
}

TEST(Phases, AnInfinityReachesOnlyTheResultsThatDependOnIt) {
  const auto infinities = [](int64_t inData, int64_t inWeight) {
    const auto ones = [](const Shape& shape, int64_t infinite) {
      return tabulate(DType::F32, shape, [&](int64_t i) { return i == infinite ? INFINITY : 1 + i; });
    };
    Model model({"nn.conv1d_transpose(%x, %w, strides=[2], padding=[1])",
                 {{"x", ones({1, 1, 5}, inData)}},
                 {{"w", ones({1, 1, 3}, inWeight)}}});
    const Tensor result = model.run(model.check(kAvx2), kAvx2)[0];
    std::vector<int64_t> places;
    for (int64_t i = 0; i < result.size(); ++i) {
      if (!std::isfinite(result.real(i))) places.push_back(i);
    }
    return places;
  };
  EXPECT_EQ(infinities(2, -1), (std::vector<int64_t>{3, 4, 5}));
  EXPECT_EQ(infinities(-1, 2), (std::vector<int64_t>{1, 3, 5, 7}));
}

Model upsampler(const std::string& term, const Tensor& weights) {
  return Model({"my.upsample(%x, %w)",
                {{"x", random({12, 6})}},
                {{"w", weights}},
                fmt::format(R"(op my.upsample(%x: Tensor[(12, C), T], %w: Tensor[(6, C, O), T]) -> Tensor[(30, O), T] {{
                                 compute [i, o] {{ sum(k < 6, c < C) {{ {} }} }}
                               }})",
                            term)});
}

constexpr const char* kGuardedData = "where(floor_mod(i + k, 3) == 0, %x[floor_divide(i + k, 3), c], 0) * %w[k, c, o]";

TEST(Phases, AUsersOperatorSkipsItsZerosToo) {
  for (const char* term :
       {"where(floor_mod(i + k, 3) == 0, %x[floor_divide(i + k, 3), c] * %w[k, c, o], 0)", kGuardedData}) {
    EXPECT_EQ(contractionOperations(upsampler(term, random({6, 6, 8})).check(kAvx2)), 2 * 30 * 8 * 2 * 6) << term;
  }
}

TEST(Phases, AWrittenZeroTimesAnInfiniteWeightStaysNaN) {
  Model model =
      upsampler(kGuardedData, tabulate(DType::F32, {6, 6, 8}, [](int64_t i) { return i == 0 ? INFINITY : 1; }));
  EXPECT_TRUE(std::isnan(model.run(model.check(kAvx2), kAvx2)[0].real(8)));
}

TEST(ScatteredOutputs, ShortSumsGoThroughATemporaryAndLongOnesDoNot) {
  const auto scatters = [](int64_t channels) {
    Model model = transposed({1, channels, 8, 8}, {channels, 16, 2, 2}, "strides=[2, 2]");
    return model.check(kAvx2).uses(loop::Opcode::Scatter);
  };
  EXPECT_FALSE(scatters(32));
  EXPECT_TRUE(scatters(512));
}

TEST(ScatteredOutputs, AllPhasesReadOneCopyOfTheInput) {
  Model model = transposed({1, 16, 6, 7}, {16, 8, 3, 3}, "strides=[2, 2], padding=[1, 1], output_padding=[1, 1]");
  const loop::Program program = model.check(kAvx2).program;
  const auto isInput = [&](int buffer) { return program.buffers[buffer].kind == loop::Buffer::Kind::Input; };
  const auto readsInput = [&](const loop::Launch& launch) { return std::ranges::any_of(launch.buffers, isInput); };
  EXPECT_EQ(std::ranges::count_if(program.launches, readsInput), 1);
}

}  // namespace
}  // namespace irc::testing
