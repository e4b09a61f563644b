#include <cmath>

#include "Lowering.h"

namespace irc::testing {
namespace {

constexpr const char* kGrouped = "grouped by the weights that they pick";

/// Of 5 choices. One is never picked, one takes most rows, and some picks lie outside and are clamped.
Tensor picks(const Shape& shape) {
  return tabulate(DType::I32, shape, [](int64_t i) { return i % 3 == 0 ? 1 : i % 7 == 0 ? 3 : i % 5 * 3 - 2; });
}

Recipe picked(const std::string& compute, const NamedTensors& inputs, const NamedTensors& constants = {}) {
  std::string params;
  std::string operands;
  for (const NamedTensors* tensors : {&inputs, &constants}) {
    for (const auto& [name, data] : *tensors) {
      params += fmt::format("{}%{}: {}", params.empty() ? "" : ", ", name, Type::of(data));
      operands += fmt::format("{}%{}", operands.empty() ? "" : ", ", name);
    }
  }
  return {fmt::format("my.op({})", operands), inputs, constants,
          fmt::format("op my.op({}) -> auto {{ compute {} }}", params, compute)};
}

TEST(GroupedProduct, TakesConstantAndRunTimeWeightsForManyAndFewRows) {
  for (const int64_t rows : {7, 83}) {
    const std::string compute =
        fmt::format("[l < {}, f < 43] {{ sum(d < 37) {{ %x[l, d] * %w[%e[l], f, d] }} }}", rows);
    const NamedTensors data{{"x", random({rows, 37})}, {"e", picks({rows})}};
    const NamedTensors weights{{"w", random({5, 43, 37})}};
    EXPECT_TRUE(Model(picked(compute, data, weights)).check(kAvx512).says(kGrouped));
    EXPECT_TRUE(Model(picked(compute, {{"x", data.at("x")}, {"e", data.at("e")}, {"w", weights.at("w")}}))
                    .check(kAvx2)
                    .says(kGrouped));
  }
}

TEST(GroupedProduct, IsFoundHoweverItIsWritten) {
  const NamedTensors inputs{{"x", random({40, 2, 24})}, {"e", picks({40, 2})}, {"w", random({5, 24, 24})}};
  for (const char* compute : {
           "[l < 40, f < 24] { sum(j < 2, d < 24) { %x[l, j, 0] * %x[l, j, d] * %w[%e[l, j], d, f] } }",
           "[l < 40, j < 2, f < 24] { maximum(sum(d < 24) { %w[%e[l, 1], f, d] * %x[l, j, d] } + %w[%e[l, j], 0, f], "
           "0) }",
           "[f < 24, l < 40] { sum(d < 24) { tanh(%x[l, 0, d]) * (%w[%e[l, 0], f, d] - 1) } }",
           "[l < 40, h < 2, f < 12] { sum(d < 24) { %x[l, h, d] * %w[%e[l, 0], h * 12 + f, d] } }",
           "[l < 40, f < 24] { sum(d < 24) { %x[l, 0, d] * %w[%e[l, 0], f, d] } * "
           "sum(d < 24) { %x[l, 1, d] * %w[%e[l, 1], d, f] } }",
       }) {
    SCOPED_TRACE(compute);
    EXPECT_TRUE(Model(picked(compute, inputs)).check(kAvx2).says(kGrouped));
  }
}

TEST(GroupedProduct, NeverStoresTheMatricesThatItsRowsTake) {
  Model model({R"(einsum((%x, take(%w, %e, axis=0)), equation="ld,ljfd->ljf"))",
               {{"x", random({40, 24})}, {"e", picks({40, 2})}, {"w", random({5, 32, 24})}}});
  const Lowered lowered = model.check(kAvx2);
  EXPECT_TRUE(lowered.says(kGrouped));
  EXPECT_FALSE(lowered.any([](const loop::Instr& instr) { return instr.name == "take"; }));
}

TEST(GroupedProduct, WeightsThatNoRowPicksSpoilNothing) {
  const Tensor w = tabulate(DType::F32, {5, 16, 16}, [](int64_t i) { return i / 256 == 2 ? NAN : 1; });
  Model model(picked("[l < 70, f < 16] { sum(d < 16) { %x[l, d] * %w[%e[l], f, d] } }",
                     {{"x", filled(DType::F32, {70, 16}, 2)}, {"e", picks({70})}, {"w", w}}));
  EXPECT_EQ(difference(model.run(model.lower(kAvx2), kAvx2)[0], filled(DType::F32, {70, 16}, 32), {}), "");
}

TEST(GroupedProduct, LeavesRowsThatShareNothing) {
  const NamedTensors inputs{{"x", random({40, 24})}, {"e", picks({40})}, {"w", random({5, 24, 24})}};
  for (const char* compute : {"[l < 2, f < 24] { sum(d < 24) { %x[l, d] * %w[%e[l], f, d] } }",
                              "[l < 40, f < 24] { sum(d < 24) { %w[%e[l], 0, d] * %x[f, d] } }",
                              "[l < 24, f < 24] { sum(d < 24) { %x[l, d] * %w[%e[l], f, l] } }",
                              "[l < 40, f < 24] { sum(d < 24) { %x[l, d] * %w[%e[d], f, d] } }"}) {
    EXPECT_FALSE(Model(picked(compute, inputs)).check(kAvx2).says(kGrouped)) << compute;
  }
}

}  // namespace
}  // namespace irc::testing
