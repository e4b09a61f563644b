#include <gtest/gtest.h>

#include <algorithm>
#include <stdexcept>

#include "GraphMaker.h"
#include "Shrink.h"
#include "irc/driver/Compiler.h"
#include "irc/text/Printer.h"
#include "text/Reader.h"

namespace irc::differential {
namespace {

Module read(const std::string& text) {
  return readRelay(std::make_shared<Source>(Source{"test.relay", text}), {.registry = testRegistry()});
}

Tensor floats(const std::vector<double>& values) {
  return Tensor::fromReals(DType::F32, {static_cast<int64_t>(values.size())}, values);
}

TEST(Generator, EveryRecipeBuildsSomething) {
  for (const Recipe& recipe : allRecipes()) {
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

/// Of 40 graphs of one recipe, how many get a remark with that text.
int timesRemarked(std::string_view name, std::string_view text) {
  const std::vector<Recipe> recipes = allRecipes();
  const Recipe recipe = *std::find_if(recipes.begin(), recipes.end(), [&](const Recipe& r) { return r.name == name; });
  Remarks remarks;
  Compiler compiler;
  compiler.observer().remarks = &remarks;
  int times = 0;
  for (uint64_t seed = 0; seed < 40; ++seed, remarks.clear()) {
    GraphMaker maker(seed, testRegistry());
    try {
      maker.offer(recipe.make(maker));
    } catch (const Error&) {
      continue;
    }
    compiler.optimise(maker.finish().module);
    const auto matches = [&](const Remark& remark) { return remark.message.starts_with(text); };
    times += std::any_of(remarks.begin(), remarks.end(), matches) ? 1 : 0;
  }
  return times;
}

TEST(Generator, GivesTheQuantizationPassesWork) {
  EXPECT_GE(timesRemarked("traced ltq", "raised a chain"), 20);
  EXPECT_GE(timesRemarked("fake-quantized", "the region runs in integers"), 20);
}

TEST(Generator, DependsOnTheSeedAlone) {
  EXPECT_EQ(printRelay(generateCase(7).module), printRelay(generateCase(7).module));
  EXPECT_NE(printRelay(generateCase(7).module), printRelay(generateCase(8).module));
}

TEST(Generator, TriesOpenGraphsAtZeroOneAPrimeAndTheLargest) {
  const Case test{read("def @main(%x: Tensor[(n), float32]) { exp(%x) }"), {floats({1, 2, 3, 4, 5, 6})}};
  Shape sizes;
  for (const std::vector<Tensor>& call : callsOf(test)) sizes.push_back(call.at(0).size());
  EXPECT_EQ(sizes, (Shape{6, 0, 1, 5}));

  int open = 0;
  for (uint64_t seed = 0; seed < 40; ++seed) open += callsOf(generateCase(seed, true)).size() > 1 ? 1 : 0;
  EXPECT_GE(open, 30);
}

TEST(Generator, MeetsNoOperatorThatNeedsAFixedExtent) {
  for (const Recipe& recipe : allRecipes()) {
    for (uint64_t seed = 0; seed < 12; ++seed) {
      GraphMaker maker(seed, testRegistry(), true);
      try {
        recipe.make(maker);
      } catch (const Error&) {
        continue;
      } catch (const OpenExtent&) {
        continue;  // The recipe itself needs a number.
      } catch (const std::runtime_error& fault) {
        ADD_FAILURE() << recipe.name << ", seed " << seed << ": " << fault.what();
      }
    }
  }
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
