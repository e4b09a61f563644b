#include <cmath>
#include <limits>

#include "Lowering.h"

namespace irc::testing {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kLowest = std::numeric_limits<float>::lowest();
constexpr const char* kRunning = "running softmax";
constexpr const char* kSkips = "skips those that the mask rules out";

/// No block size divides the rows or the keys.
constexpr int64_t kHeads = 4;
constexpr int64_t kRows = 187;
constexpr int64_t kKeys = 211;
constexpr int64_t kDepth = 12;
constexpr int64_t kWidth = 20;

/// softmax(q k^T) v, with `%s` standing for the products in `scores` and `%p` for the softmax in `weights`.
struct Case {
  std::string scores = "%s";
  std::string weights = "%p";
  NamedTensors inputs = {};
  NamedTensors constants = {};
  Tensor q = random({kHeads, kRows, kDepth});
  Tensor k = random({kHeads, kKeys, kDepth});
  Tensor v = random({kHeads, kKeys, kWidth});
};

/// With an L2 so small that these few keys go in blocks.
Model withSmallCache(const Recipe& recipe) {
  Model model(recipe);
  model.l2Bytes = 48 << 10;
  return model;
}

Recipe recipeOf(Case each) {
  each.inputs.merge(NamedTensors{{"q", each.q}, {"k", each.k}, {"v", each.v}});
  return {fmt::format("%s = nn.batch_matmul(%q, %k, transpose_b=True); %p = nn.softmax({}); nn.batch_matmul({}, %v)",
                      each.scores, each.weights),
          each.inputs, each.constants};
}

Model modelOf(const Case& each) { return withSmallCache(recipeOf(each)); }

Tensor maskOf(double fill, const std::function<bool(int64_t row, int64_t key)>& isVisible) {
  return tabulate(DType::F32, {kRows, kKeys}, [&](int64_t i) { return isVisible(i / kKeys, i % kKeys) ? 0 : fill; });
}

bool isCausal(int64_t row, int64_t key) { return key <= row; }

Case masked(const Tensor& mask) { return {.scores = "add(multiply(%s, 0.3f), %mask)", .constants = {{"mask", mask}}}; }

void set(const Tensor& tensor, int64_t head, int64_t token, double value) {
  static_cast<float*>(tensor.data())[(head * tensor.shape()[1] + token) * tensor.shape()[2] + 1] =
      static_cast<float>(value);
}

void expectRunning(Model model, const char* remark = kRunning) {
  for (const char* cpu : kWideCpus) EXPECT_TRUE(model.check(cpu).says(remark)) << cpu;
}

int64_t scratchBytes(const Lowered& lowered) {
  int64_t most = 0;
  for (const loop::Kernel& kernel : lowered.program.kernels) most = std::max(most, kernel.scratchBytes.value());
  return most;
}

/// The share of the blocks that the table of a constant mask rules out.
double maskedShare(const Lowered& lowered) {
  for (const loop::Buffer& buffer : lowered.program.buffers) {
    if (buffer.name != "masked_blocks" || !buffer.data.defined()) continue;
    const auto* flags = static_cast<const uint8_t*>(buffer.data.data());
    return static_cast<double>(std::count(flags, flags + buffer.bytes.value(), 1)) /
           static_cast<double>(buffer.bytes.value());
  }
  return 0;
}

TEST(Attention, ManyKeysMakeOneKernelWithNoTemporaries) {
  Model model = modelOf({});
  for (const char* cpu : kAllCpus) {
    const Lowered lowered = model.check(cpu);
    EXPECT_TRUE(lowered.says(kRunning)) << cpu;
    EXPECT_EQ(lowered.launches(), 1) << cpu;
    EXPECT_EQ(lowered.temporaries(), 0) << cpu;
    EXPECT_GE(lowered.accumulators(floatLanes(cpu), "queries"), 8) << cpu;
    EXPECT_GE(lowered.accumulators(floatLanes(cpu), "values"), 8) << cpu;
  }
}

TEST(Attention, FewKeysStayDirect) { EXPECT_FALSE(Model(recipeOf({})).lower(kAvx2).says(kRunning)); }

TEST(Attention, ScratchMemoryFitsL2WhateverTheLength) {
  for (const int64_t tokens : {2048, 32768}) {
    const Tensor x = random({1, tokens, 64});
    const Model model(recipeOf({.q = x, .k = x, .v = x}));
    const Lowered lowered = model.lower(kAvx2);
    EXPECT_LE(scratchBytes(lowered), model.l2Bytes) << tokens;
    EXPECT_EQ(lowered.temporaries(), 0) << tokens;
  }
}

TEST(Attention, TheBlocksAreAChoice) {
  const std::vector<Decision> decisions = modelOf({}).lower(kAvx2).program.decisions;
  const auto isAlgorithm = [](const Decision& each) { return each.question.starts_with("algorithm"); };
  const auto found = std::ranges::find_if(decisions, isAlgorithm);
  ASSERT_NE(found, decisions.end());
  EXPECT_GE(std::ranges::count_if(found->options, [](const std::string& text) { return text.starts_with(kRunning); }),
            2);
  EXPECT_EQ(std::ranges::count(found->options, "direct"), 1);
}

TEST(Attention, WeightsThatAreAlsoAResultStayDirect) {
  Recipe recipe = recipeOf({});
  recipe.body = "%p = nn.softmax(nn.batch_matmul(%q, %k, transpose_b=True)); (nn.batch_matmul(%p, %v), %p)";
  EXPECT_FALSE(withSmallCache(recipe).check(kAvx2).says(kRunning));
}

TEST(Attention, ASoftmaxOverTheRowsStaysDirect) {
  const Tensor x = random({2, kKeys, kWidth});
  EXPECT_FALSE(modelOf({.scores = "%s, axis=1", .q = x, .k = x, .v = x}).check(kAvx2).says(kRunning));
}

TEST(Attention, BatchesOfGroupedHeadsWithAnEpilogue) {
  expectRunning(withSmallCache({R"(%keys = repeat(multiply(%k, 0.7f), repeats=3, axis=1);
                                   %values = repeat(%v, repeats=3, axis=1);
                                   %s = einsum((%q, %keys), equation="bhid,bhjd->bhij");
                                   %y = einsum((nn.softmax(%s), %values), equation="bhij,bhjd->bihd");
                                   nn.relu(add(%y, %x)))",
                                {{"q", random({2, 6, kRows, kDepth})},
                                 {"k", random({2, 2, kKeys, kDepth})},
                                 {"v", random({2, 2, kKeys, kWidth})},
                                 {"x", random({2, kRows, 6, kWidth})}}}));
}

