// What a library of definitions over other operators needs: `inline`, `auto` results, optional operands and listings.

#include "irc/ir/Builder.h"
#include "passes/Expand.h"
#include "text/TextTest.h"

namespace irc::testing {
namespace {

/// The entries of a list, which may use the shape `S` = (2, 3, 5) and the dtype `T` = float16.
std::string listing(const std::string& list) {
  return "op f(%x: Tensor[S, T], none: any = None) -> auto {\nextents(values=" + list +
         ") }\ndef @main() { f(const(0, Tensor[(2, 3, 5), float16])) }";
}

std::string withoutInlineOps(const std::string& text) {
  Module module = read(text);
  module.functions = {passes::expandInlineOps(module.entry())};
  return printed(module);
}

TEST(AutoResult, IsWhatTheGraphBodyGives) {
  const std::string op = "op f(%x: Tensor[S, T]) -> auto { if (len(S) == 1) { (%x, sum(%x)) } else { %x > 0 } }\n";
  EXPECT_EQ(run(op + "f(const([4, 5]))"), (Reals{4, 5, 9}));
  EXPECT_EQ(read(op + "f(const([[4f, 5f]]))").entry()->resultType().str(), "Tensor[(1, 2), bool]");
}

TEST(AutoResult, AnErrorInTheBodyIsFoundAtTheCall) {
  EXPECT_TRUE(
      refused("op f(%a: auto, %b: auto) -> auto {\n%a + %b }\nf(const([1, 2]), const([1, 2, 3]))", 2, {"broadcast"}));
}

TEST(AutoResult, TheCallHasTheRequirementsOfItsBody) {
  const Module module = read(
      "op f(%a: auto, %b: auto) -> auto { %a + %b }\n"
      "def @main(%a: Tensor[(n), int32], %b: Tensor[(m), int32]) { f(%a, %b) }");
  EXPECT_NO_THROW(bindExtents(module, {{"n", 3}, {"m", 3}}));
  EXPECT_EQ(module.entry()->nodes().back().requirements.size(), 1);
}

TEST(AutoResult, ADefinitionMayCallAnotherTwice) {
  std::string text = "op f0(%x: auto) -> auto { %x + 1 }\n";
  for (int i = 1; i < 12; ++i) text += fmt::format("op f{0}(%x: auto) -> auto {{ f{1}(f{1}(%x)) }}\n", i, i - 1);
  EXPECT_EQ(read(text + "f11(0)").entry()->resultType().str(), "int32");
}

TEST(Operands, AnOptionalOneMayBeTheEmptyTuple) {
  const std::string op =
      "op f(%x: Tensor[(N), T], %bias: Tensor[(N), T]?) -> auto { if (given(%bias)) { %x + %bias } else { -%x } }\n";
  EXPECT_EQ(run(op + "(f(const([1, 2]), const([10, 20])), f(const([3]), ()))"), (Reals{11, 22, -3}));
  EXPECT_TRUE(refused(op + "f(const([1, 2]), const([1]))", 2, {"%bias", "N = 2"}));
  EXPECT_TRUE(refused(op + "f((), ())", 2, {"operand 1"}));
  EXPECT_TRUE(refused("op f(%x: T?) -> int32 { compute [] { 0 } }", 1, {"a compute reads tensors"}));
}

TEST(Operands, AVariadicOneTakesAnyTuple) {
  const std::string op = "op f(%parts: auto...) -> auto { concatenate(%parts) }\n";
  EXPECT_EQ(run(op + "(f((const([1]),)), f((const([2, 3]), const([4]), const([5]))))"), (Reals{1, 2, 3, 4, 5}));
  EXPECT_TRUE(refused(op + "f(const([1]))", 2, {"must be a tuple"}));
}

TEST(Listing, MapsAndFilters) {
  EXPECT_EQ(run(listing("[S[i] * 10 + i for i < len(S)]")), (Reals{20, 31, 52}));
  EXPECT_EQ(run(listing("[S[-1 - i] for i < len(S) if i != 1]")), (Reals{5, 2}));
  EXPECT_EQ(run(listing("[total([S[k] for k < i]) for i < 4]")), (Reals{0, 2, 5, 10}));
  EXPECT_EQ(run(listing("[len([i for i < -1])]")), (Reals{0}));
}

TEST(Listing, RefusesWhatItCannotList) {
  EXPECT_TRUE(refused(listing("[i for i < 1.5f]"), 2, {"the bound is 1.5"}));
  EXPECT_TRUE(refused(listing("[i for i < 2 if i]"), 2, {"not a bool"}));
  EXPECT_TRUE(refused(listing("[i for i < 2, 3]"), 2, {"']'"}));
  EXPECT_TRUE(refused(listing("[len([i for i < 2]), i]"), 2, {"i"}));
  EXPECT_TRUE(refused(listing("[i for i < 9223372036854775807]"), 2, {"past the limit"}));
  EXPECT_TRUE(refused(listing("[len([len([k for k < 999]) for j < 999]) for i < 999]"), 2, {"past the limit"}));
}

TEST(StaticFunctions, TakeListsDTypesAndAttributes) {
  EXPECT_EQ(run(listing("[product(S), total(S), position(S, 5), position(S, 4), or_else(none, 7), or_else(8, 7)]")),
            (Reals{30, 10, 2, -1, 7, 8}));
  EXPECT_EQ(run(listing("[where(is_half(T), 1, 0), where(is_float(int8), 1, 0), where(same(S, [2, 3, 5]), 1, 0)]")),
            (Reals{1, 0, 1}));
  EXPECT_TRUE(refused(listing("[product(3)]"), 2, {"product"}));
}

TEST(StaticFunctions, FixedAndSameNeverNeedTheValueOfAnOpenExtent) {
  const std::string op =
      "op f(%x: Tensor[(M, N), T]) -> auto {\n"
      "  if (same(M, N)) { 1i8 } else if (fixed(N) && N > 2) { 2i16 } else { 3i64 } }\n";
  const auto resultFor = [&](const std::string& shape) {
    return read(op + "def @main(%x: Tensor[" + shape + ", bool]) { f(%x) }").entry()->resultType().str();
  };
  EXPECT_EQ(resultFor("(n, n)"), "int8");
  EXPECT_EQ(resultFor("(n, 3)"), "int16");
  EXPECT_EQ(resultFor("(3, n)"), "int64");
}

TEST(Inline, OnlyInlineOperatorsGiveWayToTheirBodies) {
  const std::string text = withoutInlineOps(
      "op my.kept(%x: auto) -> auto { exp(%x) }\n"
      "inline op my.inner(%x: auto) -> auto { my.kept(tanh(%x)) }\n"
      "inline op my.outer(%x: auto) -> auto { -my.inner(%x) }\n"
      "def @main(%x: float32) { my.outer(%x) }");
  for (const char* part : {"tanh(%x)", "my.kept(%0)", "negative(%1)"}) EXPECT_TRUE(has(text, part));
  EXPECT_FALSE(has(text, "my.inner"));
}

TEST(Inline, NeedsAGraphBodyThatIsNotRaised) {
  EXPECT_TRUE(refused("inline op f(%x: T) -> T { compute [] { %x } }", 1, {"cannot be inline", "not a graph"}));
  EXPECT_TRUE(refused("inline raisable op f(%x: T) -> T { -%x }", 1, {"cannot be inline", "raisable"}));
}

}  // namespace
}  // namespace irc::testing
