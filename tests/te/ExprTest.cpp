#include <gtest/gtest.h>

#include <random>

#include "irc/interp/Interpreter.h"
#include "irc/support/Diagnostic.h"
#include "te/Bounds.h"
#include "te/Print.h"
#include "te/Simplify.h"

namespace irc::te {
namespace {

std::string simplified(const Expr& e) { return print(simplify(e)); }

TEST(Simplify, ResolvesDivisionsByRange) {
  const Expr x = axis("x", 12);
  const Expr y = axis("y", 8);
  EXPECT_EQ(simplified(floorDiv(x * 8 + y, 8)), "x");
  EXPECT_EQ(simplified(floorMod(x * 8 + y, 8)), "y");
  EXPECT_EQ(simplified(floorDiv(x * 8 + y, 16)), "floor_divide(x, 2)");
  EXPECT_EQ(simplified(floorMod(x * 4 + y, 4)), "floor_mod(y, 4)");
}

TEST(Simplify, RejoinsAReshapedIndex) {
  const Expr i = axis("i", 120);
  const Shape shape{2, 3, 4, 5};
  EXPECT_EQ(simplified(flatten(unflatten(i, shape), shape)), "i");
}

TEST(Simplify, KeepsWhatWrapsOrIsNotANumber) {
  const Expr big = Tensor("big", DType::I64, {})({});
  const Expr real = Tensor("real", DType::F32, {})({});
  EXPECT_EQ(simplified(floorDiv(big * 4, 4)), "floor_divide(%big[] * 4, 4)");
  EXPECT_EQ(simplified(big + 1 > big), "%big[] < %big[] + 1");
  EXPECT_EQ(simplified(real * 0), "%real[] * 0f");
  EXPECT_EQ(simplified(real + 0), "%real[] + 0f");
}

Expr randomIndex(std::mt19937& random, const Exprs& axes, int depth) {
  const auto below = [&](int limit) { return static_cast<int>(random() % limit); };
  if (depth == 0) return below(4) == 0 ? Expr(below(13) - 6) : axes[below(static_cast<int>(axes.size()))];
  const Expr a = randomIndex(random, axes, depth - 1);
  const Expr b = randomIndex(random, axes, below(depth));
  const int c = below(12) + 1;
  switch (below(11)) {
    case 0: return a + b;
    case 1: return a - b;
    case 2: return a * c + b;
    case 3: return floorDiv(a, c);
    case 4: return floorMod(a, c);
    case 5: return floorDiv(a, c) * c + floorMod(a, c);
    case 6: return floorMod(floorDiv(a, c), 3) * c + floorMod(a, c);
    case 7: return below(2) == 0 ? minimum(a, b) : maximum(a, b);
    case 8: return select(below(2) == 0 ? a < b : eq(a, b), a, c);
    case 9: return apply(below(2) == 0 ? Op::Div : Op::Mod, a, c);
    default: return cast(DType::I64, cast(below(2) == 0 ? DType::U8 : DType::I32, a * 9));
  }
}

TEST(Simplify, RandomIndicesKeepTheirValuesAndBounds) {
  std::mt19937 random(1);
  const Exprs indices = axes("i", {12, 4, 3});
  for (int round = 0; round < 1500; ++round) {
    const Expr e = randomIndex(random, indices, 1 + round % 4);
    const irc::Tensor values = evaluate({{}, indices, e}, {});
    ASSERT_TRUE(values.identical(evaluate({{}, indices, simplify(e)}, {}))) << print(e) << "\n" << simplified(e);
    for (const int64_t value : values.elements<int64_t>()) {
      ASSERT_TRUE(value >= e.bounds().min && value <= e.bounds().max) << print(e);
    }
  }
}

TEST(CheckReads, UsesTheConditionsAroundARead) {
  const Tensor x("x", DType::F32, {10});
  const Expr zero = constant(DType::F32, 0);
  const Expr i = axis("i", 10);
  const Expr k = axis("k", 4);
  EXPECT_NO_THROW(checkReads(sum({k}, select(i - k * 3 >= 0, x({i - k * 3}), zero))));
  EXPECT_NO_THROW(checkReads(select(eq(i, 0) || eq(i, 9), zero, x({i - 1}) + x({i + 1}))));
  EXPECT_NO_THROW(checkReads(x({select(i < 5, i + 5, i - 5)})));
  EXPECT_NO_THROW(checkReads(select(i >= 2, x({floorDiv(i - 2, 2)}), zero)));
  EXPECT_THROW(checkReads(select(i > 0, x({i + 1}), zero)), Error);
  EXPECT_THROW(checkReads(select(i < 9 || i > 3, x({i + 1}), zero)), Error);
}

TEST(CheckReads, ClampsAnIndexThatIsData) {
  const Tensor table("table", DType::F32, {10});
  const Tensor picks("picks", DType::I32, {});
  EXPECT_TRUE(checkReads(table({picks({})})).arg(0).bounds().within(0, 9));
}

}  // namespace
}  // namespace irc::te