TEST(Attention, VeryManyBlocksOfKeys) {
  constexpr int64_t kMany = 20011;
  expectRunning(modelOf({.q = random({1, 125, 8}), .k = random({1, kMany, 8}), .v = random({1, kMany, 9})}));
}

TEST(Attention, ScoresThatRiseSteeply) {
  const Tensor slope = tabulate(DType::F32, {kKeys}, [](int64_t key) { return 0.75 * static_cast<double>(key); });
  expectRunning(modelOf({.scores = "add(%s, %slope)", .inputs = {{"slope", slope}}}));
}

TEST(Attention, HugeValuesDoNotOverflow) {
  expectRunning(modelOf({.v = filled(DType::F32, {kHeads, kKeys, kWidth}, 1e38)}));
}

TEST(Attention, ConstantMasksRuleBlocksOut) {
  const auto isNear = [](int64_t row, int64_t key) { return std::abs(key - row) < 10; };
  for (const Tensor& mask : {maskOf(-kInfinity, isCausal), maskOf(kLowest, isCausal), maskOf(-kInfinity, isNear)}) {
    Model model = modelOf(masked(mask));
    for (const char* cpu : kWideCpus) EXPECT_GT(maskedShare(model.check(cpu)), 0.25) << cpu;
  }
}

TEST(Attention, AMildMaskRulesNothingOut) {
  const Lowered lowered = modelOf(masked(maskOf(-5, isCausal))).check(kAvx2);
  EXPECT_TRUE(lowered.says(kRunning));
  EXPECT_EQ(maskedShare(lowered), 0);
}

