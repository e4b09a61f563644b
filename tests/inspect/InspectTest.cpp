#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "Errors.h"
#include "inspect/Text.h"
#include "irc/interp/Interpreter.h"
#include "irc/irc.h"

namespace irc::inspect {
namespace {

Tensor floats(const std::vector<double>& values) {
  return Tensor::fromReals(DType::F32, {static_cast<int64_t>(values.size())}, values);
}

Verdict verifyRandomly(const Compiler& compiler, const std::string& text) {
  const Module module = compiler.parse(text);
  return verifyModel(compiler, module, Inputs().arguments(*compiler.entry(module), 1));
}

std::string faultOf(const Verdict& verdict) { return verdict.fault ? verdict.fault->diagnostic.render() : ""; }

#define EXPECT_FAULT(verdict, part) EXPECT_PRED_FORMAT2(::testing::IsSubstring, part, faultOf(verdict))

constexpr const char* kLayers = R"(
def @main(%x: Tensor[(8, 32), float32], %w: Tensor[(32, 32), float32]) {
  %0 = tanh(nn.dense(%x, %w));
  %1 = nn.relu(nn.dense(%0, %w));
  exp(nn.dense(%1, %w))
})";

TEST(Verify, CountsWhatItCheckedAndGivesTheOutputs) {
  const Compiler compiler;
  const Module module = compiler.parse(kLayers);
  const std::vector<Tensor> inputs = Inputs().arguments(*module.entry(), 1);
  const Verdict verdict = verifyModel(compiler, module, inputs);
  EXPECT_EQ(faultOf(verdict), "");
  EXPECT_EQ(verdict.passes, std::ssize(compiler.pipeline()));
  EXPECT_EQ(verdict.kernels, 3);
  EXPECT_TRUE(verdict.outputs.at(0).identical(compiler.compile(module).run(inputs).at(0)));
  EXPECT_REFUSED(verifyModel(compiler, module, {}), "the model's 2 inputs");
}

TEST(Verify, NamesAPassThatIsSlightlyWrongAndShrinksTheModel) {
  Compiler compiler;
  const auto stretchRelu = [](Builder& b, const Node& node, Value) -> std::optional<Value> {
    if (!node.is("nn.relu")) return std::nullopt;
    return b.call("multiply", {b.append(node), b.scalar(DType::F32, 1.001)});
  };
  const auto stretch = [&](const Module& module, const PassContext&) {
    return mapFunctions(module, [&](const FunctionRef& fn) { return rewrite(*fn, stretchRelu); });
  };
  compiler.insertPass({"stretch", stretch}, "simplify");
  const Verdict verdict = verifyRandomly(compiler, kLayers);
  EXPECT_FAULT(verdict, "<text>:4:8: error: the pass 'stretch' changes the nn.relu %1: ");
  ASSERT_TRUE(verdict.fault);
  EXPECT_EQ(verdict.fault->module.entry()->nodes().size(), 2);
  EXPECT_TRUE(verdict.outputs.empty());
}

TEST(Verify, KeepsAllOfARulesPatternInTheReproducer) {
  const Verdict verdict = verifyRandomly(
      Compiler(), std::string("rewrite drop(%a, %b) { tanh(nn.dense(%a, %b)) } => { tanh(%a) }") + kLayers);
  EXPECT_FAULT(verdict, "the rewrite drop, in the pass 'rewrite', changes the tanh %0");
  ASSERT_TRUE(verdict.fault);
  EXPECT_EQ(verdict.fault->module.entry()->nodes().size(), 4);
}

TEST(Verify, BlamesARewriteThatLeavesNoNode) {
  const std::string text = std::string("rewrite skip(%a) { nn.relu(%a) } => { %a }") + kLayers;
  EXPECT_FAULT(verifyRandomly(Compiler(), text), "the rewrite skip, in the pass 'rewrite', changes the nn.relu %1");
}

TEST(Verify, FindsOneWrongValueBeforeALongChain) {
  std::string text =
      "rewrite oops(%a) { abs(%a) } => { negative(%a) }\ndef @main(%x: Tensor[(32), float32]) { %0 = abs(%x);";
  for (int i = 0; i < 500; ++i) text += fmt::format("%{} = add(%{}, %x);", i + 1, i);
  EXPECT_FAULT(verifyRandomly(Compiler(), text + "%500 }"), "changes the abs %0");
}

TEST(Verify, AcceptsAStepOnARoundingBoundaryOnly) {
  // 1 - e - e is 1, but 1 - (e + e) is just below.
  const Compiler compiler;
  const auto model = [&](const char* sum) {
    return compiler.parse(fmt::format(R"(
      rewrite regroup(%a, %b, %c) {{ subtract(subtract(%a, %b), %c) }} => {{ subtract(%a, {}) }}
      def @main(%x: Tensor[(2), float32], %e: Tensor[(2), float32]) {{ floor(%x - %e - %e) * 1000f }})",
                                      sum));
  };
  const std::vector<Tensor> inputs = {floats({1, 2.5}), floats({0x1p-25, 0.125})};
  const Module right = model("add(%b, %c)");
  ASSERT_NE(difference(compiler.compile(right).run(inputs).at(0), interpret(*right.entry(), inputs).at(0)), "");
  EXPECT_EQ(faultOf(verifyModel(compiler, right, inputs)), "");
  EXPECT_FAULT(verifyModel(compiler, model("add(%b, %c) * 4f"), inputs), "the rewrite regroup");
}

