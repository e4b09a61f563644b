#include <algorithm>

#include "TextTest.h"
#include "irc/ir/Builder.h"

namespace irc::testing {
namespace {

using Texts = std::vector<std::string>;

/// The conditions under which the entry may run.
Texts requirementsOf(const Module& module) {
  Texts all;
  for (const Node& node : module.entry()->nodes()) {
    for (const Requirement& each : node.requirements) all.push_back(each.condition.str());
  }
  return all;
}

/// What makes a text specialise; empty if nothing does.
std::string whyFixed(const std::string& text) {
  try {
    read(text);
  } catch (const OpenExtent& open) {
    return open.what();
  }
  return "";
}

std::string resultOf(const std::string& text, const ReadOptions& options = {}) {
  const Module module = read(text, options);
  printed(module);
  return module.entry()->resultType().str();
}

/// An operator on a vector of `n` elements, whose result has `extent` elements.
std::string vectorOp(const std::string& body, const std::string& extent = "N") {
  return fmt::format(
      "op my.f(%x: Tensor[(N), T]) -> Tensor[({}), T] {{\n{}\n}}\ndef @main(%x: Tensor[(n), float32]) {{ my.f(%x) }}",
      extent, body);
}

Reals valuesAt(const Module& module, const Reals& x) {
  const Module bound = bindExtents(module, {{"n", x.size()}});
  const Tensor input = Tensor::fromReals(DType::F32, {std::ssize(x)}, x);
  const Tensor output = interpret(*bound.entry(), {&input, 1})[0];
  Reals values;
  for (int64_t i = 0; i < output.size(); ++i) values.push_back(output.real(i));
  return values;
}

TEST(OpenExtents, NamesAndUnknownsStayOpen) {
  EXPECT_EQ(resultOf("def @main(%x: Tensor[(batch, ?, 3), float32]) { transpose(%x) }"),
            "Tensor[(3, x_1, batch), float32]");
  EXPECT_EQ(resultOf(R"(def @main(%"a.b": Tensor[(?, a_b_0), int8]) { %"a.b" })"), "Tensor[(a_b_0_2, a_b_0), int8]");
  EXPECT_EQ(resultOf("def @main(%t: (Tensor[(?), int8], Tensor[(2, ?), int8])) { %t.1 }"), "Tensor[(2, t_1_1), int8]");
  EXPECT_EQ(resultOf("def @main(%x: Tensor[(meta[tir.Var][0]), int8]) { %x }"), "Tensor[(meta_tir_Var__0_), int8]");
}

TEST(OpenExtents, ShapesComeBeforeExtentsAndThoseBeforeInputs) {
  const std::string text = "def @main(%m: Tensor[(a + b), int8], %x: Tensor[(a, b), int8]) { %m }";
  const NamedTensors inputs{{"x", Tensor(DType::I8, {2, 5})}, {"m", Tensor(DType::I8, {7})}};
  EXPECT_EQ(resultOf(text, {.shapes = {{"a", {3}}}}), "Tensor[(b + 3), int8]");
  EXPECT_EQ(resultOf(text, {.inputs = inputs}), "Tensor[(7), int8]");
  EXPECT_EQ(resultOf(text, {.extents = {{"b", Extent::named("b", 1, 9)}}, .inputs = inputs}), "Tensor[(b + 2), int8]");
  EXPECT_EQ(resultOf(text, {.shapes = {{"x", {4, 6}}}, .extents = {{"b", Extent::named("b", 1, 9)}}}),
            "Tensor[(10), int8]");
  EXPECT_TRUE(refused(text, 1, {"no extent called c"}, {.extents = {{"c", 1}}}));
}

TEST(OpenExtents, DeclarationsGiveRanges) {
  const std::string text =
      "extent n = 1..512 typical 7;\nextent m = 2..;\ndef @main(%x: Tensor[(n, m, k), int8]) { %x }";
  EXPECT_TRUE(has(printed(text), "]\nextent m = 2..;\nextent n = 1..512 typical 7;\n\ndef"));
  EXPECT_TRUE(has(printed(read(text, {.extents = {{"n", Extent::named("n", 4, 8)}}})), "extent n = 4..8;"));
  EXPECT_TRUE(refused(text, 3, {"n is given as 0..8, but is declared as 1..512"},
                      {.extents = {{"n", Extent::named("n", 0, 8)}}}));
  EXPECT_TRUE(refused(text, 3, {"n is given as 600"}, {.shapes = {{"x", {600, 2, 2}}}}));
  const std::string rest = "\ndef @main() { 1 }";
  EXPECT_TRUE(refused("extent n = 5..4;" + rest, 1, {"is empty"}));
  EXPECT_TRUE(refused("extent n = 1..99999999999;" + rest, 1, {"from 0 to 2147483647"}));
  EXPECT_TRUE(refused("extent n = -1..4;" + rest, 1, {"not negative"}));
  EXPECT_TRUE(refused("extent int8;" + rest, 1, {"cannot be called int8"}));
  EXPECT_TRUE(refused("extent n;\nextent n;" + rest, 2, {"declared twice"}));
}

TEST(OpenExtents, FormulasReadBackInTypesAndAttributes) {
  const std::string text = printed(R"(
def @flat(%p: Tensor[(a * b), float32]) { reshape(%p, newshape=[b, a], allowzero=True) }
def @fixed() { zeros(shape=[minimum(a, 4), floor_divide(b + 1, 2)], dtype="float32") }
def @main(%x: Tensor[(a, b), float32]) {
  %0 = fn (%p: Tensor[(a, b), float32], Primitive=1) { reshape(%p, newshape=[-1]) };
  (@flat(%0(%x)), @fixed(), const(2, Tensor[(a + 1), int8]))
})");
  EXPECT_TRUE(has(text, "def @flat(%p: Tensor[(a * b), float32]) -> Tensor[(b, a), float32]"));
  EXPECT_TRUE(has(text, "shape=[minimum(a, 4), floor_divide(b + 1, 2)]"));
  EXPECT_EQ(read(text, {.shapes = {{"x", {6, 5}}}}).entry()->resultType().str(),
            "(Tensor[(5, 6), float32], Tensor[(4, 3), float32], Tensor[(7), int8])");
}

TEST(OpenExtents, ARangeKeepsItsOpenBound) {
  const Module module = read(R"(def @main(%x: Tensor[(n), float32]) {
  arange(0i64, extents(values=[n], shape=[]), 1i64, stop=n, dtype="int64")
})");
  EXPECT_TRUE(has(printed(module), "stop=n"));
  EXPECT_TRUE(has(printed(bindExtents(module, {{"n", 3}})), "Tensor[(3), int64]"));
}

TEST(OpenExtents, ACalleeMayUseAnEntrysNameAsAVariable) {
  EXPECT_EQ(resultOf(R"(
def @twice(%p: Tensor[(2 * n), int8]) { zeros(shape=[n], dtype="int8") }
def @main(%x: Tensor[(n), int8], %y: Tensor[(6 * m), int8]) { @twice(%y) })"),
            "Tensor[(3 * m), int8]");
  EXPECT_TRUE(refused(R"(
def @pair(%p: Tensor[(n), int8], %q: Tensor[(n), int8]) { %p }
def @main(%x: Tensor[(n), int8], %y: Tensor[(n + 1), int8]) { @pair(%x, %y) })",
                      3, {"argument 2"}));
  EXPECT_EQ(whyFixed("def @main(%x: Tensor[(n), int8]) -> Tensor[(4), int8] { %x }"),
            "@main needs a fixed value for 'n'");
}

