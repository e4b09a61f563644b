#include "TextTest.h"

namespace irc::testing {
namespace {

/// The element is on line 3.
std::string recurrence(const std::string& element, const std::string& type = ": Tensor[(N, 2), T]") {
  return fmt::format(R"(op my.op(%x: Tensor[(N), T]) -> Tensor[(N), T] {{
  let %h{} = compute [t < N, s < 2] {{
    {}
  }};
  sum(%h, axis=[1])
}}
def @main() {{ my.op(const([1, 2, 3, 4])) }})",
                     type, element);
}

TEST(Recurrence, ReadsEarlierElementsInRowMajorOrder) {
  EXPECT_EQ(run(recurrence("%x[t] + where(t > 0, %h[t - 1, 1 - s], cast(s, dtype=T))")), (Reals{3, 7, 13, 21}));
  EXPECT_EQ(run(recurrence("where(s > 0, 2 * %h[t, s - 1], where(t > 0, %h[t - 1, 1], %x[0]))")),
            (Reals{3, 6, 12, 24}));
  EXPECT_EQ(run(recurrence("%x[t] + sum(k < t) { %h[k, s] }")), (Reals{2, 6, 14, 30}));
  EXPECT_EQ(run(recurrence("1 + where(t > 0, %h[minimum(%x[t] - 3, t - 1), s], 0)")), (Reals{2, 4, 4, 6}));
}

TEST(Recurrence, ReadingForwardShowsTheIndex) {
  EXPECT_TRUE(refused(recurrence("where(t + 1 < N, %h[t + 1, s], %x[t])"), 3,
                      {"%h[t + 1, s] is not provably earlier", "[t, s]"}));
  for (const char* read : {"%h[t, s]", "%h[t, 1 - s]", "%h[maximum(t - 1, 0), s]", "%h[minimum(%x[t], t - 1), s]",
                           "where(t > 0, %h[%x[t], s], 0)", "sum(k < t + 1) { %h[k, s] }"})
    EXPECT_TRUE(refused(recurrence(std::string("%x[t] + ") + read), 3, {"is not provably earlier"})) << read;
  EXPECT_TRUE(refused(recurrence("%x[t] + %h[t - 1, s]"), 3, {"runs from -1 to 2"}));
}

TEST(Recurrence, NeedsAType) {
  EXPECT_TRUE(
      refused(recurrence("where(t > 0, %h[t - 1, s], %x[t])", ""), 2, {"%h reads itself, so it needs the type"}));
}

TEST(Recurrence, ANameThatIsInScopeStillMeansTheEarlierValue) {
  EXPECT_EQ(run(R"(op my.op(%x: Tensor[(N), T]) -> Tensor[(N), T] {
                     let %x: Tensor[(N), T] = compute [i] { where(i > 0, %x[i - 1], 0) };
                     %x
                   }
                   def @main() { my.op(const([1, 2, 3])) })"),
            (Reals{0, 1, 2}));
}

Reals elementsOf(const std::string& element, const std::string& operand) {
  return run(
      fmt::format("op my.op(%x: Tensor[(R, N), T]) -> auto {{ compute [r < R] {{ {} }} }} def @main() {{ my.op({}) }}",
                  element, operand));
}

TEST(ArgReductions, GiveTheFirstExtremeAndLetNaNWin) {
  for (const char* dtype : {"float16", "float32", "float64"}) {
    const std::string rows = fmt::format(
        "const([[1f, 5f, 5f, -2f], [-inff, -inff, -inff, -inff], [3f, inff, nanf, nanf], [-0f, 0f, -0f, -0f]], {})",
        dtype);
    EXPECT_EQ(elementsOf("argmax(k < N) { %x[r, k] }", rows), (Reals{1, 0, 2, 0}));
    EXPECT_EQ(elementsOf("argmin(k < N) { %x[r, k] }", rows), (Reals{3, 0, 2, 0}));
  }
  for (const char* dtype : {"uint8", "int32", "uint32", "int64", "uint64"}) {
    const std::string rows = fmt::format("cast(const([[7, 0, -1, 9], [2, 2, 1, 1]]), dtype={})", dtype);
    EXPECT_EQ(elementsOf("argmax(k < N) { %x[r, k] }", rows), (Reals{dtype[0] == 'u' ? 2.0 : 3.0, 0})) << dtype;
    EXPECT_EQ(elementsOf("argmin(k < N) { %x[r, k] }", rows), (Reals{dtype[0] == 'u' ? 1.0 : 2.0, 2})) << dtype;
  }
  EXPECT_EQ(elementsOf("argmax(k < N) { %x[r, k] }", "const([[1f64, 1.0000000000000002f64, 1f64]])"), Reals{1});
}

TEST(ArgReductions, CountSeveralAxesAndIndexLikeAnyInteger) {
  const std::string rows = "const([[4, 1, 8, 2], [3, 9, 0, 5]])";
  EXPECT_EQ(elementsOf("argmax(i < R, k < N) { %x[i, k] }", rows), (Reals{5, 5}));
  EXPECT_EQ(elementsOf("argmin(k < r + 1) { -%x[r, k] }", rows), (Reals{0, 1}));
  EXPECT_EQ(elementsOf("%x[1 - r, argmax(k < N) { %x[r, k] }]", rows), (Reals{0, 1}));
}

TEST(BitOperators, BindAsInPython) {
  EXPECT_EQ(elementsOf("%x[r, 0] >> 4 & 3 | %x[r, 1] << 1 + 1 ^ 1", "const([[32, 2], [-1, 4]])"), (Reals{11, 19}));
  EXPECT_EQ(elementsOf("where(%x[r, r & 1] & 1 << (N >> 1) == 0, 5, 6)", "const([[1, 0], [0, 2]])"), (Reals{5, 6}));
  EXPECT_EQ(run("def @main() { 6 & 3 | 1 << 4 }"), Reals{18});
  EXPECT_TRUE(refused("def @main(%x: float32) { %x ^ 2f }", 1, {"^ takes integers", "power(a, b)"}));
}

}  // namespace
}  // namespace irc::testing
