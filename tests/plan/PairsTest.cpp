#include <cmath>
#include <limits>
#include <regex>

#include "Lowering.h"
#include "codegen/Emit.h"

namespace irc::testing {
namespace {

constexpr const char* kCrosses = "crosses pairs";
constexpr int64_t kRows = 101;
constexpr int64_t kTerms = 396;
constexpr int64_t kColumns = 1008;

/// `data` with each element of row i and column j multiplied by `factor(i, j)`.
Tensor scaled(const Tensor& data, const std::function<double(int64_t, int64_t)>& factor) {
  const int64_t width = data.shape().back();
  return tabulate(DType::F32, data.shape(), [&](int64_t i) { return data.real(i) * factor(i / width, i % width); });
}

Model product(const Tensor& x, const Tensor& w) { return Model({"nn.matmul(%x, %w)", {{"x", x}}, {{"w", w}}}); }

/// The largest error of crossed pairs, as a share of the sum of the magnitudes of that result's terms.
double worstError(const Tensor& x, const Tensor& w) {
  Model model = product(x, w);
  const Lowered lowered = model.lower(kZen3);
  EXPECT_TRUE(lowered.says(kCrosses));
  const Tensor got = model.run(lowered, kZen3)[0];
  const std::vector<Tensor> size = Model({"nn.matmul(abs(%x), abs(%w))", {{"x", x}}, {{"w", w}}}).expected();
  double worst = 0;
  for (int64_t i = 0; i < got.size(); ++i) {
    const double error = distance(got, model.expected()[0], i);
    worst = std::max(worst, error == 0 ? 0 : error / size[0].real(i));
  }
  return worst;
}

TEST(CrossedPairs, RunOnlyWhereAddersAreSeparateAndFillTheRegisters) {
  Model model = product(random({kRows, kTerms}), random({kTerms, kColumns}));
  const Lowered zen3 = model.check(kZen3);
  EXPECT_TRUE(zen3.says(kCrosses));
  EXPECT_EQ(zen3.launches(), 1);
  EXPECT_EQ(zen3.temporaries(), 0);
  EXPECT_EQ(zen3.accumulators(8, "packed"), 10);
  EXPECT_FALSE(model.lower(kAvx2).says(kCrosses));
  EXPECT_FALSE(product(random({3, kTerms}), random({kTerms, kColumns})).lower(kZen3).says(kCrosses));
}

TEST(CrossedPairs, LeaveZen4sAddersFreeOfBroadcasts) {
  constexpr const char* kZen4 = "znver4";
  Model model = product(random({96, 512}), random({512, 1024}));
  const Lowered lowered = model.check(kZen4);
  ASSERT_TRUE(lowered.says(kCrosses));
  const std::string assembly =
      codegen::assemblyText(lowered.program, codegen::describeTarget(kZen4, 1, "x86_64-linux-gnu"));
  // A multiply-add and an addition each take the same number from memory.
  EXPECT_TRUE(std::regex_search(assembly, std::regex(R"(vfmadd231ps\s(\S+\{1to16\}).*\n(.*\n){0,8}\svaddps\s\1)")));
}

TEST(CrossedPairs, ScaleNewRowsOnEachCallAndForEachBlock) {
  Model model({"nn.dense(nn.relu(nn.dense(%x, %w)), %w)", {{"x", random({6, 61, 512})}}, {{"w", random({512, 512})}}});
  Model ragged = product(random({kRows, kTerms}), random({kTerms, 1003}));
  for (const int threads : {1, 2, 3}) {
    model.threads = threads;
    EXPECT_TRUE(model.check(kZen3).says(kCrosses)) << threads;
  }
  Model oneBlock(
      {"nn.matmul(nn.relu(nn.matmul(%x, %w)), %w)", {{"x", random({41, 1536})}}, {{"w", random({1536, 1536})}}});
  EXPECT_TRUE(oneBlock.check(kZen3).says(kCrosses));
  ragged.threads = 1;
  EXPECT_TRUE(ragged.check(kZen3).says(kCrosses));
}

TEST(CrossedPairs, ServeHeadsAndPointwiseConvolutions) {
  Model heads({"nn.multihead_q(%x, %w, %b, heads=16)",
               {{"x", random({2, 31, 256})}},
               {{"w", random({256, 1024})}, {"b", random({1024})}}});
  Model pointwise({"nn.relu(nn.conv2d(%x, %w * %gain, strides=[2, 2]))",
                   {{"x", random({1, 320, 27, 23})}},
                   {{"w", random({1024, 320, 1, 1})}, {"gain", random({1024, 1, 1, 1})}}});
  for (const char* cpu : {kZen3, kAvx512}) {
    EXPECT_TRUE(heads.check(cpu).says(kCrosses)) << cpu;
    EXPECT_TRUE(pointwise.check(cpu).says(kCrosses)) << cpu;
  }
}

TEST(CrossedPairs, KeepTheirAccuracyWhateverTheScalesOfRowsTermsAndColumns) {
  const auto ofTerm = [](int64_t k) { return std::pow(10.0, k % 9 - 4); };
  const Tensor x = scaled(random({kRows, kTerms}), [&](int64_t row, int64_t k) {
    return row == 5 ? 0 : std::pow(10.0, row % 37 - 18) * ofTerm(k);
  });
  const Tensor w = scaled(random({kTerms, kColumns}), [&](int64_t k, int64_t column) {
    return k == 7 || column == 9 ? 0 : std::pow(10.0, column % 11 - 5) / ofTerm(k);
  });
  EXPECT_LT(worstError(x, w), 1e-6);
}

TEST(CrossedPairs, KeepTheirAccuracyOnPositiveAndSparseData) {
  const Tensor x = tabulate(DType::F32, {kRows, kTerms}, [](int64_t i) {
    const int64_t row = i / kTerms;
    return row % 2 == 0 ? 1 + i % 7 * 0.1 : i % kTerms / 8 == row ? 1000 : 0;
  });
  EXPECT_LT(worstError(x, random({kTerms, kColumns})), 2e-6);
}

TEST(CrossedPairs, GiveOneHotRowsTheTablesOwnRows) {
  const Tensor x = tabulate(DType::F32, {kRows, kTerms}, [](int64_t i) { return i % kTerms == i / kTerms * 3; });
  EXPECT_EQ(worstError(x, random({kTerms, kColumns})), 0);
}

TEST(CrossedPairs, LetNoLargeFeatureSpoilAResultThatIgnoresIt) {
  const auto isIgnored = [](int64_t k, int64_t column) { return k < 3 && column % 4 == 0; };
  const Tensor w = scaled(random({kTerms, kColumns}), [&](int64_t k, int64_t n) { return isIgnored(k, n) ? 0 : 0.03; });
  const Tensor x = scaled(random({kRows, kTerms}), [](int64_t row, int64_t k) {
    return k < 3 && row % 2 == 0 ? std::pow(10.0, row / 2 % 39) : 1;
  });
  EXPECT_LT(worstError(x, w), 5e-6);
}

TEST(CrossedPairs, KeepTheirAccuracyWhereTheGuardHasNoSlack) {
  constexpr int64_t kSweptRows = 200;
  constexpr int64_t kDeep = 1536;
  const auto nearOne = [](const Shape& shape) {
    const Tensor noise = random(shape);
    return tabulate(DType::F32, shape,
                    [&](int64_t i) { return std::copysign(1.0, noise.real(i)) + noise.real(i) / 50; });
  };
  // Each row starts with a larger product than the last, until the guard doubts it.
  const Tensor x = scaled(nearOne({kSweptRows, kDeep}), [](int64_t row, int64_t k) {
    return k < 2 ? 8 * std::pow(1.012, row) : k / 4 % 2 == 0 ? 1 : 0;
  });
  // In half of the columns, the data meets only weights that are just above a threshold for faint ones.
  for (const double weak : {0.13, 0.52}) {
    const Tensor w = scaled(nearOne({kDeep, 512}), [&](int64_t k, int64_t column) {
      return k < 4 && column < 4 ? 12 : k / 4 % 2 == column / 16 % 2 ? weak : 2 - weak;
    });
    EXPECT_LT(worstError(x, w), 1e-5) << weak;
  }
}

TEST(CrossedPairs, LeaveAColumnOfWholeNumbersDirect) {
  const Tensor w = random({kTerms, kColumns});
  for (int64_t k = 0; k < kTerms; ++k) w.elements<float>()[k * kColumns + 17] = static_cast<float>(1 + k % 3);
  EXPECT_FALSE(product(random({kRows, kTerms}), w).lower(kZen3).says(kCrosses));
}

TEST(CrossedPairs, KeepInfinitiesAndNaNToTheirRows) {
  const Tensor x = random({kRows, kTerms});
  x.elements<float>()[kTerms + 4] = INFINITY;
  x.elements<float>()[2 * kTerms + 7] = -INFINITY;
  x.elements<float>()[3 * kTerms + 1] = NAN;
  EXPECT_TRUE(product(x, random({kTerms, kColumns})).check(kZen3).says(kCrosses));
}

TEST(CrossedPairs, LeaveUnevenWeightsDirect) {
  const Tensor dense = random({kTerms, kColumns});
  const std::function<double(int64_t, int64_t)> shapes[] = {
      [](int64_t k, int64_t column) { return k == column % kTerms ? 1 : 0; },
      [](int64_t k, int64_t column) { return k <= column ? 1 : 0; },
      [](int64_t k, int64_t column) { return std::exp(-std::abs(k - column % kTerms) / 8.0); },
      [](int64_t k, int64_t column) { return column == 500 && k != 3 ? 0 : 1; },
      [](int64_t k, int64_t column) { return k + column == 0 ? std::numeric_limits<double>::infinity() : 1; }};
  for (const auto& shape : shapes) {
    EXPECT_TRUE(product(random({kRows, kTerms}), scaled(dense, shape)).lower(kZen3).says("too uneven"));
  }
}

}  // namespace
}  // namespace irc::testing
