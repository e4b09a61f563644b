#include <cmath>
#include <random>

#include "Graphs.h"
#include "passes/Expand.h"
#include "passes/FakeQuantToInteger.h"

namespace irc::test {
namespace {

constexpr Tolerance kOneStep{0.0, 1.0};
const std::string kClosing = R"(0.043f, -9, out_dtype="int8")";

/// Quantizes `real`, a formula over the dequantized inputs %a and %b, and the weights below.
std::string region(const std::string& real, const std::string& closing = kClosing) {
  return fmt::format(R"(
    op my.bend(%v: Tensor[S, T]) -> Tensor[S, T] {{ %v * tanh(%v) }}
    def @main(%qa: Tensor[(2, 3, 8, 8), int8], %qb: Tensor[(2, 3, 8, 8), int8], %float: Tensor[(8), float32]) {{
      let %a = qnn.dequantize(%qa, 0.031f, 5);
      let %b = qnn.dequantize(%qb, 0.017f, -12);
      let %scales = const([0.011f, 0.004f]);
      let %kernel = const([[[[100]], [[-37]], [[4]]], [[[-128]], [[127]], [[61]]]], int8);
      let %matrix = const([[9, -80, 3, 44, -7, 127, 0, 15], [-60, 2, 31, -128, 77, 8, -19, 50]], int8);
      let %bias = qnn.dequantize(const([1500, -9000]), %scales * 0.031f, 0, axis=0);
      qnn.quantize({}, {})
    }})",
                     real, closing);
}

Outcome converted(const std::string& real, const Tolerance& tolerance, const std::string& closing = kClosing) {
  return transform(region(real, closing), {fakeQuantToInteger}, tolerance);
}

TEST(FakeQuant, AUnaryFunctionIsOneOperatorWithTheClosingParameters) {
  for (const std::string name : {"rsqrt", "sqrt", "exp", "log", "erf", "tanh", "sigmoid", "abs"}) {
    const Outcome outcome = converted(name + "(%a)", kExact);
    EXPECT_NE(printRelay(outcome.module).find("qnn." + name + "(%qa, 0.031f, 5, 0.043f, -9)"), std::string::npos);
    EXPECT_EQ(outcome.outline(), "qnn." + name);
  }
  const std::string text = printRelay(transform(region("rsqrt(%a)"), {fakeQuantToInteger, expandOps}).module);
  EXPECT_EQ(text.find("qnn.rsqrt"), std::string::npos);
  EXPECT_NE(text.find("rsqrt("), std::string::npos);
}

TEST(FakeQuant, AUnaryFunctionMayHaveItsParametersAsInputs) {
  const std::string closing = R"(abs(take(%float, 0)), -9, out_dtype="int8")";
  EXPECT_EQ(converted("tanh(%a)", kExact, closing).count("qnn.tanh"), 1);
  EXPECT_TRUE(converted("%a + %b", kExact, closing).says("the scale of qnn.quantize is not a constant"));
}

TEST(FakeQuant, AnElementwiseChainKeepsExactlyItsResult) {
  for (const std::string rounding : {"", R"(, rounding="TOEVEN")"}) {
    // Twice the input's scale puts every other value on a tie.
    for (const std::string closing : {R"(0.062f, -9, out_dtype="int8")", R"(0.043f, 77, out_dtype="uint8")"}) {
      for (const char* real :
           {"%a", "abs(%a)", "nn.relu(%a)", "%a + %a", "%a * 1.5f + 0.2f", "my.bend(%a)",
            "clip(sqrt(%a), a_min=0f, a_max=1f)", "%a - qnn.dequantize(const(7, int8), 0.3f, 2)",
            R"(%a + qnn.dequantize(qnn.quantize(tanh(%a), 0.01f, 3, out_dtype="int8"), 0.01f, 3))"}) {
        converted(real, kExact, closing + rounding);
      }
    }
  }
}

TEST(FakeQuant, MovesAndClampsAreExact) {
  const std::string same = R"(0.031f, 5, out_dtype="int8")";
  EXPECT_EQ(converted("%a", kExact, same).outline(), "");
  EXPECT_EQ(converted("nn.relu(%a)", kExact, same).outline(), "clip");
  for (const char* real :
       {"transpose(reshape(%a, newshape=[6, 64]), axes=[1, 0])", "split(%a, indices_or_sections=2).1",
        "nn.max_pool2d(clip(%a, a_min=-1.3f, a_max=0.7f), pool_size=[3, 3], padding=[1, 1], strides=[2, 2])",
        "max(minimum(%a, 1f), axis=[0])", "nn.pad(%a, 0f, pad_width=[[0, 0], [0, 0], [1, 1], [0, 2]])",
        "nn.pad(%a, 0.4f, pad_width=[[0, 0], [0, 0], [1, 1], [0, 2]])", "take(%a, const([1, 0]), axis=1)",
        R"(nn.upsampling(%a, scale_h=2f, scale_w=2f))"}) {
    EXPECT_EQ(converted(real, kExact, same).count("qnn.dequantize"), 0) << real;
    converted(real, kExact);
    converted(real, kExact, R"(0.062f, 100, out_dtype="uint8", rounding="TOEVEN")");
  }
  // Three channels leave a block of four to be filled up with zeros.
  converted(R"(layout_transform(%a, src_layout="NCHW", dst_layout="NCHW4c"))", kExact, same);
  EXPECT_EQ(converted(R"(layout_transform(%a, src_layout="NCHW", dst_layout="NHWC"))", kExact, same).outline(),
            "layout_transform");
  EXPECT_TRUE(converted("nn.relu(%float)", kExact, R"(max(%b), -9, out_dtype="int8")")
                  .says("does not start at a qnn.dequantize"));
  // The last window lies wholly in the padding.
  converted("nn.max_pool2d(%a, pool_size=[1, 1], strides=[4, 4], ceil_mode=True)", kExact,
            R"(0.1f, 3, out_dtype="int8")");
}

TEST(FakeQuant, AScaleThatMayReverseTheOrderKeepsItsResult) {
  // The last one is negative too, but only at run time.
  for (const std::string scale : {"-0.031f", "0f", "-0.01f - abs(take(%float, 0)) * 0.02f"}) {
    const std::string input = "qnn.dequantize(%qa, " + scale + ", 5)";
    for (const char* form :
         {"nn.max_pool2d({}, pool_size=[2, 2])", "nn.relu({})", "clip({}, a_min=-1f, a_max=0.5f)",
          "tanh(nn.max_pool2d({}, pool_size=[2, 2]))", "exp(min({}, axis=[1]))", "nn.relu({} + %b)"}) {
      for (const std::string& closing : {kClosing, "-" + kClosing}) {
        converted(fmt::format(fmt::runtime(form), input), kExact, closing);
      }
    }
  }
  converted("max(nn.relu(%a + %b), axis=[1])", kExact, "-" + kClosing);
  EXPECT_EQ(converted("tanh(max(%a, axis=[1]))", kExact).outline(), "max qnn.tanh");
  EXPECT_EQ(converted("tanh(qnn.dequantize(%qa, -0.031f, 5))", kExact).outline(), "qnn.tanh");
}

TEST(FakeQuant, SumsAndProductsRoundOnce) {
  for (const std::string& closing : {kClosing, kClosing + R"(, rounding="TOEVEN")"}) {
    EXPECT_EQ(converted("nn.relu(%a + %b)", kExact, closing).outline(), "qnn.add clip");
    EXPECT_EQ(converted("%a - %b", kExact, closing).outline(), "qnn.subtract");
    EXPECT_EQ(converted("%a * max(%b, axis=[2], keepdims=True)", kExact, closing).outline(), "max qnn.mul");
  }
}

TEST(FakeQuant, ArithmeticStaysWithinOneStep) {
  const std::string kernel = "qnn.dequantize(%kernel, %scales, const([2, -3]), axis=0)";
  const std::string matrix = "qnn.dequantize(%matrix, %scales, 1, axis=0)";
  const std::string rows = "reshape(%a, newshape=[48, 8])";
  const std::pair<std::string, std::string> cases[] = {
      {"concatenate((%a, %b), axis=1)", "qnn.concatenate"},
      {"mean(%a, axis=[2])", "qnn.requantize"},
      {"nn.global_avg_pool2d(%a)", "qnn.requantize"},
      {"nn.adaptive_avg_pool2d(%a, output_size=[3, 5])", "qnn.requantize"},
      {"nn.avg_pool2d(%a, pool_size=[3, 3], padding=[1, 1], count_include_pad=True)", "qnn.requantize"},
      {"nn.relu(nn.bias_add(nn.conv2d(%a, " + kernel + ", padding=[1, 1]), %bias))", "qnn.conv2d"},
      {"clip(reshape(%bias, newshape=[2, 1, 1]) + nn.conv2d(%a, " + kernel + "), a_min=0f, a_max=3f)", "qnn.conv2d"},
      {"nn.conv2d(transpose(%a, axes=[0, 2, 3, 1]), transpose(" + kernel +
           R"(, axes=[2, 3, 1, 0]), data_layout="NHWC", kernel_layout="HWIO"))",
       "qnn.conv2d"},
      {"nn.conv2d_transpose(%a, transpose(" + kernel + ", axes=[1, 0, 2, 3]), strides=[2, 2])", "qnn.conv2d_transpose"},
      {"nn.conv2d(%a, qnn.dequantize(reshape(%kernel, newshape=[3, 1, 2, 1]), const([0.01f, 0.02f, 0.03f]), 4, "
       "axis=0), "
       "groups=3)",
       "qnn.conv2d"},
      {"nn.dense(" + rows + ", " + matrix + ") + const([0.37f, -1.1f])", "qnn.dense"},
      {"nn.matmul(" + rows + ", transpose(" + matrix + ", axes=[1, 0]))", "qnn.dense"},
      {"nn.batch_matmul(reshape(%a, newshape=[6, 8, 8]), reshape(%b, newshape=[6, 8, 8]), transpose_a=True)",
       "qnn.batch_matmul"}};
  for (const auto& [real, op] : cases) {
    for (const std::string rounding : {"", R"(, rounding="TOEVEN")"}) {
      const Outcome outcome = converted(real, kOneStep, kClosing + rounding);
      EXPECT_EQ(outcome.count(op), 1) << real << outcome.remarks;
      EXPECT_EQ(outcome.count("qnn.dequantize") + outcome.count("qnn.quantize"), 0) << real;
    }
  }
}

TEST(FakeQuant, WhatCannotBeBoundedStaysInFloat) {
  const std::string fine = R"(1e-7f, -9, out_dtype="int8")";
  const std::string dense = "nn.dense(%a, qnn.dequantize(%matrix, 0.02f, 1))";
  EXPECT_TRUE(converted("(%a + %b) * %b", kExact).says("is not a dequantized 8-bit value"));
  EXPECT_TRUE(converted("%a + %float", kExact).says("is not a dequantized 8-bit value"));
  EXPECT_TRUE(converted("mean(%a, axis=[1])", kExact, fine).says("output steps from the floats"));
  EXPECT_TRUE(converted(dense + " + 1e9f", kExact).says("int32 does not hold"));
  EXPECT_TRUE(converted(dense + " + 0.0003f", kExact, R"(0.0001f, -9, out_dtype="int8")").says("output steps"));
  EXPECT_TRUE(converted(dense + " + reshape(%float, newshape=[8, 1])", kExact).says("the bias is not a constant"));
  EXPECT_TRUE(converted("nn.dense(%a, qnn.dequantize(%matrix, full(0.02f, shape=[8]), 1, axis=1))", kExact)
                  .says("do not go by output channel"));
  EXPECT_TRUE(converted("(let %sum = %a + %b; maximum(%sum, %sum))", kExact).says("stays in float"));
  EXPECT_TRUE(converted("%a + %b", kExact, R"(const([0.1f, 0.2f]), 3, axis=0, out_dtype="int8")").says("per channel"));
}

TEST(FakeQuant, RandomParametersStayWithinOneStep) {
  const char* const reals[] = {"nn.relu(%a + %b)",
                               "%a - %b",
                               "%a * %b",
                               "concatenate((%a, %b))",
                               "mean(%a, axis=[1])",
                               "clip(nn.dense(%a, %b) + 0.3f, a_min=-2f, a_max=5f)"};
  std::mt19937 random(5);
  const auto parameters = [&](bool isSigned) {
    const double scale = std::exp2(static_cast<double>(random() % 1000) / 100 - 9);
    return fmt::format("{}f, {}", static_cast<float>(scale), static_cast<int>(random() % 256) - (isSigned ? 128 : 0));
  };
  int convertedCount = 0;
  for (int i = 0; i < 120; ++i) {
    const bool isSigned = random() % 2 == 0;
    const std::string a = parameters(isSigned), b = parameters(isSigned), out = parameters(isSigned);
    const std::string text = fmt::format(R"(def @main(%qa: Tensor[(24, 9), {0}], %qb: Tensor[(24, 9), {0}]) {{
        let %a = qnn.dequantize(%qa, {1}); let %b = qnn.dequantize(%qb, {2});
        qnn.quantize({3}, {4}, out_dtype="{0}"{5}) }})",
                                         isSigned ? "int8" : "uint8", a, b, reals[i % 6], out,
                                         random() % 2 == 0 ? R"(, rounding="TOEVEN")" : "");
    convertedCount += transform(text, {fakeQuantToInteger}, kOneStep).count("qnn.quantize") == 0;
  }
  EXPECT_GT(convertedCount, 100);
}

}  // namespace
}  // namespace irc::test
