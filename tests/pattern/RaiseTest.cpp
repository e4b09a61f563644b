#include <cmath>
#include <limits>

#include "Graphs.h"
#include "irc/ir/Rule.h"
#include "passes/FoldConstants.h"
#include "passes/Raise.h"

namespace irc::test {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

Outcome raised(const std::string& body, const std::string& definitions = "") {
  return transform(definitions + R"(
    def @main(%x: Tensor[(2, 6, 8), float32], %w: Tensor[(8, 12), float32], %b: Tensor[(12), float32],
              %g: Tensor[(8), float32], %h: Tensor[(6, 1), float32]) {)" +
                       body + "}",
                   {raiseOps}, {});
}

TEST(Raise, Multihead) {
  const auto heads = [](const std::string& biased, const std::string& axes = "0, 2, 1, 3") {
    return raised(fmt::format("transpose(reshape({}, newshape=[2, 6, 3, 4]), axes=[{}])", biased, axes));
  };
  const std::string rows = "reshape(%x, newshape=[12, 8])";
  EXPECT_EQ(heads("nn.batch_matmul(%x, expand_dims(%w, axis=0)) + %b").outline(), "expand_dims nn.multihead_q");
  EXPECT_EQ(heads("%b + reshape(nn.matmul(" + rows + ", %w), newshape=[2, 6, 12])").outline(), "nn.multihead_q");
  EXPECT_EQ(heads("nn.bias_add(nn.dense(%x, transpose(%w, axes=[1, 0])), %b, axis=2)").outline(), "nn.multihead_q");
  EXPECT_EQ(heads("nn.matmul(" + rows + ", %w) + %b", "0, 2, 3, 1").outline(), "nn.multihead_q transpose");
  EXPECT_EQ(heads("nn.batch_matmul(%x, stack((%w, -%w))) + %b").count("nn.multihead_q"), 1);

  EXPECT_TRUE(heads("nn.matmul(" + rows + ", %w) + %b", "1, 2, 0, 3").says("does not put the heads on axis 1"));
  EXPECT_TRUE(
      heads("nn.bias_add(nn.matmul(" + rows + ", %w), %b, axis=0)").says("the bias is not a vector on the last"));
  EXPECT_TRUE(heads("nn.matmul(" + rows + ", %w) + reshape(%b, newshape=[12, 1])").says("the bias is not a vector"));
  EXPECT_TRUE(raised("transpose(reshape(nn.matmul(" + rows + ", %w) + %b, newshape=[2, 3, 6, 4]), axes=[0, 2, 1, 3])")
                  .says("does not split the last axis"));
  // These weights go with axis 1 of the data, not with the batch.
  EXPECT_TRUE(heads("nn.matmul(reshape(%x, newshape=[2, 2, 3, 8]), stack((%w, -%w))) + %b").says("nor one per batch"));
}

TEST(Raise, LayerNorm) {
  const std::string centre = "%0 = mean(%x, axis=[-1], keepdims=True); %1 = %x - %0;";
  const std::string square = "%2 = mean(%1 * %1, axis=[2], keepdims=True) + 0.01f;";
  EXPECT_EQ(raised(centre + square + "%1 / sqrt(%2) * %g + %g").outline(), "nn.layer_norm");
  EXPECT_EQ(raised(centre + square + "%x + %g * (rsqrt(%2) * %1)").outline(), "zeros nn.layer_norm add");
  EXPECT_EQ(raised(centre + square + "%1 / sqrt(%2) * %h").outline(), "ones zeros nn.layer_norm multiply");
  EXPECT_EQ(raised(centre + "%1 / sqrt(variance(%x, %0, axis=[-1], keepdims=True) + 0.01f) * %g + %g").outline(),
            "nn.layer_norm");
  EXPECT_EQ(raised("%0 = mean(%x, axis=[1], keepdims=True);"
                   "(%x - %0) / sqrt(mean(power(%x - %0, 2f), axis=[1], keepdims=True) + 0.01f) * %h + %h")
                .count("nn.layer_norm"),
            1);

  EXPECT_TRUE(
      raised(centre + "%1 / sqrt(mean(%1 * %1, axis=[1], keepdims=True) + 0.01f)").says("differ in their axis"));
  EXPECT_EQ(raised(centre + "%1 / sqrt(variance(%x, %0, axis=[-1], keepdims=True, unbiased=True) + 0.01f)")
                .count("nn.layer_norm"),
            0);
}

TEST(Raise, Gelu) {
  for (const char* body : {"%x * (erf(%x / 1.4142135f) + 1f) * 0.5f", "%x * (0.5f + erf(%x * 0.707107f) * 0.5f)",
                           "0.5f * %x * (1f + tanh(0.79788456f * (%x + 0.044715f * power(%x, 3f))))",
                           "0.5f * %x * (1f + tanh(%x * 0.79788456f * (1f + 0.044715f * %x * %x)))"}) {
    EXPECT_EQ(raised(body).outline(), "nn.gelu");
  }
  EXPECT_EQ(raised("%x * (erf(%x / 1.42f) + 1f) * 0.5f").count("nn.gelu"), 0);
  EXPECT_EQ(raised("%x * (erf(-%x / 1.4142135f) + 1f) * 0.5f").count("nn.gelu"), 0);
}

TEST(Raise, Softmax) {
  const std::string shifted = "%0 = exp(%x - max(%x, axis=[1], keepdims=True));";
  EXPECT_EQ(raised(shifted + "%0 / sum(%0, axis=[-2], keepdims=True)").outline(), "nn.softmax");
  EXPECT_EQ(raised(shifted + "%0 / sum(%0, axis=[2], keepdims=True)").count("nn.softmax"), 0);
  EXPECT_TRUE(raised(shifted + "(%0, %0 / sum(%0, axis=[1], keepdims=True))").says("is also used by"));
  EXPECT_EQ(raised("%0 = exp(%x * 200f); %0 / sum(%0, axis=[1], keepdims=True)").count("nn.softmax"), 0);
}

TEST(Raise, AUsersOperatorThatAsksForIt) {
  const std::string rms = R"(op my.rms(%v: Tensor[(B..., K), T], %gain: Tensor[(K), T], epsilon: float = 1e-6f)
      -> Tensor[(B..., K), T] { %v * rsqrt(sum(%v * %v, axis=[-1], keepdims=True) / K + epsilon) * %gain })";
  const auto spelled = [](const std::string& count, const std::string& gain) {
    return fmt::format("{} * (rsqrt(sum(%x * %x, axis=[-1], keepdims=True) / {} + 0.25f) * %x)", gain, count);
  };
  EXPECT_EQ(raised(spelled("8f", "%g"), "raisable " + rms).outline(), "my.rms");
  EXPECT_EQ(raised(spelled("8f", "%g"), rms).count("my.rms"), 0);
  EXPECT_TRUE(raised(spelled("7f", "%g"), "raisable " + rms).says("a constant has another value"));
  EXPECT_TRUE(raised(spelled("8f", "%h"), "raisable " + rms).says("does not type-check"));
  EXPECT_THROW(read("raisable op f(%a: Tensor[S, T]) -> Tensor[S, T] { compute [i...] { %a[i...] } }"), Error);
}

