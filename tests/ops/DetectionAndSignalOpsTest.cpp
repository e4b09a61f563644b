#include <cmath>
#include <complex>
#include <numbers>

#include "irc/interp/Interpreter.h"
#include "irc/support/Random.h"
#include "ops/Harness.h"

namespace irc::test {
namespace {

Tensors interpreted(const std::string& params, const std::string& body, const Tensors& inputs) {
  return interpret(*function(params, body), inputs);
}

void expectSame(const Tensors& got, const Tensors& wanted) {
  ASSERT_EQ(got.size(), wanted.size());
  for (size_t i = 0; i < got.size(); ++i) EXPECT_TRUE(got[i].identical(wanted[i])) << "result " << i;
}

TEST(BoxSuppression, IsGreedyAndTakesTheFirstOfEqualScores) {
  // Each box overlaps its neighbours by a third of their union, so a dropped one lets the next one stay.
  const Tensors inputs{tensor(F32, {1, 4, 4}, {0, 0, 2, 1, 1, 0, 3, 1, 2, 0, 4, 1, 3, 0, 5, 1}),
                       tensor(F32, {1, 2, 4}, {4, 3, 2, -kInf, -1, 5, 5, -0.5})};
  const auto kept = [&](const std::string& rest) {
    return interpreted("%boxes: Tensor[(1, 4, 4), float32], %scores: Tensor[(1, 2, 4), float32]",
                       "vision.nms(%boxes, %scores, " + rest + ", extent=kept)", inputs);
  };
  expectSame(kept("9, 0.3f"), {tensor(I64, {4, 3}, {0, 0, 0, 0, 0, 2, 0, 1, 1, 0, 1, 3})});
  expectSame(kept("9, 0.3f, 2f"), {tensor(I64, {2, 3}, {0, 0, 0, 0, 1, 1})});
  expectSame(kept("2, 0.4f"), {tensor(I64, {4, 3}, {0, 0, 0, 0, 0, 1, 0, 1, 1, 0, 1, 2})});
  expectSame(kept("0, 0.4f"), {tensor(I64, {0, 3}, {})});
}

TEST(Unique, ListsRowsInOrderOrAsTheyAppear) {
  const auto unique = [](const std::string& sorted) {
    return interpreted("%x: Tensor[(4, 2), int32]", "unique(%x, extent=n, axis=0, sorted=" + sorted + ")",
                       {tensor(I32, {4, 2}, {2, 1, 1, 7, 2, 1, 2, 0})});
  };
  expectSame(unique("True"), {tensor(I32, {3, 2}, {1, 7, 2, 0, 2, 1}), vec(I64, {1, 3, 0}), vec(I64, {2, 0, 2, 1}),
                              vec(I64, {1, 1, 2})});
  expectSame(unique("False"), {tensor(I32, {3, 2}, {2, 1, 1, 7, 2, 0}), vec(I64, {0, 1, 3}), vec(I64, {0, 1, 0, 2}),
                               vec(I64, {2, 1, 1})});
}

TEST(Determinant, SwapsRowsAndSurvivesAnEmptyColumn) {
  const Tensor x = tensor(F32, {2, 3, 3}, {0, 2, 0, 0, 0, 3, 5, 1, 1, 0, 1, 2, 0, 3, 4, 0, 5, 7});
  const Tensor got = interpreted("%x: Tensor[(2, 3, 3), float32]", "determinant(%x)", {x})[0];
  EXPECT_EQ(got.real(0), 30);
  EXPECT_EQ(got.real(1), 0);
}

TEST(Dft, GivesTheDefiningSumAtShortCompositeAndPrimeLengths) {
  for (const int64_t n : {1, 12, 300, 263}) {
    const Tensor x = randomTensor(F64, {n, 2}, 1);
    const std::string body = fmt::format("%0 = dft(%x, length={0}); (%0, dft(%0, length={0}, inverse=True))", n);
    const Tensors got = interpreted(fmt::format("%x: Tensor[({}, 2), float64]", n), body, {x});
    for (int64_t k = 0; k < n; ++k) {
      std::complex<double> sum;
      for (int64_t j = 0; j < n; ++j) {
        const double angle = -2 * std::numbers::pi * static_cast<double>(j * k % n) / static_cast<double>(n);
        sum += std::complex(x.real(2 * j), x.real(2 * j + 1)) * std::polar(1.0, angle);
      }
      ASSERT_LT(std::abs(sum - std::complex(got[0].real(2 * k), got[0].real(2 * k + 1))), 1e-11) << n;
      ASSERT_NEAR(got[1].real(2 * k + 1), x.real(2 * k + 1), 1e-12) << n;
    }
  }
}

TEST(Dft, InvertsHalfASpectrum) {
  EXPECT_TRUE(approximates("dft(dft(%a, length=5, onesided=True), length=5, onesided=True, inverse=True)",
                           {tensor(F32, {5, 1}, {3, 1, 4, 2, 5})}, {tensor(F32, {5, 1}, {3, 1, 4, 2, 5})}));
}

/// The known answers that its authors publish with Random123.
TEST(Threefry, GivesTheKnownAnswers) {
  const auto word = [](uint64_t bits) { return Tensor::fromIntegers(U64, {}, Shape{static_cast<int64_t>(bits)}); };
  EXPECT_TRUE(run("random.threefry(%a, %a)", {word(0)})[0].identical(word(0x99ba4efe'6b200159)));
  EXPECT_TRUE(run("random.threefry(%a, %b)", {word(0x03707344'13198a2e), word(0x85a308d3'243f6a88)})[0].identical(
      word(0x483df7a0'c4923a9c)));
}

}  // namespace
}  // namespace irc::test
