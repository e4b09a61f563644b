#include <cmath>
#include <limits>

#include "Lowering.h"

namespace irc::testing {
namespace {

constexpr const char* kScatters = "runs as a scatter";
constexpr const char* kRagged = "runs as a ragged loop";

/// Whole numbers from `low` to before `high`, in no order.
Tensor indices(const Shape& shape, int64_t low, int64_t high, DType dtype = DType::I64) {
  return tabulate(dtype, shape,
                  [&](int64_t i) { return static_cast<double>(low + (i * i / 7 + i * 31) % (high - low)); });
}

/// An operator with the result `shape`, whose element at `axes` is `element`.
Recipe userOp(const std::string& shape, const std::string& axes, const std::string& element,
              const NamedTensors& inputs) {
  std::string params;
  std::string operands;
  for (const auto& [name, data] : inputs) {
    params += fmt::format("{}%{}: {}", params.empty() ? "" : ", ", name, Type::of(data));
    operands += fmt::format("{}%{}", operands.empty() ? "" : ", ", name);
  }
  return {
      fmt::format("my.op({})", operands),
      inputs,
      {},
      fmt::format("op my.op({}) -> Tensor[({}), float32] {{ compute [{}] {{ {} }} }}", params, shape, axes, element)};
}

Recipe segmentSum(const Tensor& x, const Tensor& ids, int64_t segments) {
  return userOp(fmt::format("{}, {}", segments, x.shape()[1]), "s, d",
                fmt::format("sum(e < {}) {{ where(%ids[e] == s, %x[e, d], 0) }}", ids.size()),
                {{"x", x}, {"ids", ids}});
}

TEST(Scatter, SegmentSumsAreThoseOfAPlainLoopOnAnyNumberOfThreads) {
  // One task, threads that share the columns, and terms in parts.
  for (const Shape& sizes : {Shape{300, 50, 5}, Shape{3000, 700, 48}, Shape{2000, 300, 96}, Shape{40'001, 40, 3}}) {
    const int64_t segments = sizes[1], width = sizes[2];
    const Tensor x = random({sizes[0], width});
    const Tensor ids = indices({sizes[0]}, -2, segments + 2, DType::I32);
    std::vector<double> sums(segments * width);
    for (int64_t i = 0; i < x.size(); ++i) {
      const int64_t id = ids.integer(i / width);
      if (id >= 0 && id < segments) sums[id * width + i % width] += x.real(i);
    }
    Model model(segmentSum(x, ids, segments));
    EXPECT_EQ(difference(model.expected()[0], Tensor::fromReals(DType::F32, {segments, width}, sums), {}), "");
    const Tensor first = model.run(model.lower(kAvx2), kAvx2)[0];
    for (const int threads : {1, 3}) {
      model.threads = threads;
      const Lowered lowered = model.check(kAvx2);
      EXPECT_TRUE(lowered.says(kScatters));
      EXPECT_EQ(std::memcmp(model.run(lowered, kAvx2)[0].data(), first.data(), first.bytes()), 0) << threads;
    }
  }
}

TEST(Scatter, ManyTermsInOneSegmentKeepTheirPrecision) {
  Model model(segmentSum(filled(DType::F32, {200'000, 1}, 0.1), filled(DType::I64, {200'000}, 7), 50'000));
  EXPECT_NEAR(model.run(model.lower(kAvx2), kAvx2)[0].real(7), 20'000, 0.01);
}

TEST(Scatter, WideRowsKeepTheirPrecisionInFloat32Totals) {
  // The segments get 40,000 terms, one block of them exactly, a few, and none.
  const Tensor ids = tabulate(DType::I64, {40'515}, [](int64_t i) { return i < 512 ? 3 : i < 515 ? 5 : 7; });
  Model model(segmentSum(filled(DType::F32, {40'515, 64}, 0.1), ids, 3000));
  const Tensor sums = model.run(model.lower(kAvx2), kAvx2)[0];
  for (const auto& [segment, want] : {std::pair{7, 4000.0}, {3, 51.2}, {5, 0.3}, {6, 0.0}})
    EXPECT_NEAR(sums.real(segment * 64 + 63), want, 1e-5 * want) << segment;
}

TEST(Scatter, CountsAreExact) {
  const Tensor ids = indices({70'001}, -3, 60);
  std::vector<double> counts(50);
  for (int64_t i = 0; i < ids.size(); ++i) {
    if (ids.integer(i) >= 0 && ids.integer(i) < 50) ++counts[ids.integer(i)];
  }
  Model model(userOp("50", "s", "sum(e < 70001) { cast(%ids[e] == s, dtype=float32) }", {{"ids", ids}}));
  const Tensor got = model.run(model.lower(kAvx2), kAvx2)[0];
  for (int64_t s = 0; s < 50; ++s) EXPECT_EQ(got.real(s), counts[s]);
}

TEST(Scatter, ATermThatIsAimedAtNothingSpoilsNothing) {
  const auto isLost = [](int64_t row) { return row % 3 == 0; };
  const double nan = std::numeric_limits<double>::quiet_NaN();
  Model model(segmentSum(tabulate(DType::F32, {90, 8}, [&](int64_t i) { return isLost(i / 8) ? nan : 1; }),
                         tabulate(DType::I64, {90}, [&](int64_t i) { return isLost(i) ? 1e18 : 29; }), 30));
  EXPECT_EQ(model.run(model.check(kAvx2), kAvx2)[0].real(int64_t{29} * 8), 60);
}

TEST(Scatter, IsFoundHoweverItIsWritten) {
  const NamedTensors inputs{{"x", random({60, 24})}, {"a", indices({60}, -1, 41)}, {"b", indices({60, 24}, -1, 25)}};
  for (const char* element : {
           "sum(e < 60) { where(s != %a[e], 0, %x[e, d]) }",
           "sum(e < 60) { where(%a[e] == s + 1 && %x[e, d] > 0, %x[e, d] * %x[s, 3], 0) }",
           "sum(e < 60, j < 24) { where(%a[e] == s && %b[e, j] == d, %x[e, j], 0) }",
           "sum(e < 60) { sum(j < 24) { where(%a[e] == s && j == d, %x[e, j], 0) } }",
           "sum(e < 60, j < 24) { where(%a[e] * %b[e, j] == s * 24 + d, %x[e, j], 0) }",
           "sum(e < 60) { where(%b[e, d] == s, sum(j < 24) { %x[e, j] }, 0) }",
           "sum(e < 60) { cast(floor(%x[e, d] * 30) == cast(s, dtype=float32), dtype=float32) }",
           "max(e < 60) { where(%a[e] == s, %x[e, d], 0) }",
           "min(e < 60) { where(%a[e] == s, %x[e, d] + 5, 5) } + %x[s, d]",
           "prod(e < 60) { where(%a[e] == s, %x[e, d], 1) }",
           "sum(e < 60) { where(%a[e] == s, %x[e, d], 0) } / (1 + sum(e < 60) { where(%a[e] == s, 1.0, 0.0) })",
       }) {
    SCOPED_TRACE(element);
    EXPECT_TRUE(Model(userOp("40, 24", "s, d", element, inputs)).check(kAvx2).says(kScatters));
  }
}

TEST(Scatter, TakesRaggedRowsUpToTheirLengths) {
  const NamedTensors inputs{
      {"x", random({30, 24})}, {"first", indices({30}, -3, 45)}, {"length", indices({30}, -2, 60)}};
  const char* element = "sum(r < 30, k < 50) { where(k < %length[r] && %first[r] + k == s, %x[r, d], 0) }";
  const Lowered lowered = Model(userOp("40, 24", "s, d", element, inputs)).check(kAvx2);
  EXPECT_TRUE(lowered.says(kScatters));
  EXPECT_TRUE(
      lowered.any([](const loop::Instr& each) { return each.opcode == loop::Opcode::For && each.name == "column"; }));
}

TEST(Scatter, ChannelsThatShareCostlyPlacesAreItsRows) {
  const char* element = "sum(e < 90) { where(cast(exp(%at[e]) * 20, dtype=int64) == s, %x[c, e], 0) }";
  const Lowered lowered =
      Model(userOp("19, 40", "c, s", element, {{"x", random({19, 90})}, {"at", random({90})}})).check(kAvx2);
  EXPECT_TRUE(lowered.says(kScatters));
  EXPECT_EQ(lowered.program.kernels[lowered.program.launches[0].kernel].tasks, 1);
}

TEST(Scatter, AFillCountsOnlyWhereATermIsSkipped) {
  Model model(userOp("100", "s", "max(e < 100) { where(%ids[e] == s, %x[e], 0) }",
                     {{"x", filled(DType::F32, {100}, -2)}, {"ids", filled(DType::I64, {100}, 5)}}));
  const Lowered lowered = model.check(kAvx2);
  EXPECT_TRUE(lowered.says(kScatters));
  EXPECT_EQ(model.expected()[0].real(5), -2);
  EXPECT_EQ(model.expected()[0].real(6), 0);
}

TEST(Scatter, BuiltInOnesTakeEveryReductionAlongEitherAxis) {
  for (const char* reduction : {"update", "add", "mul", "mean", "min", "max"}) {
    for (const int axis : {0, 1}) {
      Model model({fmt::format(R"(scatter_elements(%x, %at, %new, axis={}, reduction="{}"))", axis, reduction),
                   {{"x", random({37, 41})}, {"at", indices({30, 35}, -45, 45)}, {"new", random({30, 35})}}});
      EXPECT_TRUE(model.check(axis == 0 ? kAvx2 : kAvx512).says(kScatters)) << reduction;
    }
  }
}

TEST(Scatter, StaysOneUnderAReshape) {
  for (const char* shape : {"[6, 10, 16]", "[960]", "[32, 30]"}) {
    Model model({fmt::format(R"(reshape(scatter_elements(%x, broadcast_to(%at, shape=[50, 16]), %new, reduction="add"),
                                        newshape={}))",
                             shape),
                 {{"x", random({60, 16})}, {"at", indices({50, 1}, 0, 60)}, {"new", random({50, 16})}}});
    EXPECT_TRUE(model.check(kAvx2).says(kScatters)) << shape;
  }
}

TEST(Scatter, ConstantIndicesThatFormASliceBecomeIt) {
  const auto isSlice = [](const char* reduction, const std::function<int64_t(int64_t)>& place) {
    Model model({fmt::format(R"(scatter_elements(%x, %at, %new, reduction="{}"))", reduction),
                 {{"x", random({200})}, {"new", random({24})}},
                 {{"at", tabulate(DType::I64, {24}, [&](int64_t i) { return static_cast<double>(place(i)); })}}});
    return model.check(kAvx2).says("form a slice");
  };
  EXPECT_TRUE(isSlice("update", [](int64_t i) { return 5 + 3 * i; }));
  EXPECT_TRUE(isSlice("add", [](int64_t i) { return 22 + i / 4 * 20 + i % 4; }));
  EXPECT_FALSE(isSlice("update", [](int64_t i) { return 18 + i / 4 * 20 + i % 4; }));
  EXPECT_FALSE(isSlice("update", [](int64_t i) { return i == 23 ? 99 : i; }));
  EXPECT_FALSE(isSlice("add", [](int64_t i) { return i / 4 * 2 + i % 4; }));
  EXPECT_FALSE(isSlice("add", [](int64_t i) { return 180 + i; }));
}

TEST(Ragged, ReductionsRunForTheirDatasLength) {
  // Some rows are empty, some end before they start, and some reach past the data.
  const Tensor starts =
      tabulate(DType::I64, {41}, [](int64_t i) { return static_cast<double>(i * 16 + i * i % 23 - 9); });
  const NamedTensors inputs{{"x", random({600, 20})}, {"ptr", starts}, {"at", indices({600}, 0, 600)}};
  for (const char* element : {
           "sum(k < minimum(%ptr[r + 1] - %ptr[r], 600)) { %x[%ptr[r] + k, d] }",
           "max(k < minimum(%ptr[r + 1] - %ptr[r], 600)) { %x[%ptr[r] + k, d] }",
           "sum(k < minimum(%ptr[r + 1] - %ptr[r], 600)) { %x[%ptr[r] + k, 0] * %x[%at[%ptr[r] + k], d] }",
           "sum(k < minimum(%ptr[r + 1] - %ptr[r], 600)) { %x[%ptr[r] + k, 1] } * %x[r, d]",
           "sum(e < 600) { where(%ptr[r] < e && e <= %ptr[r + 1] && %at[e] > 99, %x[e, d], 0) }",
       }) {
    SCOPED_TRACE(element);
    EXPECT_TRUE(Model(userOp("40, 20", "r, d", element, inputs)).check(kAvx2).says(kRagged));
  }
}

TEST(Ragged, RowsOfOneColumnRunAlongTheirSteps) {
  // They start before the data, and end after it.
  const Tensor starts =
      tabulate(DType::I32, {31}, [](int64_t i) { return std::floor(0.7 * static_cast<double>(i * i)) - 5; });
  const NamedTensors inputs{{"x", random({600})}, {"ptr", starts}, {"at", indices({600}, -3, 604)}};
  for (const char* element : {
           "sum(k < minimum(%ptr[r + 1] - %ptr[r], 600)) { %x[%ptr[r] + k] }",
           "min(k < minimum(%ptr[r + 1] - %ptr[r], 35)) { %x[%ptr[r] + k] * cast(k, dtype=float32) }",
           "sum(k < minimum(%ptr[r + 1] - %ptr[r], 600)) { %x[%ptr[r] + k] * %x[%at[%ptr[r] + k]] }",
           "max(e < 600) { where(%ptr[r] <= e && e < %ptr[r + 1], %x[e] - 9, -8) }",
       }) {
    SCOPED_TRACE(element);
    Model model(userOp("30", "r", element, inputs));
    for (const char* cpu : kWideCpus) EXPECT_TRUE(model.check(cpu).says(kRagged));
  }
}

TEST(Ragged, OtherReductionsRunWithinTheStepsThatCount) {
  const Tensor starts = tabulate(DType::I64, {41}, [](int64_t i) { return static_cast<double>(i * 15 + i % 7); });
  const NamedTensors inputs{{"x", random({600, 20})}, {"ptr", starts}, {"at", indices({600}, 0, 600)}};
  for (const char* element : {
           "sum(k < minimum(%ptr[r + 1] - %ptr[r], 600)) { sum(c < 19) { %x[%ptr[r] + k, c] * %x[r, c] } } + %x[r, d]",
           "sum(c < 20, k < minimum(%ptr[r + 1] - %ptr[r], 600)) { %x[%at[%ptr[r] + k], c] * %x[c, d] }",
           "sum(k < minimum(%ptr[r + 1] - %ptr[r], 600)) { "
           "tanh(sum(c < 20) { %x[r, c] * %x[%at[%ptr[r] + k], c] }) * %x[%at[%ptr[r] + k], d] }",
           "max(e < 600, c < 5) { where(%ptr[r] <= e && e < %ptr[r + 1] && %x[e, c] > 0, -%x[e, c] - %x[c, d], -1) }",
       }) {
    SCOPED_TRACE(element);
    const Lowered lowered = Model(userOp("40, 20", "r, d", element, inputs)).check(kAvx2);
    EXPECT_TRUE(lowered.says(kRagged));
    for (const loop::Buffer& buffer : lowered.program.buffers) EXPECT_LT(buffer.bytes.value(), 40 * 600 * 4);
  }
}

TEST(Ragged, ALongRowKeepsItsPrecision) {
  Model model(userOp("2, 8", "r, d", "sum(k < minimum(%ptr[r + 1] - %ptr[r], 200000)) { %x[%ptr[r] + k, d] }",
                     {{"x", filled(DType::F32, {200'000, 8}, 0.1)},
                      {"ptr", Tensor::fromIntegers(DType::I64, {3}, std::vector<int64_t>{0, 10, 200'000})}}));
  const Tensor sums = model.run(model.lower(kAvx2), kAvx2)[0];
  EXPECT_NEAR(sums.real(0), 1, 1e-6);
  EXPECT_NEAR(sums.real(15), 19'999, 0.2);
}

TEST(Ragged, AMaskOverPaddedRowsStaysInVectors) {
  Model model(userOp("9", "r", "sum(k < minimum(%length[r], 200)) { %x[r, k] }",
                     {{"x", random({9, 200})}, {"length", indices({9}, 0, 200)}}));
  EXPECT_FALSE(model.check(kAvx2).says(kRagged));
}

}  // namespace
}  // namespace irc::testing
