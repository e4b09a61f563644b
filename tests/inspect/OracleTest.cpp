#include <gtest/gtest.h>

#include <cmath>
#include <string>
#include <vector>

#include "inspect/Oracle.h"
#include "irc/driver/Compiler.h"

namespace irc::inspect {
namespace {

using Reals = std::vector<double>;

constexpr const char* kOperators = R"(
op over_sum(%x: Tensor[(M, K), T]) -> Tensor[(M), T] { compute [m] { 1f / sum(k < K) { %x[m, k] } } }
op floor_of_sum(%x: Tensor[(M, K), T]) -> Tensor[(M), int32] {
  compute [m] { cast(floor(sum(k < K) { %x[m, k] }), dtype="int32") }
}
op exp_less_one(%x: Tensor[(M, K), T]) -> Tensor[(M), T] { compute [m] { exp(%x[m, 0]) - 1f } }
)";

/// `body` computes a vector from `%x`, whose rows are `rows`, and from their sums `%s`.
bool accepts(const std::string& body, const std::vector<Reals>& rows, const Reals& output,
             const Latitude& latitude = {}) {
  static const Compiler kCompiler;
  const Shape shape = {std::ssize(rows), std::ssize(rows[0])};
  const FunctionRef fn =
      kCompiler
          .parse(fmt::format("{} def @main(%x: Tensor[{}, float32]) {{ %s = sum(%x, axis=[1]); {} }}", kOperators,
                             shapeText(shape), body))
          .entry();
  Reals input;
  for (const Reals& row : rows) input.insert(input.end(), row.begin(), row.end());
  const Tensor outputs[] = {Tensor::fromReals(fn->resultType().dtype(), {std::ssize(output)}, output)};
  return !Oracle(*fn, {Tensor::fromReals(DType::F32, shape, input)}, latitude).judge(outputs);
}

TEST(Oracle, WantsExactArithmeticExact) {
  EXPECT_TRUE(accepts("max(%x, axis=[1]) + 1f", {{1}}, {2}));
  EXPECT_FALSE(accepts("max(%x, axis=[1]) + 1f", {{1}}, {2.0000003}));
}

TEST(Oracle, AllowsRoundingInSumsAndNoMore) {
  EXPECT_TRUE(accepts("%s", {{1.5, 1.5, 3}}, {6.000001}));
  EXPECT_FALSE(accepts("%s", {{1.5, 1.5, 3}}, {6.0003}));
  EXPECT_FALSE(accepts("%s", {{1, 2, 3}}, {6.000001}));
  EXPECT_TRUE(accepts("%s", {{1e8, 1, -1e8}}, {1}));
  EXPECT_TRUE(accepts("%s", {{1e8, 1, -1e8}}, {0}));
}

TEST(Oracle, AllowsAnOverflowOnlyWhereSomeOrderGivesOne) {
  const std::vector<Reals> rows = {{3e38, -3e38, 3e38}, {1e38, -1e38, 1e38}};
  EXPECT_TRUE(accepts("%s", rows, {HUGE_VAL, 1e38}));
  EXPECT_FALSE(accepts("%s", rows, {3e38, HUGE_VAL}));
  EXPECT_FALSE(accepts("%s", {{1, HUGE_VAL}}, {NAN}));
  // Rounded, the products are infinities that give NaN. Fused into the sum, the second one does not overflow.
  const std::string dense = "reshape(nn.dense(%x, const([[2f, -2f]])), newshape=[-1])";
  EXPECT_TRUE(accepts(dense, {{3e38, 3e38}}, {HUGE_VAL}));
  EXPECT_FALSE(accepts(dense, {{3e37, 3e37}}, {HUGE_VAL}));
}

TEST(Oracle, KeepsANaNToItsOwnWindows) {
  // The NaN is only in the windows of results 0 and 1, though a Winograd tile would also hold result 2.
  const std::string body = R"(
    %windows = nn.conv2d(reshape(%x, newshape=[1, 1, 1, 5]), ones(shape=[1, 1, 3, 3], dtype="float32"), padding=[1, 1]);
    %above = cast(reshape(%windows, newshape=[5]) > 0f, dtype="float32");
    take(%above, const([2]), axis=0) - take(%above, const([4]), axis=0))";
  EXPECT_TRUE(accepts(body, {{NAN, 1, 1, 1, 1}}, {0}));
  EXPECT_FALSE(accepts(body, {{NAN, 1, 1, 1, 1}}, {-1}));
}

TEST(Oracle, AllowsAStepOnlyOnABoundary) {
  for (const char* stepped : {"floor(%s)", "floor_of_sum(%x)"}) {
    EXPECT_TRUE(accepts(stepped, {{1.5, 1.5, 3}}, {5})) << stepped;
    EXPECT_FALSE(accepts(stepped, {{1.5, 1.5, 3}}, {1})) << stepped;
    EXPECT_FALSE(accepts(stepped, {{1, 2, 3.5}}, {5})) << stepped;
  }
}

