#include <cmath>

#include "Lowering.h"
#include "Recurrences.h"

namespace irc::testing {
namespace {

constexpr const char* kKeepsLittle = "stores only the steps that are still to be read";

/// The inputs are `%a`, `%b` and so on.
Recipe call(const std::string& body, const std::vector<Shape>& shapes) {
  Recipe recipe{body, {}, {}, recurrentOperators()};
  for (const Shape& shape : shapes) {
    const auto number = static_cast<char>(recipe.inputs.size());
    recipe.inputs.emplace(std::string(1, static_cast<char>('a' + number)), random(shape, DType::F32, number));
  }
  return recipe;
}

Recipe scan(int64_t length, int64_t width, int64_t states) {
  return call("my.selective_scan(%a, abs(%b), -abs(%c), %d, %e)",
              {{length, width}, {length, width}, {width, states}, {length, states}, {length, states}});
}

TEST(Recurrence, TheScanIsThatOfAPlainLoop) {
  const Recipe recipe = scan(19, 70, 5);
  const auto at = [&](const char* input, int64_t i) { return recipe.inputs.at(input).real(i); };
  std::vector<double> state(size_t{70} * 5);
  const Tensor want = tabulate(DType::F32, {19, 70}, [&](int64_t i) {
    double total = 0;
    for (int64_t n = 0; n < 5; ++n) {
      const double dt = std::abs(at("b", i));
      double& h = state[i % 70 * 5 + n];
      h = std::exp(-dt * std::abs(at("c", i % 70 * 5 + n))) * h + dt * at("d", i / 70 * 5 + n) * at("a", i);
      total += at("e", i / 70 * 5 + n) * h;
    }
    return total;
  });
  Model model(recipe);
  EXPECT_EQ(difference(model.expected()[0], want), "");
  model.check(kAllCpus);
}

TEST(Recurrence, OnlyTheLiveStateIsStored) {
  for (const Recipe& recipe :
       {scan(40, 300, 16), call("my.linear_attention(%a, %b, %c, decay=0.9f)", {{3, 30, 8}, {3, 30, 8}, {3, 30, 40}}),
        call("my.dtw(%a, %b)", {{50}, {41}}), call("my.forward(%a, %b)", {{60, 21}, {21, 21}}),
        call("my.diffuse(%a, steps=30)", {{75}}),
        call("sum(my.gated(%a, %b), axis=[2])", {{2, 50, 19}, {2, 50, 19}})}) {
    for (const char* cpu : kWideCpus) EXPECT_TRUE(Model(recipe).check(cpu).says(kKeepsLittle)) << recipe.body;
  }
  const Lowered lowered =
      Model(call("my.selective_scan(%a, %b, %c, %d, %e)", {{512, 64}, {512, 64}, {64, 16}, {512, 16}, {512, 16}}))
          .lower(kAvx2);
  EXPECT_EQ(lowered.temporaries(), 0);
  EXPECT_LE(lowered.program.kernels.at(0).scratchBytes.value(), 3 * 64 * 16 * 4);
}

TEST(Recurrence, ReadersMayLagRunBackwardsOrWantOnlyTheEnd) {
  const std::string state = "%h = my.gated(%a, %b);";
  for (const char* readers :
       {"(sum(%h, axis=[0]), take(%h, 39, axis=1))", "reverse(%h, axis=1) * %b", "take(%h, 37, axis=1)",
        "take(%h, 3, axis=1)", "(%h, %h + 1f)", "sum(%h, axis=[1])",
        "reshape(transpose(%h, axes=[1, 0, 2]), newshape=[40, -1])",
        "%h - nn.pad(strided_slice(%h, begin=[0], end=[39], axes=[1]), 0f, pad_width=[[0, 0], [1, 0], [0, 0]])",
        "my.gated(%a, %h)"}) {
    SCOPED_TRACE(readers);
    Model(call(state + readers, {{3, 40, 37}, {3, 40, 37}})).check(kAvx2);
  }
}

TEST(Recurrence, EveryFormAgreesWithTheInterpreterOnAnyNumberOfThreads) {
  Recipe tree = call("my.down_tree(%a, %parent)", {{90, 13}});
  tree.inputs.emplace("parent",
                      tabulate(DType::I32, {90}, [](int64_t i) { return static_cast<double>(i * 37 % 101 - 5); }));
  for (const Recipe& recipe :
       {call("my.iir(%a, %b, %c * 0.3f)", {{2000}, {3}, {2}}),
        call("my.iir(%a, %b, %c * 0.05f)", {{19, 300}, {2}, {12}}),
        call("my.iir(%a, %b, %c * 0.3f)", {{33, 200}, {3}, {2}}),
        call("my.gated(%a, %b)", {{1, 300, 530}, {1, 300, 530}}), call("my.gated(%a, %b)", {{4, 1, 9}, {4, 1, 9}}),
        call("my.gated(%a, %b)", {{4, 0, 9}, {4, 0, 9}}), call("my.rnn(%a, %b, %c)", {{11, 5, 24}, {24, 24}, {24, 24}}),
        call("my.viterbi(%a, %b)", {{30, 17}, {17, 17}}), call("my.solve(%a, %b)", {{37, 37}, {37, 20}}),
        call("my.solve(%a, %b)", {{1, 1}, {1, 3}}), call("my.areas(%a)", {{13, 21, 3}}),
        call("my.areas(%a)", {{13, 21, 16}}), tree}) {
    SCOPED_TRACE(recipe.body);
    Model model(recipe);
    for (model.threads = 1; model.threads <= 3; model.threads += 2) model.check(kAvx2);
  }
}

TEST(Recurrence, ASumFromEachPositionOnIsAScan) {
  const Recipe recipe{"my.rest(%x)",
                      {{"x", random({3, 700})}},
                      {},
                      "op my.rest(%x: Tensor[(B, N), T]) -> Tensor[(B, N), T] {"
                      "compute [b, i] { sum(k < N) { where(k > i, %x[b, k], 0) } } }"};
  int64_t operations = 0;
  for (const loop::Launch& launch : Model(recipe).check(kAvx2).program.launches)
    operations += launch.operations.value();
  EXPECT_LT(operations, 20 * 3 * 700);
}

}  // namespace
}  // namespace irc::testing