TEST(OpenExtents, NodesIntroduceNames) {
  EXPECT_EQ(resultOf("def @main(%n: int64) { counted(%n, extent=found) }"), "Tensor[(found), int64]");
  EXPECT_TRUE(refused("def @main() { zeros(shape=[found], dtype=\"int8\") }", 1, {"found is not defined"}));
}

TEST(Loops, PrintAndReadBack) {
  const std::string text = printed(R"(
def @main(%h: Tensor[(4), float32], %x: Tensor[(t, 4), float32], %w: float32) {
  loop(fn (%i, %state, %row, %gain) { %0 = %state * %gain + %row; (%0, %0) }, %h, %x, %w,
       steps=t, carried=1, scanned=1, backwards=[0])
})");
  EXPECT_TRUE(has(text, "-> (Tensor[(4), float32], Tensor[(t, 4), float32])"));
  EXPECT_TRUE(has(text, "loop(%0, %h, %x, %w, steps=t, carried=1, scanned=1, backwards=[0])"));
  EXPECT_EQ(resultOf("def @body(%i: int64) { (%i,) }\ndef @main(%n: int64) { loop(@body, %n, extent=ran) }"),
            "(Tensor[(ran), int64],)");
  EXPECT_TRUE(refused("def @main(%n: int64) { loop(%n) }", 1, {"must be a function"}));
  EXPECT_TRUE(refused("def @main(%n: int64) { loop(fn (%i) { (%i,) }, %n, carried=7) }", 1, {"'carried' is 7"}));
}

TEST(OpenDefinitions, TheSignatureAndRequireBecomeRequirements) {
  const Module module = read(R"(
op my.f(%x: Tensor[(N, 2 * H), T], %y: Tensor[(N), T]) -> Tensor[(N, H), T] {
  require N <= 64 && H > 0, "too long";
  compute [i, h] { %x[i, 2 * h + 1] * %y[i] }
}
def @main(%x: Tensor[(a, b), float32], %y: Tensor[(c), float32]) { my.f(%x, %y) })");
  EXPECT_EQ(module.entry()->resultType().str(), "Tensor[(a, floor_divide(b, 2)), float32]");
  EXPECT_EQ(requirementsOf(module),
            (Texts{"a == c", "2 * floor_divide(b, 2) == b", "a <= 64", "1 <= floor_divide(b, 2)"}));
  EXPECT_EQ(requirementsOf(read("extent n = 1..9;\n" + vectorOp("require N != 0 && N < 10; %x"))), Texts{});
  EXPECT_TRUE(refused("extent n = 1..9;\n" + vectorOp("require N > 9, \"short\"; %x"), 5, {"short"}));
}

