#include "irc/ir/Builder.h"
#include "text/TextTest.h"

namespace irc::testing {
namespace {

/// The value of `element` for each `%x[i]` of the vector `x`.
Reals mapped(const std::string& element, const std::string& x, const std::string& dtype = "T") {
  return run("op f(%x: Tensor[(N), T], n: int = 2, r: float = 0.5f, taps: [float] = [1, 10, 100]) -> Tensor[(N), " +
             dtype + "] { compute [i] { " + element + " } }\ndef @main() { f(const(" + x + ")) }");
}

/// An operator whose element is on line 2 and whose call is on line 3.
std::string computing(const std::string& element) {
  return "op f(%x: Tensor[(N), T]) -> Tensor[(N), T] {\ncompute [i] { " + element +
         " } }\ndef @main() { f(const([1f, 2f, 3f])) }";
}

Reals runExpanded(const std::string& text) {
  Reals values = run(text);
  Module module = read(text);
  module.functions = {primitiveForm(*module.entry())};
  EXPECT_EQ(valuesOf(read(printed(module))), values);
  return values;
}

TEST(Signature, BindsExtentsShapesAndDTypes) {
  const auto typeOf = [](const std::string& signature, const std::string& operand) {
    return read("op f" + signature + " { compute [i...] { 0 } }\ndef @main(%x: " + operand + ") { f(%x) }")
        .entry()
        ->resultType()
        .str();
  };
  EXPECT_EQ(typeOf("(%x: Tensor[(B..., K), T], h: int = 2) -> Tensor[(h, B..., K / h), T]", "Tensor[(3, 4, 6), int8]"),
            "Tensor[(2, 3, 4, 3), int8]");
  EXPECT_EQ(typeOf("(%x: Tensor[(A, R..., Z), T]) -> Tensor[R, T]", "Tensor[(3, 4), int8]"), "int8");
  EXPECT_EQ(typeOf("(%x: Tensor[(2 * H + 1, W / 2), T]) -> Tensor[(H, W), T]", "Tensor[(7, 5), int8]"),
            "Tensor[(3, 10), int8]");
  EXPECT_EQ(typeOf(R"((%x: T, out: dtype = "int16", size: [int] = [2, 3]) -> Tensor[size, out])", "bool"),
            "Tensor[(2, 3), int16]");
  EXPECT_EQ(
      typeOf("(%x: Tensor[S, T]) -> Tensor[(len(S), S[-1], floor_divide(S[0] + 1, 2)), T]", "Tensor[(5, 9), int8]"),
      "Tensor[(2, 9, 3), int8]");
}

TEST(Signature, ACallThatDoesNotFitShowsTheValues) {
  const std::string op =
      "op f(%a: Tensor[(N), T], %b: Tensor[(N), T], d: int = 2) -> Tensor[(N / d), T] {\n"
      "require N < 4, \"{N} is too long\"; compute [i] { %a[i] } }\n";
  EXPECT_TRUE(refused(op + "f(const([1, 2]), const([1]))", 3, {"%b", "Tensor[(1), int32]", "N = 2"}));
  EXPECT_TRUE(refused(op + "f(const([1]), const([1f]))", 3, {"float32", "T = int32"}));
  EXPECT_TRUE(refused(op + "f(const([1, 2, 3]), const([1, 2, 3]))", 3, {"N / d", "3 is not a multiple of 2"}));
  EXPECT_TRUE(refused(op + "f(const([1]), const([1]), d=0)", 3, {"by 0"}));
  EXPECT_TRUE(refused(op + "f(const([1]), const([1]), d=-1)", 3, {"N / d is -1"}));
  EXPECT_TRUE(refused(op + "%0 = const([1, 2, 3, 4, 5]); f(%0, %0)", 3, {"5 is too long"}));
}

TEST(Signature, OverloadsDifferInArityRankOrDType) {
  const std::string ops =
      "op f(%x: Tensor[(N), int32]) -> int32 { sum(%x) }\n"
      "op f(%x: Tensor[(M, N), int32]) -> int32 { f(reshape(%x, newshape=[M * N])) * 10 }\n"
      "op f(%x: Tensor[(N), float32]) -> int32 { N }\n"
      "op f(%x: T, %y: T) -> T { %x - %y }\n";
  EXPECT_EQ(runExpanded(ops + "(f(const([1, 2])), f(const([[1], [3]])), f(const([5f])), f(9, 2))"),
            (Reals{3, 40, 1, 7}));
  EXPECT_TRUE(refused(ops + "op f(%a: U, %b: U) -> U { %a }", 5, {"duplicate", "first definition"}));
}

TEST(Compute, NumbersTakeTheOtherOperandsDType) {
  EXPECT_EQ(mapped("%x[i] * n + 1", "[100, 3], int8"), (Reals{-55, 7}));
  EXPECT_EQ(mapped("%x[i] * 0.1f", "[1], float64"), Reals{0.1});
  EXPECT_EQ(mapped("cast(0.1f, dtype=T)", "[1], float64"), Reals{0.1});
  EXPECT_EQ(mapped("%x[i] * where(i == 0, r, 1 - r * 4) * sqrt(4f) / N", "[2, 4], float16"), (Reals{1, -4}));
  EXPECT_EQ(mapped("maximum(%x[i], 2) + power(2, %x[i])", "[1, 3], float16"), (Reals{4, 11}));
  EXPECT_EQ(mapped("sum(k < N) { where(%x[k] < %x[i], 1, 0) }", "[5f, 1f, 3f]", "int32"), (Reals{2, 0, 1}));
  EXPECT_EQ(mapped("qnn.quantize(%x[i], r, n, out_dtype=int8)", "[1f, 99f]", "int8"), (Reals{4, 127}));
  EXPECT_EQ(mapped("cast(i, dtype=T) + cast(N, dtype=T) * cast(r, dtype=T)", "[0f, 0f]"), (Reals{1, 2}));
}

TEST(Compute, Indices) {
  EXPECT_EQ(mapped("%x[N-1-i]", "[1, 2, 3]"), (Reals{3, 2, 1}));
  EXPECT_EQ(mapped("%x[floor_mod(i - n, N)]", "[1, 2, 3]"), (Reals{2, 3, 1}));
  EXPECT_EQ(mapped("%x[minimum(i + 1, N - 1)]", "[1, 2, 3]"), (Reals{2, 3, 3}));
  EXPECT_EQ(mapped("where(i > 0 && !(i >= N - 1), %x[i - 1] + %x[i + 1], -%x[i])", "[1, 2, 3]"), (Reals{-1, 4, -3}));
  EXPECT_EQ(mapped("i == 0 || %x[i - 1] < %x[i]", "[1, 2, 0]", "bool"), (Reals{1, 1, 0}));
  EXPECT_EQ(mapped("where(n > 5, %x[i + 9], %x[i])", "[1]"), Reals{1});
  EXPECT_EQ(mapped("%x[%x[i] + 200]", "[100, -128], int8"), (Reals{-128, -128}));
  EXPECT_EQ(mapped("let ref = %x[i] + i; %x[ref]", "[1, -5, 7], int16"), (Reals{-5, 1, 7}));
}

TEST(Compute, Reductions) {
  EXPECT_EQ(mapped("prod(k < N) { %x[k] } + max(k < N) { %x[k] } - min(k < N, j < 2) { %x[k] }", "[2, 3]"),
            (Reals{7, 7}));
  EXPECT_EQ(mapped("sum(k < i + 1) { %x[k] }", "[1, 2, 3]"), (Reals{1, 3, 6}));
  EXPECT_EQ(mapped("sum(k < len(taps)) { taps[k] * %x[k] } + taps[0]", "[1f, 2f, 3f]"), (Reals{322, 322, 322}));
  EXPECT_EQ(mapped("sum(k < 4096) { %x[i] }", "[1], float16"), Reals{4096});
  EXPECT_EQ(run("op total(%x: Tensor[S, T], %s: T) -> T { compute [] { sum(i... < S) { %x[i...] } * %s } }\n"
                "total(const([[1, 2], [3, 4]]), 2)"),
            Reals{20});
}

TEST(Compute, CallsElementwiseOperatorsOfTheUser) {
  EXPECT_EQ(run("op outer(%x: Tensor[(N), T]) -> Tensor[(N), T] { compute [i] { graph(inner(%x[i], by=3), 1) } }\n"
                "op inner(%x: Tensor[S, T], by: int) -> Tensor[S, T] { compute [i...] { %x[i...] * by } }\n"
                "op graph(%a: Tensor[S, T], %b: Tensor[S, T]) -> Tensor[S, T] { nn.relu(%a - %b) }\n"
                "outer(const([0f, 2f]))"),
            (Reals{0, 5}));
}

TEST(Compute, FaultsAreShownInTheDefinitionWithTheCall) {
  EXPECT_TRUE(refused(computing("%x[i] +\n %x[i + 1]"), 3, {"i + 1 of %x", "1 to 3", "in this call"}));
  EXPECT_TRUE(refused(computing("%x[0] + %x[1] + %x[2] +\n %x[i - 1] +\n %x[i + 1]"), 3, {"-1 to 1"}));
  EXPECT_TRUE(refused(computing("%x[i / 2]"), 2, {"floor_divide"}));
  EXPECT_TRUE(refused(computing("%x[N / 2]"), 3, {"3 is not a multiple of 2"}));
  EXPECT_TRUE(refused(computing("%x[i] + i"), 2, {"float32 and int64", "cast("}));
  EXPECT_TRUE(refused(computing("%x[%x[i]]"), 2, {"not an integer"}));
  EXPECT_TRUE(refused(computing("i > 0 ? 1 : 2"), 2, {"where(c, a, b)"}));
  EXPECT_TRUE(refused(computing("%x[i] ** 2"), 2, {"power(a, b)"}));
  EXPECT_TRUE(refused(computing("sum(k in N) { %x[k] }"), 2, {"k < K"}));
  EXPECT_TRUE(refused(computing("y = %x[i]; y"), 2, {"%y = ", "let"}));
  EXPECT_TRUE(refused(computing("%x[i % 2]"), 2, {"floor_mod"}));
  EXPECT_TRUE(refused(computing("mean(k < N) { %x[k] }"), 2, {"not a reduction"}));
  EXPECT_TRUE(refused(computing("sum(j < 1000000000, k < 1000000000) { %x[i] }"), 2, {"1e+18 terms"}));
  EXPECT_TRUE(refused(computing("%x + 1"), 2, {"%x[i]"}));
  EXPECT_TRUE(refused(computing("%x[i] > 0"), 3, {"bool", "float32"}));
  EXPECT_TRUE(refused(computing("expand_dims(%x[i], axis=0)"), 2, {"scalars"}));
}

TEST(GraphBody, NumbersAndExtentsAreValues) {
  EXPECT_EQ(
      runExpanded("op f(%x: Tensor[(B..., K), T], gain: float = 3, mode: string = \"max\") -> Tensor[(B..., 2), T] {\n"
                  "  let half = K / 2;\n"
                  "  %pairs = reshape(%x, newshape=[B..., 2, half]) * gain / sqrt(K);\n"
                  "  if (mode == \"max\") { max(%pairs, axis=[-1]) } else { -min(%pairs, axis=[-1]) }\n}\n"
                  "%0 = const([2, 4, 6, 8], float16); (f(%0), f(%0, mode=\"min\", gain=1))"),
      (Reals{6, 12, -1, -3}));
}

TEST(GraphBody, StagesAndSeveralOutputs) {
  EXPECT_EQ(runExpanded("op f(%x: Tensor[(B..., K), T], by: int = 2) -> (Tensor[(B..., K), T], Tensor[B, T]) {\n"
                        "  %top = compute [b... < B] { max(k < K) { %x[b..., k] } };\n"
                        "  (compute [b..., k] { (%x[b..., k] - %top[b...]) * by }, %top)\n}\n"
                        "(f(const([[1, 3]])), f(const([5f]), by=1))"),
            (Reals{-4, 0, 3, 0, 5}));
  EXPECT_EQ(runExpanded("op f(%x: Tensor[S, T]) -> (Tensor[S, T], Tensor[S, bool]) {\n"
                        "  compute [i...] { let v = %x[i...]; (abs(v), v < 0) } }\nf(const([-2, 3]))"),
            (Reals{2, 3, 1, 0}));
  EXPECT_EQ(runExpanded("op f(%t: (T, T)) -> T { %0 = %t.0; let %y: T = compute [] { %0 + 1 }; %y * %t.1 }\nf((2, 5))"),
            Reals{15});
}

TEST(GraphBody, AnOperatorAndItsStagesCanBePrintedTogether) {
  const std::string op = "op f(%x: T) -> T { %y = compute [] { %x + 1 }; compute [] { %y * 2 } }\n";
  EXPECT_EQ(run(op + "f(f.stage2(3, T=int32))"), Reals{14});
}

TEST(Definition, IsCheckedWhenItIsLoaded) {
  const std::string head = "op f(%x: Tensor[(N), float32]) -> Tensor[(N), float32]";
  EXPECT_TRUE(refused(head + "\ndef @main() { 1 }", 1, {"no body"}));
  EXPECT_TRUE(refused("op f(%x: T) { %x }", 1, {"no result type"}));
  EXPECT_TRUE(refused("op f(%x: Tensor[S, float]) -> Tensor[S, float] { %x }", 1, {"float is not a dtype"}));
  EXPECT_TRUE(refused("op f(%x) -> int8 { %x }", 1, {"%x has no type"}));
  EXPECT_TRUE(refused("op f(%x: Tensor[(N), T]) ->\n Tensor[(M), T] { %x }", 2, {"M is unbound"}));
  EXPECT_TRUE(refused("op f(%x: Tensor[S, T]) ->\n Tensor[(S), T] { %x }", 2, {"S is a shape, not an extent"}));
  EXPECT_TRUE(refused("op f(%x: Tensor[(A..., B...), T]) -> T { %x }", 1, {"A...", "B..."}));
  EXPECT_TRUE(refused("op f(%x: T, n: int = 1.5f) -> T { %x }", 1, {"1.5"}));
  EXPECT_TRUE(refused(head + " {\n compute [i] { %x[j] } }", 2, {"j is unbound"}));
  EXPECT_TRUE(refused(head + " {\n compute [i] { x[i] } }", 2, {"%x"}));
  EXPECT_TRUE(refused(head + " {\n compute [i] { %x[i, i] } }", 2, {"1 indices, not 2"}));
  EXPECT_TRUE(refused(head + " {\n compute [i] { sum(k) { %x[k] } } }", 2, {"needs an extent"}));
  EXPECT_TRUE(refused(head + " {\n compute [i] { max(%x[i], 0) } }", 2, {"maximum("}));
  EXPECT_TRUE(refused(head + " {\n compute [i] { %x[i] > 0 } }", 2, {"bool", "float32"}));
  EXPECT_TRUE(refused(head + " {\n relu(%x) }", 2, {"nn.relu"}));
  EXPECT_TRUE(refused(head + " {\n sum(%x, keep_dims=True) }", 2, {"keepdims"}));
  EXPECT_TRUE(refused("op f(%x: float32) -> int8 {\n exp(%x) }", 2, {"float32", "int8"}));
  EXPECT_TRUE(refused("op f(%x: T) -> T { g(%x) }\nop g(%x: T) -> T { compute [] { f(%x) } }", 2, {"f -> g -> f"}));
}

TEST(Definition, SelfExpansionThroughOverloadsIsFoundAtTheCall) {
  const std::string other = "op f(%x: Tensor[(9), T]) -> T { sum(%x) }\n";
  EXPECT_TRUE(refused(other + "op f(%x: T) -> T { f(%x) }\nf(1)", 2, {"expands to itself"}));
  EXPECT_TRUE(refused(other + "op f(%x: T) -> T { compute [] { f(%x) } }\nf(1)", 2, {"expands to itself"}));
}

TEST(Definition, ChainsOfOperatorsAreNotCheckedExponentially) {
  std::string text = "op f0(%x: T) -> T { compute [] { %x + 1 } }\n";
  for (int i = 1; i <= 24; ++i)
    text += fmt::format("op f{0}(%x: T) -> T {{ compute [] {{ f{1}(%x) + f{1}(%x) }} }}\n", i, i - 1);
  EXPECT_EQ(read(text + "f24(1)").entry()->nodes().size(), 2U);
}

TEST(Definition, CallsThatExpandToNothingCountTowardTheLimit) {
  std::string text = "op f0(%x: T) -> T { %x }";
  for (int i = 1; i <= 40; ++i) text += fmt::format("op f{0}(%x: T) -> T {{ f{1}(f{1}(%x)) }}", i, i - 1);
  EXPECT_TRUE(refused(text + "f40(1)", 1, {"past the limit of 200000"}));
}

TEST(Definition, AListCannotGrowWithoutBound) {
  const auto after = [](const std::string& step, int times) {
    return "op f(%x: T) -> T { let a = [1];" + repeated(step, times) + "%x * len(a) } f(1)";
  };
  EXPECT_EQ(run(after("let a = [a..., a...];", 10)), (Reals{1024}));
  for (const char* step : {"let a = [a..., a...];", "let a = [a, a];", "let a = [a];"}) {
    EXPECT_TRUE(refused(after(step, 100), 1, {"this list is past the limit"}));
  }
}

TEST(Definition, ShadowsABuiltInWithANote) {
  const std::string text = "op add(%a: T, %b: T) -> T { builtin.add(%a, %b) + 100 }\n(add(1, 2), 1 + 2)";
  EXPECT_EQ(run(text), (Reals{103, 3}));
  std::vector<Note> notes;
  read(text, {.notes = &notes});
  ASSERT_EQ(notes.size(), 1U);
  EXPECT_TRUE(has(notes[0].message, "shadows the built-in add"));
}

TEST(Definition, ALibraryKeepsTheBuiltInsThatTheModelShadows) {
  const Module library = read(
      "op twice(%x: T) -> T { %x * 2 }\n"
      "op f(%x: Tensor[(N), T]) -> Tensor[(maximum(N, 1)), T] {\n"
      "  %y = compute [i < maximum(N, 1)] { where(N > 9, %x[i + 9], sum(k < 1) { abs(%x[i]) }) };\n"
      "  \"abs\"(%y) + twice(sum(%x)) }\n"
      "rewrite r(%x) { abs(abs(%x)) } => { abs(%x) }");
  std::string model;
  for (const char* name : {"abs", "sum", "where", "maximum"})
    model += fmt::format("op {}(%x: T) -> T {{ 100 }}\n", name);
  Module module =
      read(model + "(f(const([-1, 5])), abs(1), sum(1), where(1), maximum(1))", {.registry = library.registry});
  module.rules = library.rules;
  const Reals want{9, 13, 100, 100, 100, 100};
  EXPECT_EQ(valuesOf(module), want);

  const std::string text = printed(module);
  EXPECT_EQ(run(text), want);
  EXPECT_EQ(valuesOf(read(text, {.registry = library.registry})), want);
  EXPECT_TRUE(has(text, "{ builtin.abs(builtin.abs(%x)) } => { builtin.abs(%x) }"));
  module.functions = {primitiveForm(*module.entry())};
  EXPECT_EQ(run(printRelay(module)), want);
}

TEST(Definition, APrintedModuleCarriesWhatItNeedsFromALibrary) {
  const Module library = read(
      "/// Twice.\r\n///   Really.\r\nraisable op twice(%x: T) -> T { %x * 2 }\r\n"
      "op helper(%x: T) -> T { %x + 1 }\r\nop used(%x: T) -> T { helper(%x) }\r\nop unused(%x: T) -> T { %x }");
  const OpRef twice = library.registry->find("twice").front();
  EXPECT_EQ(twice->summary, "Twice.\n  Really.");
  EXPECT_TRUE(twice->raisable);

  const std::string text = printed(read("used(1)", {.registry = library.registry}));
  EXPECT_FALSE(has(text, "unused"));
  EXPECT_EQ(run(text), Reals{2});
  EXPECT_EQ(valuesOf(read(text, {.registry = library.registry})), Reals{2});
  EXPECT_TRUE(refused("op used(%y: T) -> T { %y }", 1, {"duplicate"}, {.registry = library.registry}));
}

}  // namespace
}  // namespace irc::testing