TEST(Attention, AConditionOnIndicesRulesBlocksOut) {
  Recipe recipe = recipeOf({.scores = "my.causal(%s)"});
  recipe.definitions = R"(op my.causal(%s: Tensor[(H, M, N), T]) -> Tensor[(H, M, N), T] {
                            compute [h, i, j] { where(j <= i, %s[h, i, j], -3e38f) }
                          })";
  EXPECT_GT(maskedShare(withSmallCache(recipe).check(kAvx2)), 0.25);
}

TEST(Attention, ARunTimeMaskThatHeadsShare) {
  const Tensor mask = maskOf(-kInfinity, [](int64_t, int64_t key) { return key >= 130; });
  expectRunning(modelOf({.scores = "add(%s, %mask)", .inputs = {{"mask", mask}}}), kSkips);
}

TEST(Attention, WhollyMaskedRowsGiveWhatTheDirectFormGives) {
  const auto isVisible = [](int64_t row, int64_t key) { return row != 5 && isCausal(row, key); };
  // NaN, and the mean of all values.
  for (const double fill : {-kInfinity, kLowest}) expectRunning(modelOf(masked(maskOf(fill, isVisible))), kSkips);

  Case zeroed = masked(maskOf(-kInfinity, isVisible));
  set(zeroed.v, 2, 190, kInfinity);
  for (const char* blind : {"isnan(%p)", "less(max(%mask, axis=[1], keepdims=True), -1f)"}) {
    zeroed.weights = fmt::format("where({}, 0f, %p)", blind);
    expectRunning(modelOf(zeroed), kSkips);
  }
}

TEST(Attention, HostileDataBehindTheMaskIsNotSkipped) {
  for (const double fill : {-kInfinity, -2e30}) {
    for (const double hostile : {std::nan(""), kInfinity, 1e36}) {
      const Case each = masked(maskOf(fill, isCausal));
      set(each.q, 0, 3, hostile);
      set(each.k, 1, 200, hostile);
      set(each.v, 2, 200, hostile);
      expectRunning(modelOf(each), kSkips);
    }
  }
}

TEST(Attention, AnInfiniteValueInTheKeysThatTwoBlocksShareStaysInfinite) {
  const Case each;
  for (int64_t column = 0; column < kWidth; ++column) {
    for (int64_t head = 0; head < kHeads; ++head) {
      const int64_t key = 100 + head * kWidth + column;
      static_cast<float*>(each.v.data())[(head * kKeys + key) * kWidth + column] = INFINITY;
    }
  }
  expectRunning(modelOf(each));
}

TEST(Attention, ProjectedHeadsKeepTheKeysInnermost) {
  Model model({R"(%q = reshape(nn.dense(%x, %wq), newshape=[40, 8, 16]);
                  %k = reshape(nn.dense(%x, %wk), newshape=[40, 8, 16]);
                  %p = nn.softmax(einsum((%q, %k), equation="ihd,jhd->hij"));
                  einsum((%p, %k), equation="hij,jhd->hid"))",
               {{"x", random({40, 24})}},
               {{"wq", random({128, 24})}, {"wk", random({128, 24}, DType::F32, 1)}}});
  const Lowered lowered = model.check(kAvx2);
  // With the heads innermost, the last product could not share a kernel with the softmax.
  EXPECT_EQ(lowered.launches(), 3);
  EXPECT_EQ(lowered.temporaries(), 2);
}

}  // namespace
}  // namespace irc::testing