TEST(OpenDefinitions, AnyConditionIsCheckedExactly) {
  const Module module = read(vectorOp("require N == 2 || !(N <= 4 || N == 7); %x"));
  const Condition& condition = (*module.entry())[module.entry()->result()].requirements.at(0).condition;
  for (int n = 0; n < 10; ++n) EXPECT_EQ(condition.with({{"n", n}}).alwaysHolds(), n == 2 || (n > 4 && n != 7)) << n;
}

TEST(OpenDefinitions, AChoiceBetweenDefinitionsOrArmsSpecialises) {
  const std::string first = "op my.f(%x: Tensor[(N), float32]) -> Tensor[(N), float32] { require N > 4; -%x }\n";
  EXPECT_EQ(whyFixed(first + vectorOp("%x")), "my.f needs a fixed value for 'n'");
  EXPECT_EQ(whyFixed(first + "op my.f(%x: int8) -> int8 { %x }\ndef @main(%x: Tensor[(n), float32]) { my.f(%x) }"), "");
  EXPECT_NE(whyFixed(vectorOp("if (N > 4) { %x } else { -%x }")), "");
  EXPECT_EQ(whyFixed(vectorOp("require N > 6; if (N > 4) { %x } else { -%x }")), "");
  EXPECT_NE(whyFixed(vectorOp("compute [i] { let s = 1f / N; clip(%x[i], a_min=0, a_max=s) }")), "");
}

TEST(OpenDefinitions, ExtentsAreNumbersInBodies) {
  for (const char* body : {"let share = 1f / N; %x * share + N", "compute [i] { %x[i] * (1f / N) + N }",
                           "%t = compute [i < N] { %x[i] / cast(N, dtype=T) }; %t + sqrt(N * N)"}) {
    const Module module = read(vectorOp(body));
    EXPECT_EQ(valuesAt({module.registry, {primitiveForm(*module.entry())}}, {2, 6}), (Reals{3, 5})) << body;
  }
}

TEST(OpenReads, AreProvedForTheWholeRange) {
  const std::pair<const char*, const char*> kSound[] = {
      {"%x[N - 1 - i]", "N"},
      {"sum(k < 3) { let j = i + k - 1; where(j >= 0 && j < N, %x[j], 0) }", "N"},
      {"where(i == 0, 0, %x[i - 1])", "N"},
      {"where(i == N - 1, 0, %x[i + 1])", "N"},
      {"where(i < N, %x[i], %x[i - N])", "2 * N"},
      {"%x[maximum(minimum(i + 2, N - 1), 0)]", "N"},
      {"%x[floor_mod(i + 5, N)]", "N"},
      {"%x[floor_divide(i, 3)]", "3 * N"},
      {"%x[floor_divide(i, N)] * %x[floor_mod(i, N)]", "N * N"},
      {"%x[2 * i] + where(2 * i + 1 < N, %x[2 * i + 1], 0)", "floor_divide(N + 1, 2)"},
      {"sum(k < i + 1) { %x[i - k] }", "N"},
      {"sum(k < N - i) { %x[i + k] }", "N"},
      {"where(N > 0, %x[N - 1], 0)", "1"},
      {"%x[where(i + 1 < N, i + 1, 0)]", "N"},
  };
  for (const auto& [element, extent] : kSound)
    EXPECT_EQ(requirementsOf(read(vectorOp(fmt::format("compute [i] {{ {} }}", element), extent))), Texts{}) << element;
}

TEST(OpenReads, ThatHoldForSomeSizesAreRequired) {
  const auto leastSize = [](const std::string& element) {
    const Module module = read(vectorOp("compute [i] { " + element + " }", "2"));
    const std::vector<Requirement>& all = (*module.entry())[module.entry()->result()].requirements;
    for (int n = 0;; ++n) {
      if (std::ranges::all_of(all,
                              [&](const Requirement& each) { return each.condition.with({{"n", n}}).alwaysHolds(); }))
        return n;
    }
  };
  EXPECT_EQ(leastSize("%x[N - 1]"), 1);
  EXPECT_EQ(leastSize("%x[3 * i + 1]"), 5);
  EXPECT_EQ(leastSize("%x[cast(%x[0], dtype=int32)]"), 1);
}

TEST(OpenReads, AreRefusedOnlyWhereSureToFail) {
  EXPECT_TRUE(refused(vectorOp("compute [i] { %x[i + 1] }"), 2, {"runs from 1 to n", "has n elements"}));
  EXPECT_TRUE(refused(vectorOp("compute [i] { %x[i - 1] }"), 2, {"runs from -1 to n - 2"}));
  EXPECT_EQ(whyFixed(vectorOp("compute [i] { %x[i * i] }", "N")), "my.f needs a fixed value for 'n'");
}

}  // namespace
}  // namespace irc::testing
