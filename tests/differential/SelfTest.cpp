#include <gtest/gtest.h>

#include <algorithm>

#include "GraphMaker.h"
#include "Shrink.h"
#include "irc/inspect/Oracle.h"
#include "irc/interp/Interpreter.h"
#include "irc/text/Printer.h"
#include "irc/text/Reader.h"

namespace irc::differential {
namespace {

Module read(const std::string& text) {
  return readRelay(std::make_shared<Source>(Source{"test.relay", text}), {.registry = testRegistry()});
}

Tensor floats(const std::vector<double>& values) {
  return Tensor::fromReals(DType::F32, {static_cast<int64_t>(values.size())}, values);
}

bool accepts(const std::string& body, const std::vector<double>& input, const std::vector<double>& output) {
  const Module module = read(fmt::format("def @main(%x: Tensor[({}), float32]) {{ {} }}", input.size(), body));
  const Tensor outputs[] = {floats(output)};
  return !inspect::Oracle(*module.entry(), {floats(input)}).judge(outputs);
}

TEST(Oracle, WantsExactArithmeticExact) {
  EXPECT_TRUE(accepts("add(%x, 1f)", {1}, {2}));
  EXPECT_FALSE(accepts("add(%x, 1f)", {1}, {2.0000003}));
}

TEST(Oracle, AllowsRoundingInSumsAndNoMore) {
  const std::string sum = "sum(%x, keepdims=True)";
  EXPECT_TRUE(accepts(sum, {1, 2, 3}, {6.000001}));
  EXPECT_FALSE(accepts(sum, {1, 2, 3}, {6.001}));
  EXPECT_TRUE(accepts(sum, {1e8, 1, -1e8}, {1}));
  EXPECT_TRUE(accepts(sum, {1e8, 1, -1e8}, {0}));
}

TEST(Oracle, AllowsAStepOnlyOnABoundary) {
  const std::string stepped = "floor(sum(%x, keepdims=True))";
  EXPECT_TRUE(accepts(stepped, {1, 2, 3}, {5}));
  EXPECT_FALSE(accepts(stepped, {1, 2, 3.5}, {5}));
}

TEST(Generator, EveryRecipeBuildsSomething) {
  for (const auto& family : {tensorRecipes(), networkRecipes()}) {
    for (const Recipe& recipe : family) {
      int built = 0;
      std::string lastError;
      for (uint64_t seed = 0; seed < 20; ++seed) {
        GraphMaker maker(seed, testRegistry());
        try {
          recipe.make(maker);
          ++built;
        } catch (const Error& failure) {
          lastError = failure.what();
        }
      }
      EXPECT_GE(built, 10) << recipe.name << ": " << lastError;
    }
  }
}

TEST(Generator, DependsOnTheSeedAlone) {
  EXPECT_EQ(printRelay(generateCase(7).module), printRelay(generateCase(7).module));
  EXPECT_NE(printRelay(generateCase(7).module), printRelay(generateCase(8).module));
}

TEST(Shrink, LeavesTheOperatorAtFaultWithItsInput) {
  const Case test{read("def @main(%x: Tensor[(1), float32]) { (abs(tanh(negative(%x))), exp(%x)) }"), {floats({3})}};
  const Case small = shrink(test, [](const Case& c) {
    return std::any_of(c.main().nodes().begin(), c.main().nodes().end(), [](const Node& n) { return n.is("tanh"); });
  });
  EXPECT_EQ(small.main().nodes().size(), 2);
  EXPECT_EQ(small.inputs.at(0).real(0), -3);
}

}  // namespace
}  // namespace irc::differential
