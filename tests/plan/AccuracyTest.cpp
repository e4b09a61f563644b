#include <cmath>

#include "Lowering.h"

namespace irc::testing {
namespace {

constexpr int64_t kChannels = 32;
constexpr int64_t kSide = 27;

/// The largest error of `call`, as a share of the sum of the magnitudes of that result's terms.
double worstError(const std::string& call, const Tensor& x, const Tensor& w, const char* remark) {
  const auto modelOf = [&](const char* data, const char* weights) {
    return Model({fmt::format(fmt::runtime(call), data, weights), {{"x", x}}, {{"w", w}}});
  };
  Model model = modelOf("%x", "%w");
  const Tensor sizes = modelOf("abs(%x)", "abs(%w)").expected()[0];
  double worst = 0;
  for (const char* cpu : kWideCpus) {
    const Lowered lowered = model.lower(cpu);
    EXPECT_TRUE(lowered.says(remark)) << cpu;
    const Tensor got = model.run(lowered, cpu)[0];
    for (int64_t i = 0; i < got.size(); ++i) {
      const double error = distance(got, model.expected()[0], i);
      if (error > 0) worst = std::max(worst, std::isfinite(sizes.real(i)) ? error / sizes.real(i) : HUGE_VAL);
    }
  }
  return worst;
}

/// Random data, with `change(pixel, value)` in each channel.
double winogradError(const std::function<double(int64_t, double)>& change) {
  const Tensor noise = random({1, kChannels, kSide, kSide});
  const Tensor x =
      tabulate(DType::F32, noise.shape(), [&](int64_t i) { return change(i % (kSide * kSide), noise.real(i)); });
  return worstError("nn.conv2d({}, {}, padding=[1, 1])", x, random({kChannels, kChannels, 3, 3}), "uses Winograd");
}

TEST(WinogradGuard, KeepsFillValuesAndNaNToTheirWindows) {
  for (const double fill : {-9999.0, 1e20, std::nan("")}) {
    EXPECT_LT(winogradError([&](int64_t pixel, double x) { return pixel % 101 == 60 ? fill : x; }), 2e-6) << fill;
  }
}

TEST(WinogradGuard, GivesAnEmptyWindowAnExactZero) {
  for (const double scale : {1.0, 1e-25}) {
    EXPECT_LT(winogradError([&](int64_t pixel, double x) { return pixel % kSide < 14 ? 0 : scale * x; }), 2e-6);
  }
}

TEST(WinogradGuard, HoldsAlongLinesOfAnyTapsAndDilation) {
  constexpr int64_t kLength = 403;
  const Tensor noise = random({1, 64, kLength});
  const Tensor x = tabulate(DType::F32, noise.shape(), [&](int64_t i) {
    const int64_t step = i % kLength;
    return step == 60 ? 1e20 : step == 150 ? std::nan("") : step / 50 == 5 ? 0 : noise.real(i);
  });
  for (const auto& [taps, dilation] : {std::pair(3, 1), std::pair(5, 2), std::pair(11, 3)}) {
    const std::string call = fmt::format("nn.conv1d({{}}, {{}}, padding=[4, 1], dilation=[{}])", dilation);
    EXPECT_LT(worstError(call, x, random({64, 64, taps}), "uses Winograd"), 2e-6) << taps;
  }
}

TEST(WinogradLines, RoundLeastWithThreeTaps) {
  const auto error = [](int64_t taps) {
    return worstError("nn.conv1d({}, {})", random({1, 128, 403}), random({128, 128, taps}), "uses Winograd");
  };
  EXPECT_LT(1.5 * error(3), error(4));
}

TEST(WinogradGuard, LeavesWholeNumbersAndSparseFiltersDirect) {
  const Shape filters{kChannels, kChannels, 3, 3};
  const Tensor counts = tabulate(DType::F32, {1, kChannels, kSide, kSide}, [](int64_t i) { return i * i % 5; });
  const Tensor signs = tabulate(DType::F32, filters, [](int64_t i) { return i * i % 7 < 3 ? -1 : 1; });
  EXPECT_EQ(worstError("nn.conv2d({}, {})", counts, signs, "too uneven"), 0);
  const Tensor noise = random(filters);
  const Tensor crosses = tabulate(DType::F32, filters, [&](int64_t i) { return i % 9 % 2 * noise.real(i); });
  EXPECT_LT(worstError("nn.conv2d({}, {})", counts, crosses, "too uneven"), 1e-6);
}

TEST(WinogradGuard, ChecksWeightsThatAreComputedOnce) {
  Model model({"nn.conv2d(%x, %w - mean(%w, axis=[1, 2, 3], keepdims=True))",
               {{"x", random({1, 128, 14, 14})}},
               {{"w", random({512, 128, 3, 3})}}});
  EXPECT_TRUE(model.check(kAvx2).says("uses Winograd"));
}

TEST(Grids, RoundNoWeightAwayBesideAVeto) {
  const Tensor bytes = tabulate(DType::U8, {16, 64}, [](int64_t i) { return i % 64 < 40 ? 0 : i % 3; });
  const Tensor noise = random({8, 64});
  for (const int64_t vetoes : {1, 40}) {
    const Tensor w = tabulate(DType::F32, {8, 64}, [&](int64_t i) { return i % 64 < vetoes ? -1e9 : noise.real(i); });
    EXPECT_LT(worstError("nn.dense(cast({}, dtype=\"float32\"), {})", bytes, w, "not on an even grid"), 1e-6);
  }
}

TEST(Grids, KeepLargeWholeNumbersApart) {
  const Tensor bytes = tabulate(DType::U8, {16, 64}, [](int64_t i) { return i % 3 == 0; });
  const Tensor w = tabulate(DType::F32, {8, 64}, [](int64_t i) { return 200'000 + i % 2; });
  EXPECT_EQ(worstError("nn.dense(cast({}, dtype=\"float32\"), {})", bytes, w, "not on an even grid"), 0);
}

TEST(LongSums, AddInBlocksInEveryLayout) {
  constexpr int64_t kLength = 100'003;
  const double term = 0.7F;
  const std::tuple<const char*, Shape, double> cases[] = {
      {"sum(%x, axis=[0])", {kLength, 40}, term * kLength},
      {"sum(%x, axis=[1])", {40, kLength}, term * kLength},
      {"sum(%x, axis=[0, 2])", {kLength / 10, 40, 9}, term * 90'000},
      {"nn.matmul(%x, %x, transpose_a=True)", {kLength, 33}, term * term * kLength},
      {"nn.global_avg_pool2d(%x, layout=\"NHWC\")", {1, 300, 301, 40}, term},
      {"cumsum(%x, axis=0)", {kLength, 3}, term * kLength}};
  for (const auto& [body, shape, last] : cases) {
    const Model model({body, {{"x", filled(DType::F32, shape, term)}}});
    for (const char* cpu : kAllCpus) {
      const Tensor got = model.run(model.lower(cpu), cpu)[0];
      EXPECT_NEAR(got.real(got.size() - 1) / last, 1, 1e-5) << body << " for " << cpu;
    }
  }
}

}  // namespace
}  // namespace irc::testing