/// For a model whose result on `x` is far outside the usual tolerance, through rounding alone.
void expectNoAlarm(const char* text, double x) {
  const Compiler compiler;
  const Module module = compiler.parse(text);
  const Tensor inputs[] = {floats({x}).reshaped({1, 1})};
  const Tensor got = compiler.compile(module).run(inputs).at(0);
  ASSERT_NE(difference(got, interpret(*module.entry(), inputs).at(0), {.relative = 1e-3, .absolute = 0}), "");
  EXPECT_EQ(faultOf(verifyModel(compiler, module, inputs)), "");
}

TEST(Verify, AllowsForTheRoundingOfTheNewForm) {
  expectNoAlarm(R"(
    rewrite detour(%a) { negative(%a) } => { 1000f - (%a + 1000f) }
    def @main(%x: Tensor[(1, 1), float32]) { negative(%x) })",
                0.001);
}

TEST(Verify, AllowsForShiftsThatAreMerged) {
  expectNoAlarm("def @main(%x: Tensor[(1, 1), float32]) { nn.dense(%x, const([[2f]])) + 1000f + 0.001f }", -500);
}

TEST(Verify, JudgesABackEnd) {
  const auto withFloor = [](float floor) {
    Compiler compiler;
    compiler.addRule(Rule::composite("fake.relu", Pattern::call("nn.relu", {Pattern::any("x")})));
    compiler.addBackend("fake", [floor](const Function& region) {
      return [floor, size = region.resultType().size()](const void* const* inputs, void* const* outputs) {
        const auto* x = static_cast<const float*>(inputs[0]);
        std::transform(x, x + size, static_cast<float*>(outputs[0]),
                       [floor](float each) { return std::max(each, floor); });
      };
    });
    return verifyRandomly(compiler, kLayers);
  };
  EXPECT_EQ(faultOf(withFloor(0)), "");
  const Verdict verdict = withFloor(0.01F);
  EXPECT_FAULT(verdict, "<text>:4:8: error: the back end's code for @fake_0 (nn.relu) is wrong: ");
  EXPECT_FAULT(verdict, "is 0.01 instead of 0: off by 0.01");
  ASSERT_TRUE(verdict.fault);
  EXPECT_EQ(verdict.fault->module.entry()->nodes().size(), 2);
}

TEST(Verify, NamesAKernelThatDiffersFromTheInterpreter) {
  Compiler compiler;
  // It settles on its value only after the first interpretation and the two runs of compiled code.
  const auto calls = std::make_shared<float>(0);
  compiler.addOp({.name = "my.count",
                  .inputs = {"data"},
                  .infer = [](const Call& call) { return call.type(0); },
                  .external = [calls](const Call&) -> ExternalKernel {
                    return [calls](const void* const*, void* const* outputs) {
                      *static_cast<float*>(outputs[0]) = std::min(++*calls, 4.0F);
                    };
                  }});
  EXPECT_FAULT(verifyRandomly(compiler, "def @main(%x: float32) { exp(my.count(%x)) }"),
               "<text>:1:30: error: the kernel my_count (my.count) is wrong");
}

TEST(Diff, IgnoresRenumberingUnlessThatIsAll) {
  EXPECT_EQ(diff("%0 = a(%x)\n%1 = b(%0)\n%2 = c(%1)\n", "%0 = b(%1)\n%1 = c(%0)\n"),
            "-%0 = a(%x)\n %0 = b(%1)\n %1 = c(%0)\n");
  EXPECT_EQ(diff("f(%0, %1)\n", "f(%1, %0)\n"), "-f(%0, %1)\n+f(%1, %0)\n");
  EXPECT_EQ(diff("a\nb\nc\nd\ne\n", "a\nb\nc\nd\n", 1), "@@ 3 unchanged lines\n d\n-e\n");
}

TEST(Diff, IsAShortestWayFromOneTextToTheOther) {
  std::mt19937 dice(1);
  for (int round = 0; round < 300; ++round) {
    std::string letters[2];
    std::string texts[2];
    for (const int side : {0, 1}) {
      letters[side].resize(dice() % 12);
      for (char& letter : letters[side]) texts[side] += {letter = static_cast<char>('a' + dice() % 3), '\n'};
    }
    std::vector<size_t> common(letters[1].size() + 1);
    for (const char letter : letters[0]) {
      const std::vector<size_t> above = common;
      for (size_t j = 1; j < common.size(); ++j) {
        common[j] = letter == letters[1][j - 1] ? above[j - 1] + 1 : std::max(above[j], common[j - 1]);
      }
    }
    std::string rebuilt[2];
    size_t unchanged = 0;
    const std::string changes = diff(texts[0], texts[1], kAllLines);
    for (const std::string_view line : linesOf(changes)) {
      if (line[0] != '+') rebuilt[0] += line[1];
      if (line[0] != '-') rebuilt[1] += line[1];
      unchanged += line[0] == ' ' ? 1 : 0;
    }
    EXPECT_EQ(rebuilt[0], letters[0]);
    EXPECT_EQ(rebuilt[1], letters[1]);
    EXPECT_EQ(unchanged, common.back()) << letters[0] << " " << letters[1];
  }
}

}  // namespace
}  // namespace irc::inspect
