#include <gtest/gtest.h>

#include <cmath>
#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "Errors.h"
#include "irc/support/Compare.h"
#include "irc/support/Diagnostic.h"
#include "irc/support/Random.h"
#include "support/Allowance.h"

namespace irc {
namespace {

SourceLoc locOf(const std::string& text, const std::string& word) {
  return {std::make_shared<const Source>(Source{"a.relay", text}), text.find(word), word.size()};
}

Tensor vectorOf(DType dtype, const std::vector<double>& values) {
  return Tensor::fromReals(dtype, {static_cast<int64_t>(values.size())}, values);
}

TEST(Diagnostic, ShowsTheLineTheHintAndTheNotes) {
  const Error failure = error(locOf("one\r\n\té bad x\r\nthree", "bad"), "{} is wrong", 3)
                            .hint("mend it")
                            .note(SourceLoc::named("x.npy"), "from here");
  EXPECT_STREQ(failure.what(),
               "a.relay:2:4: error: 3 is wrong\n  \té bad x\n  \t  ^~~\nhint: mend it\nx.npy: note: from here\n");
}

TEST(Diagnostic, PointsPastTheEndOfTheLastLine) {
  SourceLoc loc = locOf("a\nbc\n", "a");
  loc.offset = 5;
  EXPECT_EQ(loc.str(), "a.relay:2:3");
}

TEST(Diagnostic, ClipsALongLineAndMasksUnprintableBytes) {
  const std::string filler(100'000, 'x');
  const std::string text = error(locOf(filler + "bad\033\xff" + filler, "bad"), "no").what();
  EXPECT_LT(text.size(), 400U);
  EXPECT_NE(text.find("a.relay:1:100001:"), std::string::npos);
  EXPECT_NE(text.find("xbad??x"), std::string::npos);
}

TEST(Diagnostic, KeepsTheEndsOfAHugeMessage) {
  const std::string text = error({}, "first {} last", std::string(100'000, 'x')).what();
  EXPECT_LT(text.size(), 3000U);
  EXPECT_TRUE(text.starts_with("error: first x") && text.ends_with("x last\n")) << text;
}

TEST(Diagnostic, FindsTheNearestName) {
  const std::vector<std::string> names = {"add", "nn.dense", "qnn.dense", "nn.multihead_q", "transpose"};
  EXPECT_EQ(nearestName("multihead_q", names), "nn.multihead_q");
  EXPECT_EQ(nearestName("qnn.dnese", names), "qnn.dense");
  EXPECT_EQ(nearestName("Transpose", names), "transpose");
  EXPECT_EQ(nearestName("trans", names), "transpose");
  EXPECT_EQ(nearestName("softmax", names), std::nullopt);
}

TEST(Allowance, GrowsWithTheModelsOwnCalls) {
  const Allowance allowance;
  const auto spend = [](int inner) {
    for (int i = 0; i < inner; ++i) Allowance::spendCall(true, {});
  };
  for (int i = 0; i < 1000; ++i) {
    Allowance::spendCall(false, {});
    spend(100);
  }
  spend(20'000);
  EXPECT_THROW(spend(1), Error);
}

TEST(Allowance, CountsOnlyWhileTheOutermostLives) {
  const auto spendHalf = [] {
    const Allowance inner;
    Allowance::spendBytes((256 << 20) + 1, {});
  };
  spendHalf();
  const Allowance outer;
  spendHalf();
  EXPECT_REFUSED(spendHalf(), "past the limit");
}

TEST(Tensor, IsZeroedAndAligned) {
  for (const int64_t size : {0, 3, 1 << 20}) {
    const Tensor tensor(DType::F32, {size});
    EXPECT_EQ(reinterpret_cast<uintptr_t>(tensor.data()) % 64, 0U);
    EXPECT_TRUE(size == 0 || tensor.real(size - 1) == 0);
  }
}

TEST(Tensor, RefusesImpossibleShapes) {
  EXPECT_REFUSED(Tensor(DType::F32, {2, -1}), "negative extent");
  EXPECT_REFUSED(Tensor(DType::F32, {0, 1LL << 40, 1LL << 40}), "too large");
  EXPECT_REFUSED(Tensor(DType::F32, Shape(33, 1)), "rank 33");
  EXPECT_REFUSED(Tensor(DType::F32, {6}).reshaped({4}), "(6) as (4)");
}

TEST(Tensor, ConvertsWithoutUndefinedCases) {
  const Tensor bytes = vectorOf(DType::I8, {-1e9, -2.7, NAN, 1e9});
  EXPECT_TRUE(bytes.identical(vectorOf(DType::I8, {-128, -2, 0, 127})));
  EXPECT_EQ(vectorOf(DType::Bool, {0.5}).integer(0), 1);
  EXPECT_EQ(vectorOf(DType::F16, {0.1}).real(0), 0.0999755859375);
  EXPECT_EQ(vectorOf(DType::BF16, {257}).real(0), 256);
  const int64_t odd[] = {(1LL << 60) + 1};
  EXPECT_EQ(Tensor::fromIntegers(DType::I64, {}, odd).integer(0), odd[0]);
}

TEST(Compare, ScalesItsToleranceByTheLargestTypicalValue) {
  const Tensor want = vectorOf(DType::F32, {1000, 16, NAN, INFINITY});
  EXPECT_EQ(difference(vectorOf(DType::F32, {1000.1, 16.009, NAN, INFINITY}), want), "");
  EXPECT_EQ(difference(vectorOf(DType::F32, {1000, 16.02, NAN, INFINITY}), want),
            "1 of 4 values differ; the worst, at (1), is 16.02 where 16 is expected");
  EXPECT_NE(difference(vectorOf(DType::F32, {1000, 16, 0, INFINITY}), want), "");
  EXPECT_NE(difference(vectorOf(DType::F32, {1000, 16, NAN, 3e38}), want), "");
  EXPECT_NE(difference(vectorOf(DType::F64, {1000, 16, NAN, INFINITY}), want), "");
}

/// Whether `values` still agree once the first is off by `error`.
bool toleratesError(std::vector<double> values, double error) {
  const Tensor want = Tensor::fromReals(DType::F32, {std::ssize(values)}, values);
  values[0] += error;
  return difference(Tensor::fromReals(DType::F32, want.shape(), values), want).empty();
}

TEST(Compare, IsNotLoosenedByAMask) {
  const Tensor scores = randomTensor(DType::F32, {1000}, 1);
  for (const double mask : {-1e4, -1e9, double{std::numeric_limits<float>::lowest()}}) {
    EXPECT_FALSE(toleratesError({0, mask, mask}, 1e-3)) << mask;
    for (const int64_t unmasked : {999, 500, 100}) {
      std::vector<double> values;
      for (int64_t i = 0; i < scores.size(); ++i) values.push_back(scores.real(i) + (i < unmasked ? 0 : mask));
      EXPECT_FALSE(toleratesError(values, 1e-3)) << mask << " after " << unmasked;
    }
  }
}

TEST(Compare, IsNotTightenedByZeros) {
  const Tensor sums = randomTensor(DType::F32, {1000}, 1, -9000, 1000);
  std::vector<double> rectified{0};
  for (int64_t i = 0; i < sums.size(); ++i) rectified.push_back(std::max(sums.real(i), 0.0));
  EXPECT_TRUE(toleratesError(rectified, 0.005));
  EXPECT_FALSE(toleratesError(rectified, 0.02));
}

TEST(Compare, JudgesByNormIfAsked) {
  const Tensor want = vectorOf(DType::F32, {3, 4, 0, -INFINITY, NAN});
  const Tensor got = vectorOf(DType::F32, {3, 4, 0.5, -INFINITY, NAN});
  EXPECT_EQ(difference(got, want, {.norm = 0.11}), "");
  EXPECT_EQ(difference(got, want, {.norm = 0.09}), "norm(got - want) / norm(want) is 0.1, above the tolerance of 0.09");
  EXPECT_NE(difference(vectorOf(DType::F32, {3, NAN, 0, -INFINITY, NAN}), want, {.norm = 9}), "");
  EXPECT_NE(difference(vectorOf(DType::F32, {3, 4, 0, 0, NAN}), want, {.norm = 9}), "");
  EXPECT_EQ(difference(vectorOf(DType::I8, {30, 41}), vectorOf(DType::I8, {30, 40}), {.norm = 0.03}), "");
  EXPECT_EQ(difference(vectorOf(DType::F64, {1.01e200}), vectorOf(DType::F64, {1e200}), {.norm = 0.02}), "");
  EXPECT_EQ(difference(vectorOf(DType::F32, {0}), vectorOf(DType::F32, {0}), {.norm = 0}), "");
  EXPECT_NE(difference(vectorOf(DType::F32, {1e-9}), vectorOf(DType::F32, {0}), {.norm = 9}), "");
}

TEST(Compare, HoldsIntegersExactUnlessToldOtherwise) {
  const int64_t values[] = {1LL << 60, (1LL << 60) + 1};
  const Tensor first = Tensor::fromIntegers(DType::I64, {}, {values, 1});
  const Tensor second = Tensor::fromIntegers(DType::I64, {}, {values + 1, 1});
  EXPECT_NE(difference(first, second), "");
  EXPECT_EQ(difference(first, second, {.absolute = 1}), "");
}

TEST(Random, RepeatsForASeedAndCoversTheRange) {
  const Tensor bytes = randomTensor(DType::I8, {10'000}, 1);
  EXPECT_TRUE(bytes.identical(randomTensor(DType::I8, {10'000}, 1)));
  EXPECT_FALSE(bytes.identical(randomTensor(DType::I8, {10'000}, 2)));
  const std::span<int8_t> values = bytes.elements<int8_t>();
  EXPECT_EQ(std::set<int8_t>(values.begin(), values.end()).size(), 256U);
}

}  // namespace
}  // namespace irc