TEST(Raise, AnOperatorFromCppNeedsItsSpelling) {
  Registry registry = builtinOps();
  const OpRef op = registry.add(
      {.name = "my.swish",
       .inputs = {"data"},
       .infer = [](const Call& c) { return c.type(0); },
       .expand = [](Builder& b, const Call& c) { return b.call("multiply", {c[0], b.call("sigmoid", {c[0]})}); },
       .raisable = true});
  const Source source{"test.relay", "def @main(%x: float32) { (sigmoid(%x) * %x, tanh(%x) * %x) }"};
  Module module =
      readRelay(std::make_shared<const Source>(source), {.registry = std::make_shared<const Registry>(registry)});
  EXPECT_THROW(raiseOps(module, {}), Error);
  // The pattern may be too wide: the expansion decides.
  module.rules = {Rule::raising(op, Pattern::call("multiply", {Pattern::any("data"), Pattern::any()}))};
  EXPECT_EQ(Outcome{raiseOps(module, {})}.outline(), "my.swish tanh multiply");
}

/// A quantizer as PyTorch traces it, with all its parameters as inputs.
std::string tracedLtq(int count, const std::string& result) {
  std::string text = fmt::format(R"(
    def @main(%input: Tensor[(600), float32], %a: Tensor[({}), float32], %start: Tensor[(1), float32],
              %scale1: Tensor[(1), float32], %scale2: Tensor[(1), float32], %eps: Tensor[(1), float32]) {{
      let %x = %input * %scale1;
      let %w = where(%a > %eps, %a, %eps);
      let %step = 2f / {}f;
      let %t = %start; let %edge = %start; let %level = 0f; let %stairs = 0f; let %ramp = 0f;)",
                                 count, count);
  for (int i = 0; i < count; ++i) {
    const std::string width = fmt::format("take(%w, {}, axis=0)", i);
    const std::string gap =
        i == 0 ? width + " / 2f" : fmt::format("(take(%w, {}, axis=0) / 2f + {} / 2f)", i - 1, width);
    text += fmt::format(R"(
      let %level = %level + %step;
      let %t = %t + {0};
      let %stairs = where(%x > %t, %level, %stairs);
      let %ramp = where(%edge < %x, %step / {1} * (%x - %edge) + %level - %step, %ramp);
      let %edge = %edge + {1};)",
                        gap, width);
  }
  return text + "let %ramp = where(%x > %edge, 2f, %ramp); (" + result + ") * %scale2 }";
}

struct LtqCase {
  int count = 3;
  std::string result = "%stairs + %ramp - %ramp";
  /// The parameters that stay inputs.
  std::vector<std::string> inputs;
  bool fold = false;
  double eps = 0.001;
};

