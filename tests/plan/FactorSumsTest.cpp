#include "Lowering.h"

namespace irc::testing {
namespace {

/// Operands from number `firstConstant` on are constants.
Model einsum(const std::string& equation, const std::vector<Shape>& shapes, size_t firstConstant = SIZE_MAX,
             DType dtype = DType::F32) {
  Recipe recipe;
  std::string operands;
  for (size_t i = 0; i < shapes.size(); ++i) {
    (i < firstConstant ? recipe.inputs : recipe.constants)[fmt::format("x{:02}", i)] = random(shapes[i], dtype, i);
    operands += fmt::format("%x{:02}, ", i);
  }
  recipe.body = fmt::format("einsum(({}), equation=\"{}\")", operands, equation);
  return Model(recipe);
}

int64_t multiplyAdds(const Lowered& lowered) {
  int64_t operations = 0;
  for (const loop::Launch& launch : lowered.program.launches) operations += launch.operations.value();
  return operations / 2;
}

TEST(FactorSums, AChainStartsAtItsNarrowEnd) {
  const char* chain = "ab,bc,cd->ad";
  EXPECT_EQ(multiplyAdds(einsum(chain, {{2, 30}, {30, 40}, {40, 48}}).check(kAvx2)), 2 * 30 * 40 + 2 * 40 * 48);
  EXPECT_EQ(multiplyAdds(einsum(chain, {{48, 40}, {40, 30}, {30, 2}}).check(kAvx2)), 2 * 30 * 40 + 2 * 40 * 48);
}

TEST(FactorSums, ConstantsAreMultipliedOnceUnlessTheirProductIsDearerToUse) {
  const char* chain = "ab,bc,cd->ad";
  EXPECT_EQ(multiplyAdds(einsum(chain, {{4, 16}, {16, 64}, {64, 16}}, 1).check(kAvx2)), 4 * 16 * 16);
  EXPECT_EQ(multiplyAdds(einsum(chain, {{4, 64}, {64, 2}, {2, 64}}, 1).check(kAvx2)), 2 * 4 * 64 * 2);
}

TEST(FactorSums, AProductOfTwoStaysOneNest) {
  EXPECT_FALSE(einsum("ab,bc->ac", {{20, 30}, {30, 40}}).check(kAvx2).says("factors"));
}

TEST(FactorSums, EveryKindOfEquationGivesTheInterpretersResult) {
  const std::pair<const char*, std::vector<Shape>> cases[] = {
      {"xi,ij,yj->xy", {{9, 17}, {17, 19}, {11, 19}}},
      {"bi,ij,bj->b", {{33, 17}, {17, 19}, {33, 19}}},
      {"ir,jr,kr->kij", {{9, 16}, {10, 16}, {21, 16}}},
      {"ii,ij,jk->", {{13, 13}, {13, 9}, {9, 17}}},
      {"ab,cd->ca", {{9, 17}, {11, 19}}},
      {"...ab,...bc,cd->...ad", {{3, 1, 9, 10}, {4, 10, 11}, {11, 12}}},
      {"abc,ia,jb,kc->ijk", {{3, 4, 5}, {9, 3}, {10, 4}, {11, 5}}},
      {"ab,bc,cd,de,ef,fg,gh,hi,ij->aj", {{2, 3}, {3, 2}, {2, 3}, {3, 2}, {2, 3}, {3, 2}, {2, 3}, {3, 2}, {2, 3}}}};
  for (const auto& [equation, shapes] : cases) {
    for (const DType dtype : {DType::F32, DType::I32}) {
      EXPECT_TRUE(einsum(equation, shapes, SIZE_MAX, dtype).check(kAvx2).says("factors")) << equation;
    }
  }
}

TEST(FactorSums, AUsersOperatorIsTakenApartToo) {
  Model model(
      {"my.scores(%a, %w, %b)",
       {{"a", random({12, 20})}, {"b", random({16, 24})}},
       {{"w", random({20, 24})}},
       R"(op my.scores(%a: Tensor[(X, I), T], %w: Tensor[(I, J), T], %b: Tensor[(Y, J), T]) -> Tensor[(X, Y), T] {
                    compute [x, y] { tanh(sum(i < I, j < J) { %a[x, i] * %b[y, j] * %w[i, j] }) }
                  })"});
  EXPECT_EQ(multiplyAdds(model.check(kAvx2)), 12 * 20 * 24 + 12 * 16 * 24);
}

TEST(FactorSums, ASquaredProductKeepsBothOfItsHalves) {
  Model model({"my.energy(%a, %b)",
               {{"a", random({12, 20})}, {"b", random({24})}},
               {},
               R"(op my.energy(%a: Tensor[(X, I), T], %b: Tensor[(J), T]) -> Tensor[(X), T] {
                    compute [x] { sum(i < I, j < J) { (%a[x, i] * %b[j]) * (%a[x, i] * %b[j]) } }
                  })"});
  EXPECT_TRUE(model.check(kAvx2).says("4 factors"));
}

}  // namespace
}  // namespace irc::testing