TEST(Oracle, LeavesAQuantizersWholeNumbersExact) {
  const std::string quantized = R"(qnn.quantize(%s, 0.5f, 5, out_dtype="int8"))";
  EXPECT_TRUE(accepts(quantized, {{1, 2.1}}, {11}));
  EXPECT_FALSE(accepts(quantized, {{1, 2.1}}, {10}));
  EXPECT_TRUE(accepts(quantized, {{1, 2.25}}, {11}));
  EXPECT_TRUE(accepts(quantized, {{1, 2.25}}, {12}));
  const Latitude oneStep{.anyRounding = true, .integerSteps = 1};
  EXPECT_TRUE(accepts(quantized, {{1, 2.1}}, {10}, oneStep));
  EXPECT_FALSE(accepts(quantized, {{1, 2.1}}, {9}, oneStep));
}

TEST(Oracle, FindsSeveralTiesThatFallOneWay) {
  // Only the last result needs four of the 40 ties to go down and one to go up.
  const std::string body = R"(
    %below = cast(%s < 3f, dtype="float32");
    %first = strided_slice(%below, begin=[0], end=[5], strides=[1]);
    concatenate((%below, min(abs(%first - const([0f, 0f, 0f, 0f, 1f])), keepdims=True))))";
  Reals output(41, 1);
  output[4] = 0;
  EXPECT_TRUE(accepts(body, std::vector<Reals>(40, {1.5, 1.5}), output));
}

// The first row's sum is 1e-8, or 0 if it is added from the left. The second's is 4 in any order.
const std::vector<Reals> kCancelling = {{1, 1e-8, -1}, {1, 1, 2}};

TEST(Oracle, AllowsAnyQuotientOnlyWhereTheDivisorMayBeZero) {
  for (const char* reciprocal : {"1f / %s", "2f / (abs(%s) * 2f)", "over_sum(%x)"}) {
    EXPECT_TRUE(accepts(reciprocal, kCancelling, {HUGE_VAL, 0.25})) << reciprocal;
    EXPECT_TRUE(accepts(reciprocal, kCancelling, {3e9, 0.25})) << reciprocal;
    EXPECT_FALSE(accepts(reciprocal, kCancelling, {1e8, 0.251})) << reciprocal;
    EXPECT_FALSE(accepts(reciprocal, kCancelling, {1e8, HUGE_VAL})) << reciprocal;
  }
  EXPECT_TRUE(accepts("floor_divide(%s, %s)", kCancelling, {NAN, 1}));
  EXPECT_FALSE(accepts("floor_divide(%s, %s)", kCancelling, {1, NAN}));
  EXPECT_TRUE(accepts("log(abs(%s))", kCancelling, {-HUGE_VAL, std::log(4)}));
}

TEST(Oracle, FindsAZeroThatLaterArithmeticMakes) {
  EXPECT_TRUE(accepts("1f / (%s - 4f)", {{1, 1, 2.0000005}}, {HUGE_VAL}));
  EXPECT_FALSE(accepts("1f / (%s - 4f)", {{1, 1, 2.5}}, {HUGE_VAL}));
}

TEST(Oracle, LetsOneZeroStayWhileAnotherSumReachesIt) {
  const std::string noneAbove = R"(cast(max(abs(%s), keepdims=True) > 0f, dtype="float32"))";
  EXPECT_TRUE(accepts(noneAbove, {{1, 1e-8, -1}, {1, 0, -1}}, {0}));
  EXPECT_FALSE(accepts(noneAbove, {{1, 0.01, -1}, {1, 0, -1}}, {0}));
}

TEST(Oracle, BoundsWhatASmallDivisorAmplifies) {
  const std::vector<Reals> rows = {{1, 0x1p-9, -1}};
  EXPECT_TRUE(accepts("1f / %s", rows, {512.5}));
  EXPECT_FALSE(accepts("1f / %s", rows, {600}));
  // A sum that may be zero is still a small one, and a bounded function of its reciprocal is still bounded.
  EXPECT_FALSE(accepts("%s * 2f", kCancelling, {0.01, 8}));
  EXPECT_TRUE(accepts("tanh(1f / %s)", kCancelling, {-1, std::tanh(0.25)}));
  EXPECT_FALSE(accepts("tanh(1f / %s)", kCancelling, {100, std::tanh(0.25)}));
}

TEST(Oracle, FollowsAMathFunctionsErrorThroughItsOperator) {
  EXPECT_TRUE(accepts("exp_less_one(%x)", {{1e-6}}, {1.2e-6}));
  EXPECT_FALSE(accepts("exp_less_one(%x)", {{1e-6}}, {2e-5}));
}

}  // namespace
}  // namespace irc::inspect
