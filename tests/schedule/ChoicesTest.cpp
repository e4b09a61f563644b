#include <set>

#include "Lowering.h"

namespace irc::testing {
namespace {

/// Checks the model with each option of each question in turn, and gives the questions' topics.
std::set<std::string> checkEveryOption(Model model, const char* cpu) {
  std::set<std::string> topics;
  for (const Decision& decision : model.lower(cpu).program.decisions) {
    EXPECT_EQ(decision.taken, 0) << decision.question;
    topics.insert(decision.question.substr(0, decision.question.find(' ')));
    for (const std::string& option : std::span(decision.options).subspan(1)) {
      SCOPED_TRACE(decision.question + ": " + option);
      model.choices = {{decision.question, option}};
      const std::vector<Decision> made = model.check(cpu).program.decisions;
      const auto same = std::ranges::find(made, decision.question, &Decision::question);
      EXPECT_TRUE(same != made.end() && same->options[same->taken] == option);
    }
  }
  return topics;
}

TEST(Choices, EveryOptionOfAConvolutionGivesTheSameAnswer) {
  const Model model({"nn.relu(nn.conv2d(%x, %w, padding=[1, 1]))",
                     {{"x", random({1, 24, 13, 14})}},
                     {{"w", random({24, 24, 3, 3})}}});
  EXPECT_EQ(checkEveryOption(model, kAvx2), (std::set<std::string>{"algorithm", "blocks", "tile"}));
}

TEST(Choices, EveryOptionOfAProductGivesTheSameAnswer) {
  const Model weights({"nn.dense(%x, %w)", {{"x", random({101, 64})}}, {{"w", random({96, 64})}}});
  EXPECT_EQ(checkEveryOption(weights, kZen3), (std::set<std::string>{"algorithm", "tile"}));
  const Model batches(
      {"nn.batch_matmul(%a, %b, transpose_b=True)", {{"a", random({3, 50, 33})}, {"b", random({3, 70, 33})}}});
  EXPECT_TRUE(checkEveryOption(batches, kAvx512).contains("packing"));
}

TEST(Machines, NamedCpusHaveTheirOwnCachesAndPorts) {
  const Machine zen3 = codegen::describeTarget("znver3", 1, "x86_64-linux-gnu");
  const Machine xeon = codegen::describeTarget("sapphirerapids", 1, "x86_64-linux-gnu");
  EXPECT_EQ(zen3.l2Bytes, 512 << 10);
  EXPECT_EQ(xeon.l2Bytes, 2 << 20);
  EXPECT_GT(zen3.addPorts, xeon.addPorts);
  EXPECT_EQ(codegen::describeTarget("neoverse-v1", 1, "aarch64-linux-gnu").fmaPorts, 4);
}

TEST(Scratch, StaysSmallWhereOneBlockWouldHoldEverything) {
  Model model(
      {"nn.batch_matmul(nn.softmax(nn.batch_matmul(%q, %q, transpose_b=True)), %q)", {{"q", random({4, 4096, 16})}}});
  model.threads = 1;
  for (const loop::Kernel& kernel : model.lower(kAvx2).program.kernels) EXPECT_LE(kernel.scratchBytes, 8 << 20);
}

TEST(DeepProducts, RunInPartsThatFitTheCache) {
  Model model({"nn.matmul(%x, %x, transpose_a=True)", {{"x", random({3001, 40})}}});
  EXPECT_EQ(model.check(kAvx2).temporaries(), 0);
  model.l2Bytes = 32 << 10;
  EXPECT_GT(model.check(kAvx2).temporaries(), 0);
}

TEST(SymmetricProducts, ComputeOnlyABand) {
  // An odd side, whose last panel moves back; and a batch whose sums run along memory.
  Model columns({"nn.matmul(%x, %x, transpose_a=True)", {{"x", random({2500, 101})}}});
  EXPECT_TRUE(columns.check(kAvx2).says("symmetric"));
  Model rows({"nn.relu(nn.batch_matmul(%x, %x, transpose_b=True))", {{"x", random({2, 96, 2100})}}});
  EXPECT_TRUE(rows.check(kAvx2).says("symmetric"));
  Model two({"nn.matmul(%x, %y, transpose_a=True)", {{"x", random({2500, 96})}, {"y", random({2500, 96})}}});
  EXPECT_FALSE(two.lower(kAvx2).says("symmetric"));
}

TEST(WideWindows, LoadEachValueForSeveralTaps) {
  Model model({"nn.conv2d(%x, %w, groups=3)", {{"x", random({1, 3, 40, 46})}}, {{"w", random({3, 1, 17, 15})}}});
  int loads = 0;
  int products = 0;
  model.check(kAvx2).visit([&](const loop::Kernel&, const loop::Instr& instr) {
    loads += instr.opcode == loop::Opcode::Load ? 1 : 0;
    products += instr.opcode == loop::Opcode::Intrinsic ? 1 : 0;
  });
  EXPECT_LT(loads, products * 2 / 3);
}

}  // namespace
}  // namespace irc::testing
