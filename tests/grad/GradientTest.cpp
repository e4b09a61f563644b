#include "irc/grad/Gradient.h"

#include <gmock/gmock.h>

#include "grad/Differences.h"
#include "irc/driver/Compiler.h"
#include "irc/interp/Interpreter.h"
#include "irc/text/Printer.h"
#include "ops/Harness.h"

namespace irc::test {
namespace {

using testing::DoubleNear;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using testing::Pointwise;
using Reals = std::vector<double>;

Module onVector(const std::string& body, size_t size, const std::string& definitions = "") {
  return moduleOf(fmt::format("{} def @main(%x: Tensor[({}), float32]) {{ {} }}", definitions, size, body));
}

/// The gradient of the sum of `body` at `%x`.
Reals slopes(const std::string& body, const Reals& x, const std::string& definitions = "") {
  const Module backward = gradientOfAll(onVector("sum(" + body + ")", x.size(), definitions));
  const Tensor found = interpret(*backward.entry(), Tensors{vec(F32, x), Tensor::scalar(F32, 1)}).front();
  Reals values;
  for (int64_t i = 0; i < found.size(); ++i) values.push_back(found.real(i));
  return values;
}

auto areNear(const Reals& expected) { return Pointwise(DoubleNear(1e-6), expected); }

std::string refusal(const Module& module, const std::vector<std::string>& wrt = {"x"}) {
  try {
    gradient(module, wrt);
  } catch (const Error& failure) {
    return failure.what();
  }
  return "";
}

TEST(Gradient, KinksFollowPyTorch) {
  EXPECT_THAT(slopes("nn.relu(%x)", {-1, 0, 1}), ElementsAre(0, 0, 1));
  EXPECT_THAT(slopes("clip(%x, a_min=-1f, a_max=1f)", {-1, 0, 1}), ElementsAre(0, 1, 0));
  EXPECT_THAT(slopes("abs(%x)", {-1, 0, 1}), ElementsAre(-1, 0, 1));
  EXPECT_THAT(slopes("sign(%x) + %x", {-1, 0, 1}), ElementsAre(1, 1, 1));
  EXPECT_THAT(slopes("maximum(%x, 0f)", {-1, 0, 1}), ElementsAre(0, 0.5, 1));
  EXPECT_THAT(slopes("power(%x, 0f) + power(0f, %x)", {0, 2}), ElementsAre(0, 0));
  EXPECT_THAT(slopes("nn.softplus(%x)", {0}), ElementsAre(0.5));
  EXPECT_THAT(slopes("log2(%x)", {1, 4}), areNear({1.442695, 0.3606738}));
}

TEST(Gradient, TiesFollowPyTorch) {
  EXPECT_THAT(slopes("max(%x)", {3, 1, 3}), ElementsAre(0.5, 0, 0.5));
  EXPECT_THAT(slopes("nn.max_pool1d(reshape(%x, newshape=[1, 1, 4]), pool_size=[2])", {3, 3, 3, 1}),
              ElementsAre(1, 1, 1, 0));
  EXPECT_THAT(slopes("cummax(%x, axis=0)", {3, 3, 1}), ElementsAre(1, 2, 0));
  EXPECT_THAT(slopes("cummin(%x, exclusive=True) * const([0f, 1f, 2f, 4f])", {3, 3, 5, 1}), ElementsAre(1, 6, 0, 0));
  EXPECT_THAT(slopes("cumprod(%x, exclusive=True)", {2, 0, 5, 7}), ElementsAre(1, 12, 0, 0));
  EXPECT_THAT(slopes(R"(scatter_elements(const([1f, 0f]), const([0, 0, 1, 1]), %x, reduction="max"))", {1, 1, 2, 3}),
              areNear({1.0 / 3, 1.0 / 3, 0, 1}));
  // Of the three greatest terms, one is the fill.
  EXPECT_THAT(slopes("my.op(%x)", {0, 5, 0, -1},
                     "op my.op(%x: Tensor[(N), T]) -> T { compute [] { max(k < N) { where(%x[k] < 1, %x[k], 0) } } }"),
              areNear({1.0 / 3, 0, 1.0 / 3, 0}));
  EXPECT_THAT(slopes("nn.softmax(%x) * const([1f, 0f])", {2, 2}), ElementsAre(0.25, -0.25));
  EXPECT_THAT(slopes("nn.log_softmax(%x) * const([1f, 0f])", {2, 2}), ElementsAre(0.5, -0.5));
  EXPECT_THAT(slopes("prod(%x)", {2, 0, 5}), ElementsAre(0, 10, 0));
  EXPECT_THAT(slopes("prod(%x)", {0, 0, 5}), ElementsAre(0, 0, 0));
}

TEST(Gradient, ASideThatIsNotTakenCannotSpoilIt) {
  const std::string root =
      "op my.op(%x: Tensor[S, T]) -> Tensor[S, T] { compute [i...] { where(%x[i...] > 0, sqrt(%x[i...]), 0) } }";
  EXPECT_THAT(slopes("my.op(%x)", {-1, 0, 4}, root), ElementsAre(0, 0, 0.25));
  const std::string ratios =
      "op my.op(%x: Tensor[(N), T]) -> Tensor[(N), T] { compute [i] { where(%x[i] > 0, sum(k < N) { %x[k] / %x[i] }, "
      "0) } }";
  EXPECT_THAT(slopes("my.op(%x)", {0, 2}, ratios), ElementsAre(0.5, 0));
  EXPECT_THAT(slopes("if (min(%x) > 0f) { sqrt(%x) } else { %x * 3f }", {-1, 4}), ElementsAre(3, 3));
  EXPECT_THAT(slopes("if (min(%x) > 0f) { sqrt(%x) } else { %x * 3f }", {1, 4}), ElementsAre(0.5, 0.25));
}

TEST(Surrogate, HasOneValueAndAnotherGradient) {
  const std::string definitions = R"(
    op my.graph(%x: Tensor[S, T]) -> Tensor[S, T] { surrogate(round(%x), sin(%x)) }
    op my.scalar(%x: Tensor[S, T]) -> Tensor[S, T] { compute [i...] { surrogate(round(%x[i...]), sin(%x[i...])) } }
    op my.nested(%x: Tensor[S, T]) -> Tensor[S, T] { compute [i...] { my.graph(%x[i...]) } })";
  for (const std::string call : {"surrogate(round(%x), sin(%x))", "my.graph(%x)", "my.scalar(%x)", "my.nested(%x)"}) {
    // 2 * round(x) * cos(x)
    EXPECT_THAT(slopes(fmt::format("{0} * {0}", call), {0.25, 1.25}, definitions), areNear({0, 0.6306447})) << call;
    EXPECT_THAT(Compiler().emit(onVector(call, 64, definitions), Stage::Te), Not(HasSubstr("sin("))) << call;
  }
  EXPECT_THAT(slopes("%x * surrogate(%x, 0f)", {2, 3}), ElementsAre(2, 3));
}

TEST(Surrogate, QuantizersPassTheGradientStraightThrough) {
  EXPECT_THAT(slopes("qonnx.quant(%x, 0.5f, 0f, bit_width=3)", {-9, 0.3, 1.6, 9}), ElementsAre(0, 1, 1, 0));
  EXPECT_THAT(slopes("qonnx.quant(%x, 0.5f, 0f, bit_width=20)", {0.3, 1e7}), ElementsAre(1, 0));
  // By the scale: round(d / s) - d / s within the range, and the bound beyond it.
  EXPECT_THAT(slopes("qonnx.quant(const([0.3f, 9f]), %x, 0f, bit_width=3)", {0.5, 0.5}), areNear({0.4, 3}));
  EXPECT_THAT(slopes("qonnx.bipolar_quant(%x, 0.5f)", {-2, 3}), ElementsAre(0.5, 0.5));
  EXPECT_THAT(slopes("qonnx.float_quant(%x, 0.5f, 3f, 2f, 3f, 12f)", {0.3, 99}), ElementsAre(1, 0));
  EXPECT_THAT(slopes("qonnx.trunc(%x, 0.5f, 0f, 2f, bit_width=4)", {0.3, 99}), ElementsAre(1, 0));
  EXPECT_THAT(slopes("qnn.round_blocks(%x, block_size=2)", {0.3, -2, 0}), ElementsAre(1, 1, 1));
  EXPECT_THAT(slopes("ltq(%x, const([1f, 2f, 4f]), 0f, 1f, 3f, num_bits=2)", {-1, 0.2, 2, 6, 8}),
              areNear({0, 2, 1, 0.5, 0}));
  EXPECT_THAT(slopes("qnn.dequantize(const([3, 5], int8), %x, 1, axis=0)", {0.5, 2}), ElementsAre(2, 4));
}

TEST(Gradient, GoesThroughCallsTuplesAndShadowedNames) {
  EXPECT_TRUE(agreesWithDifferences(moduleOf(R"(
    op cos(%x: Tensor[S, T]) -> Tensor[S, T] { %x * %x }
    def @pair(%a: Tensor[(3), float64]) { (sin(%a), argmax(%a), cos(%a)) }
    def @main(%t: (Tensor[(3), float64], Tensor[(3), float64]), %c: bool) {
      %0 = @pair(%t.0);
      %1 = if (%c) { (%0.0 * %t.1, %t.0) } else { (%t.1, %0.2) };
      (%1, %0.1, %0.2)
    })"),
                                    0, {}, true));
}

TEST(Gradient, CanBeDifferentiatedAgain) {
  EXPECT_TRUE(agreesWithDifferences(gradientOfAll(moduleOf(
      "def @main(%x: Tensor[(2, 3), float64], %w: Tensor[(4, 3), float64]) { nn.softmax(nn.dense(tanh(%x), %w)) }"))));
}

TEST(Gradient, OneModuleServesOpenExtents) {
  const Module module = moduleOf(R"(
    def @main(%x: Tensor[(n, 2, height, 5), float64], %w: Tensor[(3, 2, 3, 3), float64], %b: Tensor[(m, 1), float64]) {
      %0 = nn.conv2d(%x, %w, strides=[2], padding=[1]);
      nn.softmax(nn.batch_flatten(%0) * %b)
    })");
  for (const int64_t n : {0, 1, 3})
    EXPECT_TRUE(agreesWithDifferences(module, 0, {{"n", n}, {"m", n}, {"height", n + 3}}, n == 3));
}

TEST(Gradient, PassesValuesWhoseSizeTheDataDecide) {
  EXPECT_THAT(slopes("power(unique(%x, extent=found).0, 2f)", {3, 1, 2}), ElementsAre(6, 2, 4));
}

TEST(Gradient, TakesALoopsStepsBackwards) {
  const Module module = moduleOf(R"(
    def @main(%x: Tensor[(n, 2, 3), float64], %y: Tensor[(n, 3), float64], %w: Tensor[(3, 3), float64]) {
      %cell = fn (%step, %h, %count, %early, %late, %weights) {
        %square = fn (%i, %v) { (sin(%v) * %v,) };
        %next = tanh(nn.dense(%h, %weights) + %early * cast(%step + %count, dtype="float64")) * %late;
        (%next, %count + 2i64, loop(%square, %next, steps=2, carried=1).0, %h, argmax(%h))
      };
      %0 = loop(%cell, ones(shape=[2, 3], dtype="float64"), 0i64, %x, %y, %w, steps=n, carried=2, scanned=2, backwards=[1]);
      (%0.0, %0.2)
    })");
  for (const int64_t n : {0, 1, 4}) EXPECT_TRUE(agreesWithDifferences(module, 0, {{"n", n}}, n == 4));
  EXPECT_TRUE(agreesWithDifferences(gradientOfAll(module), 0, {{"n", 3}}));
}

TEST(Gradient, WhatHasNoneIsALocatedError) {
  EXPECT_THAT(refusal(onVector(R"(reinterpret(reinterpret(%x, dtype="int32") + 1, dtype="float32"))", 2)),
              HasSubstr("test.relay:1:40: error: reinterpret has no gradient"));
  EXPECT_THAT(refusal(onVector("%f = fn (%step, %h) { (%h * %h,) }; let %y = loop(%f, 3i64, %x, carried=1); %y", 2)),
              HasSubstr("test.relay:1:85: error: this loop has no gradient: the data decide"));

  Compiler compiler;
  compiler.addOp({.name = "my.blob",
                  .inputs = {"data"},
                  .infer = [](const Call& call) { return call.type(0); },
                  .external = [](const Call&) { return ExternalKernel(); }});
  const Module module = compiler.parse("def @main(%x: float32, %y: float32) { my.blob(%x) * %y }");
  EXPECT_THAT(refusal(module), HasSubstr("<text>:1:39: error: my.blob has no gradient"));
  EXPECT_EQ(refusal(module, {"y"}), "");
  EXPECT_EQ(refusal(compiler.parse("def @main(%x: float32) { surrogate(my.blob(%x), %x) }")), "");
}

TEST(Gradient, NeedsFloatInputsAndOutputs) {
  const Module module = moduleOf("def @main(%x: float32, %count: int32) { %x }");
  EXPECT_THAT(refusal(module, {"cont"}), HasSubstr("did you mean 'count'?"));
  EXPECT_THAT(refusal(module, {"count"}), HasSubstr("only floats have a gradient"));
  EXPECT_THAT(refusal(module, {"x", "x"}), HasSubstr("named twice"));
  EXPECT_THAT(refusal(onVector("argmax(%x)", 2)), HasSubstr("only floats have a gradient"));
}

}  // namespace
}  // namespace irc::test
