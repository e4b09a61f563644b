#include "irc/support/Extent.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <array>
#include <functional>
#include <random>

namespace irc {
namespace {

const Extent kBatch = Extent::named("batch", 1, 16);
const Extent kLength = Extent::named("length", 1, 512);
const Extent kPast = Extent::named("past");

TEST(Extent, EqualPolynomialsAreOneFormula) {
  EXPECT_EQ((kPast + kLength) * kBatch * 3, 3 * kBatch * kLength + kPast * kBatch * 3);
  EXPECT_EQ(kLength + 2 - kLength, 2);
  EXPECT_NE(kLength, kPast);
  EXPECT_EQ((kLength * kBatch * 2 - kPast + 1).str(), "2 * batch * length - past + 1");
  EXPECT_EQ(Extent::named("one", 7, 7), 7);
}

TEST(Extent, DividesExactlyWhereItCan) {
  EXPECT_EQ(floorDiv((kPast + kLength) * 192, (kPast + kLength) * 3), 64);
  EXPECT_EQ(floorDiv(kBatch * kLength - 1, kLength), kBatch - 1);
  EXPECT_EQ(ceilDiv(ceilDiv(kLength, 2), 2), ceilDiv(kLength, 4));
  EXPECT_EQ(floorMod(kLength * 8 + 3, 4), 3);
  EXPECT_EQ(ceilDiv(kLength, 2).str(), "floor_divide(length + 1, 2)");
}

TEST(Extent, RangesDecideMinimaAndConditions) {
  EXPECT_EQ(minimum(kLength, 512), kLength);
  EXPECT_EQ(minimum(kLength, INT64_MAX), kLength);
  EXPECT_EQ(minimum(kLength, 511).str(), "minimum(length, 511)");
  EXPECT_TRUE(Condition::atMost(kLength, kBatch * kLength).alwaysHolds());
  EXPECT_TRUE(Condition::atMost(floorDiv(kPast, 4) * 4, kPast).alwaysHolds());
  EXPECT_TRUE(Condition::equal(kLength, kLength + kBatch).neverHolds());
  EXPECT_FALSE(Condition::atMost(kPast, kLength).alwaysHolds());
  EXPECT_FALSE(Condition::atMost(kPast, kLength).neverHolds());
}

TEST(Extent, AnUndecidedQuestionNamesItsExtents) {
  EXPECT_TRUE(kLength < 513);
  EXPECT_THROW(kLength.value(), OpenExtent);
  try {
    FAIL() << (kPast < kLength);
  } catch (OpenExtent& open) {
    open.blame("my.op", {});
    open.blame("its caller", {});
    EXPECT_STREQ(open.what(), "my.op needs a fixed value for 'length' and 'past'");
  }
}

/// An extent, and the same formula in plain numbers.
struct Formula {
  Extent extent;
  std::function<int64_t(int64_t, int64_t)> at;
};

Formula draw(std::mt19937& dice, int depth) {
  if (depth == 0) {
    const int64_t number = static_cast<int64_t>(dice() % 9) - 2;
    const std::array<Formula, 3> leaves{{{Extent::named("m", 0, 9, 4), [](int64_t m, int64_t) { return m; }},
                                         {Extent::named("n", 1, 12, 5), [](int64_t, int64_t n) { return n; }},
                                         {number, [=](int64_t, int64_t) { return number; }}}};
    return leaves[dice() % 3];
  }
  const Formula a = draw(dice, depth - 1);
  const Formula b = draw(dice, static_cast<int>(dice() % depth));
  const auto both = [&](const Extent& extent, int64_t (*combine)(int64_t, int64_t)) -> Formula {
    return {extent, [=](int64_t m, int64_t n) { return combine(a.at(m, n), b.at(m, n)); }};
  };
  switch (dice() % 7) {
    case 0: return both(a.extent + b.extent, [](int64_t x, int64_t y) { return x + y; });
    case 1: return both(a.extent - b.extent, [](int64_t x, int64_t y) { return x - y; });
    case 2: return both(a.extent * b.extent, [](int64_t x, int64_t y) { return x * y; });
    case 3: return both(minimum(a.extent, b.extent), [](int64_t x, int64_t y) { return std::min(x, y); });
    case 4: return both(maximum(a.extent, b.extent), [](int64_t x, int64_t y) { return std::max(x, y); });
    default:
      return both(floorDiv(a.extent, maximum(b.extent, 1)), [](int64_t x, int64_t y) {
        y = std::max<int64_t>(y, 1);
        return x / y - (x % y < 0 ? 1 : 0);
      });
  }
}

TEST(Extent, RandomFormulasKeepTheirValuesBoundsAndProofs) {
  for (unsigned seed = 0; seed < 400; ++seed) {
    std::mt19937 dice(seed);
    const Formula a = draw(dice, 3);
    const Formula b = draw(dice, 2);
    const Condition order = Condition::atMost(a.extent, b.extent);
    const bool always = order.alwaysHolds();
    const bool never = order.neverHolds();
    ASSERT_EQ(a.extent.typical(), a.at(4, 5)) << a.extent.str();
    for (int64_t m = 0; m <= 9; ++m) {
      for (int64_t n = 1; n <= 12; ++n) {
        const int64_t value = a.at(m, n);
        ASSERT_TRUE(value >= a.extent.min() && value <= a.extent.max()) << a.extent.str();
        ASSERT_FALSE(value <= b.at(m, n) ? never : always) << order.str() << " at " << m << ", " << n;
        if ((m + n + seed) % 8 == 0) ASSERT_EQ(a.extent.with({{"m", m}, {"n", n}}), value) << a.extent.str();
      }
    }
  }
}

}  // namespace
}  // namespace irc