Outcome raisedLtq(const LtqCase& spec) {
  const auto one = [](double value) { return Tensor::scalar(DType::F32, value).reshaped({1}); };
  NamedTensors values{{"input", randomTensor(DType::F32, {600}, 1, -1, 3)},
                      {"a", randomTensor(DType::F32, {spec.count}, 2, -2.0 / spec.count, 4.0 / spec.count)},
                      {"start", one(0.125)},
                      {"scale1", one(2)},
                      {"scale2", one(0.75)},
                      {"eps", one(spec.eps)}};
  const std::span<float> x = values["input"].elements<float>();
  x[0] = std::numeric_limits<float>::quiet_NaN();
  x[1] = kInfinity;
  x[2] = -kInfinity;
  // On the first threshold, and just above it.
  x[3] = (0.125F + std::max(values["a"].elements<float>()[0], static_cast<float>(spec.eps)) / 2) / 2;
  x[4] = std::nextafter(x[3], 9.0F);

  Module module = read(tracedLtq(spec.count, spec.result));
  NamedTensors fixed = values;
  fixed.erase("input");
  for (const std::string& name : spec.inputs) fixed.erase(name);
  module.functions = {bindParams(*module.entry(), fixed)};
  std::vector<Tensor> inputs;
  for (Value param : module.entry()->params()) inputs.push_back(values[(*module.entry())[param].name]);
  Outcome outcome = runPasses(spec.fold ? foldConstants(module, {}) : module, {raiseOps});
  expectSameResults(module, outcome.module, {0.0, 1.5e-5}, inputs);
  return outcome;
}

TEST(RaiseLtq, WithParametersAsConstantsOrInputsAndBeforeOrAfterFolding) {
  const std::vector<std::string> all{"a", "start", "scale1", "scale2", "eps"};
  for (const int count : {1, 3, 5, 15}) {
    for (const std::vector<std::string>& inputs : {{}, {"a"}, {"start"}, {"scale1", "scale2"}, {"eps"}, all}) {
      for (const bool fold : {false, true}) {
        SCOPED_TRACE(fmt::format("{} levels, {} inputs, fold {}", count, inputs.size(), fold));
        const Outcome outcome = raisedLtq({.count = count, .inputs = inputs, .fold = fold});
        EXPECT_EQ(outcome.count("ltq"), 1);
        EXPECT_EQ(outcome.count("where"), 0);
      }
    }
  }
  EXPECT_EQ(raisedLtq({.count = 7, .inputs = all}).outline(), "ltq");
}

TEST(RaiseLtq, OfAnyLength) {
  EXPECT_EQ(raisedLtq({.count = 255}).outline(), "ltq");
  EXPECT_EQ(raisedLtq({.count = 256, .result = "%stairs"}).outline(), "multiply ltq");
}

TEST(RaiseLtq, StaysExactWhereANegativeEpsLetsThresholdsFall) {
  EXPECT_EQ(raisedLtq({.count = 15, .result = "%stairs", .inputs = {"a", "eps"}, .eps = -1}).outline(), "ltq");
  EXPECT_TRUE(raisedLtq({.count = 15, .result = "%stairs", .fold = true, .eps = -1}).says("thresholds do not rise"));
}

TEST(RaiseLtq, DropsOnlyARampThatCancelsAndIsBounded) {
  for (const char* result : {"%stairs", "%ramp + (%stairs - %ramp)", "%stairs + (%ramp - %ramp)"}) {
    EXPECT_EQ(raisedLtq({.result = result}).outline(), "ltq");
  }
  EXPECT_EQ(raisedLtq({.result = "%stairs + %ramp - %ramp + %ramp", .fold = true}).count("where"), 4);
  for (const char* term : {"%x", "clip(%x, a_min=0f, a_max=2f)", "where(%x > 3f, 1e6f, %ramp)",
                           "where(%x > 3f, 2f, where(%x > 0f, (%x - 0f) * 1e6f, 0f))"}) {
    EXPECT_TRUE(
        raisedLtq({.result = fmt::format("let %r = {}; %stairs + %r - %r", term)}).says("subtracted again stays"));
  }
}

TEST(RaiseLtq, LeavesOtherChains) {
  EXPECT_EQ(raised("where(%x > 0.5f, 2f, where(%x > 0f, 1f, 0f))").outline(), "ltq");
  EXPECT_TRUE(raised("where(%x > 0.5f, 2.001f, where(%x > 0f, 1f, 0f))").says("even steps"));
  EXPECT_TRUE(raised("where(%x > 0.5f, 2f, where(%x > 0f, 1f, 0.5f))").says("even steps"));
  EXPECT_TRUE(raised("where(%x > -0.5f, 2f, where(%x > 0f, 1f, 0f))").says("do not rise at number 2"));
  EXPECT_TRUE(raised("where(%x > take(%b, 0), 2f, where(%x > take(%b, 1), 1f, 0f))").says("not known to be above"));
  EXPECT_EQ(raised("where(%x >= 0.5f, 2f, where(%x >= 0f, 1f, 0f))").count("ltq"), 0);
  EXPECT_EQ(raised("where(%x > %g, 1f, 0f)").count("ltq"), 0);
}

}  // namespace
}  // namespace irc::test
