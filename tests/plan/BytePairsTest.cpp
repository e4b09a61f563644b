#include "Lowering.h"

namespace irc::testing {
namespace {

constexpr int64_t kTerms = 384;
constexpr int64_t kColumns = 40;

/// Weights up to 64, but for pairs at the limits of int8 in the first `unsafe` odd words and one that just fits.
Tensor weights(int64_t unsafe, bool isTransposed) {
  const Tensor small = randomTensor(DType::I8, {kTerms, kColumns}, 1, -64, 64);
  return tabulate(DType::I8, isTransposed ? Shape{kColumns, kTerms} : small.shape(), [&](int64_t i) {
    const int64_t term = isTransposed ? i % kTerms : i / kColumns;
    const int64_t column = isTransposed ? i / kTerms : i % kColumns;
    const int64_t word = term / 4;
    if (term < 2) return term == 0 ? 127.0 : 1.0;
    if (word % 2 == 0 || word / 2 >= unsafe || column != word) return small.real(term * kColumns + column);
    return word % 4 == 1 ? -128.0 : 127.0;
  });
}

/// The first row is all at the top of its range.
Model product(DType dtype, int64_t rows, int64_t unsafe, bool isTransposed) {
  const Tensor noise = random({rows, kTerms}, dtype);
  const double top = dtype == DType::U8 ? UINT8_MAX : INT8_MAX;
  const Tensor x = tabulate(dtype, noise.shape(), [&](int64_t i) { return i < kTerms ? top : noise.real(i); });
  const Tensor w = weights(unsafe, isTransposed);
  return Model({"my.product(%x, %w)",
                {{"x", x}},
                {{"w", w}},
                fmt::format(R"(op my.product(%x: Tensor[(M, K), T], %w: {}) -> Tensor[(M, {}), int32] {{
                     compute [m, n] {{ sum(k < K) {{ cast(%x[m, k], dtype=int32) * cast(%w[{}], dtype=int32) }} }} }})",
                            Type::of(w), kColumns, isTransposed ? "n, k" : "k, n")});
}

TEST(BytePairs, AreExactWhereAFewWordsCouldSaturate) {
  for (const int64_t unsafe : {0, 1, 4}) {
    for (const DType dtype : {DType::U8, DType::I8}) {
      for (const bool isTransposed : {false, true}) {
        SCOPED_TRACE(fmt::format("{} unsafe words, {}, transposed: {}", unsafe, dtype, isTransposed));
        const Lowered lowered = product(dtype, isTransposed ? 1 : 13, unsafe, isTransposed).check(kAvx2);
        EXPECT_TRUE(lowered.uses(Intrinsic::PairBytes));
        EXPECT_FALSE(lowered.uses(Intrinsic::DotShorts));
      }
    }
  }
}

TEST(BytePairs, LeaveMoreSuchWordsToOtherDotProducts) {
  EXPECT_FALSE(product(DType::U8, 13, 5, false).check(kAvx2).uses(Intrinsic::PairBytes));
  EXPECT_FALSE(product(DType::U8, 13, 1, false).check(kAvx512).uses(Intrinsic::PairBytes));
}

}  // namespace
}  // namespace irc::testing
