#include "Graphs.h"
#include "irc/ir/Rule.h"
#include "irc/pattern/Matcher.h"
#include "passes/MergeComposites.h"
#include "passes/Rewrite.h"

namespace irc::test {
namespace {

/// A function of three (4, 4) matrices and a vector.
std::string model(const std::string& body) {
  return "\ndef @main(%x: Tensor[(4, 4), float32], %y: Tensor[(4, 4), float32], %z: Tensor[(4, 4), float32], "
         "%v: Tensor[(4), float32]) {\n" +
         body + "\n}";
}

Outcome merged(const std::string& rules, const std::string& body) {
  return transform(rules + model(body), {mergeComposites});
}

Outcome rewritten(const std::string& rules, const std::string& body) {
  return transform(rules + model(body), {applyRewrites});
}

void expectError(const std::string& text, std::string_view words) {
  try {
    applyRewrites(read(text), {});
    ADD_FAILURE() << "no error for " << text;
  } catch (const Error& failure) {
    EXPECT_NE(std::string_view(failure.what()).find(words), std::string::npos) << failure.what();
    EXPECT_EQ(failure.diagnostic().loc.line(), 1) << failure.what();
  }
}

TEST(Matcher, BindsValuesAndAttributesFromCpp) {
  const FunctionRef fn = read(model("%y + nn.leaky_relu(%x, alpha=0.5f)")).entry();
  const Pattern leaky =
      Pattern::call("nn.leaky_relu", {Pattern::any("in")}, {{"alpha", AttrPattern::variable("slope")}});
  const std::optional<Match> match = matchAt(*fn, fn->result(), Pattern::call("add", {leaky, Pattern::any("other")}));
  ASSERT_TRUE(match);
  EXPECT_EQ(match->node("in").name, "x");
  EXPECT_EQ(match->node("other").name, "y");
  EXPECT_EQ(match->variables["slope"].real(), 0.5);
  EXPECT_EQ(match->inner.size(), 2);

  NearMiss miss;
  EXPECT_FALSE(matchAt(*fn, fn->result(), Pattern::call("add", {leaky.ofDType(DType::I8), Pattern::any()}), {}, &miss));
  EXPECT_EQ(miss.reason, "a value has type Tensor[(4, 4), float32], not a tensor of int8");
  EXPECT_TRUE(matchAt(*fn, fn->result(), Pattern::call("add", {leaky.ofType(fn->resultType()), Pattern::any()})));
}

TEST(Matcher, RevisitsACommutativeChoiceThatALaterOperandRefutes) {
  const std::string rule = R"(pattern "be.p"(%a, %b) { (%a + %b) - %a })";
  EXPECT_EQ(merged(rule, "(%x + %y) - %y").outline(), "[be.p]");
  const Outcome other = merged(rule, "(%x + %y) - %z");
  EXPECT_EQ(other.outline(), "add subtract");
  EXPECT_TRUE(other.says("operand 2 of subtract is not the value that"));
  EXPECT_EQ(merged(R"(pattern "be.p"(%a, %b) { exp(%a) - %b })", "%x - exp(%y)").outline(), "exp subtract");
}

TEST(Matcher, ASharedPartMustBeOneValue) {
  const std::string rule = R"(pattern "be.p"(%a) { %0 = exp(%a); tanh(%0) * sigmoid(%0) })";
  EXPECT_EQ(merged(rule, "%0 = exp(%x); sigmoid(%0) * tanh(%0)").outline(), "[be.p]");
  EXPECT_EQ(merged(rule, "sigmoid(exp(%x)) * tanh(exp(%y))").count("exp"), 2);
}

TEST(Matcher, ConstantsAndNumbers) {
  const std::string rule = R"(pattern "be.p"(%a, %k: const) { %a * %k + 2f })";
  const Outcome hit = merged(rule, "2f + %x * 3f");
  EXPECT_EQ(hit.outline(), "[be.p]");
  EXPECT_EQ(hit.module.entry()->nodes().back().operands.size(), 1) << "the constants stay inside";
  EXPECT_TRUE(merged(rule, "%x * %y + 2f").says("operand 2 of multiply is the parameter %y, not a constant"));
  EXPECT_TRUE(merged(rule, "%x * 3f + 2.5f").says("operand 2 of add is 2.5f, not 2f"));
  EXPECT_EQ(merged(R"(pattern "be.p"(%a, %k) { %a * %k + %k })", "%x * 3f + 3f").outline(), "[be.p]");
}

TEST(Matcher, AlternativesAndOptionalOperators) {
  const std::string rule = R"(pattern "be.p"(%a, %w, %b) {
    %0 = nn.dense(%a, %w);
    nn.relu?(nn.bias_add(%0, %b) | add(%0, %b) | %0)
  })";
  for (const char* body : {"nn.dense(%x, %y)", "nn.relu(nn.dense(%x, %y))", "nn.bias_add(nn.dense(%x, %y), %v)",
                           "nn.relu(%v + nn.dense(%x, %y))"}) {
    EXPECT_EQ(merged(rule, body).outline(), "[be.p]");
  }
  EXPECT_EQ(merged(rule, "nn.relu(nn.dense(%x, %y) * %v)").outline(), "[be.p] multiply nn.relu");
}

TEST(Matcher, TuplesAndFields) {
  const std::string rule = R"(pattern "be.swap"(%a) { %0 = split(%a); concatenate((%0.1, %0.0)) })";
  EXPECT_EQ(merged(rule, "%0 = split(%x, indices_or_sections=2); concatenate((%0.1, %0.0))").outline(), "[be.swap]");
  EXPECT_TRUE(merged(rule, "%0 = split(%x, indices_or_sections=2); concatenate((%0.0, %0.1))")
                  .says("is field 0 of a tuple, not field 1"));
}

TEST(Matcher, TypesAndGuards) {
  const std::string rule = R"(pattern "be.p"(%a: Tensor[(M, K), T], %b: Tensor[(K), T], slope: float) {
    require slope < 1f, "the slope must be below 1";
    require M == K;
    nn.leaky_relu(%a + %b, alpha=slope)
  })";
  EXPECT_EQ(merged(rule, "nn.leaky_relu(%v + %x, alpha=0.5f)").outline(), "[be.p]");
  EXPECT_TRUE(merged(rule, "nn.leaky_relu(%x + %v, alpha=2f)").says("the slope must be below 1 (slope = 2f)"));
  EXPECT_TRUE(
      merged(rule, "nn.leaky_relu(%x + %y)").says("%b is Tensor[(4, 4), float32], which does not fit Tensor[(K), T]"));
  EXPECT_TRUE(merged(rule, "nn.leaky_relu(tile(%x, reps=[2, 1]) + %v)").says("it requires M == K (M = 8, K = 4)"));
}

TEST(Matcher, AttributesAreFreeInAPatternUnlessWritten) {
  EXPECT_EQ(merged(R"(pattern "be.p"(%a) { sum(%a) })", "sum(%x, axis=[1])").outline(), "[be.p]");
  EXPECT_EQ(merged(R"(pattern "be.p"(%a) { sum(%a, axis=1) })", "sum(%x, axis=[1])").outline(), "[be.p]");
  EXPECT_TRUE(merged(R"(pattern "be.p"(%a) { sum(%a, axis=[0]) })", "sum(%x, axis=[1])").says("axis=[1], not [0]"));
  const std::string square = R"(pattern "be.p"(%a, n: int) { tile(%a, reps=[n, n]) })";
  EXPECT_EQ(merged(square, "tile(tile(%x, reps=[2, 2]), reps=[2, 3])").outline(), "[be.p] tile");
}

TEST(Matcher, AShadowedNameMeansTheUsersOperator) {
  const std::string rules = R"(op exp(%a: Tensor[S, T]) -> Tensor[S, T] { %a + %a }
    pattern "be.mine"(%a) { exp(%a) })";
  EXPECT_EQ(merged(rules, "builtin.exp(exp(%x))").outline(), "[be.mine] exp");
}

TEST(Matcher, GivesUpOnAHopelessSearch) {
  std::string params = "%a0", pattern = "%a0", body = "%x";
  for (int i = 1; i < 40; ++i) {
    params += fmt::format(", %a{0}, %b{0}", i);
    pattern += fmt::format(" + %a{0} * %b{0}", i);
    body += " + %y * %z";
  }
  const std::string rule = fmt::format(R"(pattern "be.p"({}) {{ require False; tanh({}) }})", params, pattern);
  EXPECT_TRUE(merged(rule, "tanh(" + body + ")").says("gave up"));
}

TEST(Rewrite, SkipsAReplacementThatDoesNotTypeCheck) {
  const Outcome outcome = rewritten(R"(
    op new_add(%a: Tensor[S, T], %b: Tensor[S, T]) -> Tensor[S, T] { compute [i...] { %a[i...] + %b[i...] } }
    op twice(%a: Tensor[S, T]) -> Tensor[S, T] { %a + %a }
    rewrite use_new_add(%a, %b) { add(%a, %b) } => { new_add(%a, %b) })",
                                    "twice(%x + %y) + %v");
  EXPECT_EQ(outcome.outline(), "new_add twice add");
  EXPECT_TRUE(outcome.says("rewrite use_new_add is skipped: the replacement does not type-check"));
  EXPECT_TRUE(rewritten("rewrite r(%a) { exp(%a) } => { sum(%a) }", "exp(%x)").says("has type float32, not Tensor"));
}

TEST(Rewrite, DropsNoAttributeInSilence) {
  const std::string rule = "rewrite r(%a) { nn.leaky_relu(%a) } => { maximum(%a, %a * 0.25f) }";
  EXPECT_EQ(rewritten(rule, "nn.leaky_relu(%x)").outline(), "multiply maximum");
  const Outcome other = rewritten(rule, "nn.leaky_relu(%x, alpha=0.5f)");
  EXPECT_EQ(other.outline(), "nn.leaky_relu");
  EXPECT_TRUE(other.says("nn.leaky_relu has alpha=0.5f, which the rewrite would drop"));
  EXPECT_EQ(rewritten("rewrite r(%a, k: float) { nn.leaky_relu(%a, alpha=k) } => { maximum(%a, %a * k) }",
                      "nn.leaky_relu(%x, alpha=0.5f)")
                .outline(),
            "multiply maximum");
  EXPECT_EQ(rewritten("rewrite r(%a: Tensor[S, T]) { reshape(%a, newshape=_) } => { %a }",
                      "reshape(reshape(%x, newshape=[4, -1]), newshape=[16])")
                .outline(),
            "reshape");
}

TEST(Rewrite, BindsScalarsAndExtents) {
  EXPECT_EQ(
      rewritten("rewrite r(%a, k: float) { maximum(%a, k) } => { clip(%a, a_min=k, a_max=inff) }", "maximum(0.25f, %x)")
          .outline(),
      "clip");
  EXPECT_EQ(rewritten("rewrite r(%a: Tensor[(M, K), T]) { mean(%a, axis=[1]) } => { sum(%a, axis=[1]) / K }",
                      "mean(%x, axis=[1])")
                .outline(),
            "sum divide");
}

TEST(Rewrite, EarlierRulesWinAndResultsAreSearchedAgain) {
  const std::string rules = R"(
    rewrite cancel(%a) { -(-%a) } => { %a }
    rewrite spell(%a) { -%a } => { %a * -1f }
    rewrite split(%a, %b) { %a - %b } => { %a + -%b })";
  EXPECT_EQ(rewritten(rules, "-(-exp(%x))").outline(), "exp");
  EXPECT_EQ(rewritten(rules, "%x - %y").outline(), "multiply add");
}

TEST(Rewrite, KeepsInnerValuesForTheirOtherUsers) {
  std::string body = "%0 = -%x; (%0";
  for (int i = 0; i < 1100; ++i) body += ", -%0";
  EXPECT_EQ(rewritten("rewrite r(%a) { -(-%a) } => { %a }", body + ")").outline(), "negative");
}

TEST(Rewrite, LeavesCompositesAsTheyWereMatched) {
  const Outcome outcome = rewritten("rewrite r(%a) { exp(%a) } => { tanh(%a) }",
                                    R"(%0 = fn (%a: Tensor[(4), float32], Composite="be.p") { exp(%a) }; %0(%v))");
  EXPECT_EQ(Outcome::outlineOf(*outcome.module.entry()->nodes().back().callee), "exp");
}

TEST(Rewrite, FromCpp) {
  const Module before = read(model("%x * %x + %x * %y"));
  Module module = before;
  const Pattern a = Pattern::any("a");
  module.rules.push_back(Rule::rewrite("square", Pattern::call("multiply", {a, a}), [](Builder& b, const Match& match) {
    return b.call("power", {match["a"], b.scalar(DType::F32, 2)});
  }));
  const Outcome outcome = runPasses(module, {applyRewrites});
  EXPECT_EQ(outcome.outline(), "power multiply add");
  expectSameResults(before, outcome.module, {});

  module.rules = {Rule::rewrite("loop", Pattern::call("add", {a, Pattern::any()}),
                                [](Builder& b, const Match& match) { return b.call("exp", {match.root}); })};
  EXPECT_TRUE(runPasses(module, {applyRewrites}).says("uses the value that it replaces"));
}

TEST(Rewrite, OneThatNeverEndsIsAnError) {
  expectError("rewrite swap(%a, %b) { %a + %b } => { %b + %a }" + model("%x + %y"), "rewrite swap never ends");
  expectError("rewrite grow(%a) { exp(%a) } => { exp(exp(%a)) }" + model("exp(%x)"), "rewrite grow never ends");
}

TEST(RuleText, FaultsAreFoundWhenLoaded) {
  expectError(R"(pattern "be.p"(%a) { nn.rleu(%a) })", "nn.relu");
  expectError(R"(pattern "be.p"(%a) { nn.leaky_relu(%a, alhpa=1f) })", "alpha");
  expectError(R"(pattern "be.p"(%a) { add(%a) })", "takes 2 operands");
  expectError(R"(pattern "be.p"(%a) { exp(%b) })", "%b");
  expectError(R"(pattern "be.p"(%a, %b) { exp(%a) })", "%b is not used");
  expectError(R"(pattern "be.p"(%a) { %a })", "no operator");
  expectError(R"(pattern ".p"(%a) { exp(%a) })", "back end");
  expectError(R"(pattern "be.p"(%a) { require K > 1; exp(%a) })", "K is unbound");
  expectError(R"(pattern "be.p"(%a) { nn.leaky_relu(%a, alpha=slope) })", "slope is unbound");
  expectError(R"(pattern "be.p"(%a) { if (True) { %a } else { %a } })", "cannot be part of a pattern");
  expectError("rewrite r(%a) { exp(%a) }", "=>");
  expectError("rewrite r(%a) { exp(%a) } => { nn.rleu(%a) }", "nn.relu");
  expectError("rewrite r(%a) { exp(%a) } => { nn.leaky_relu(%a, alpha=k) }", "k is unbound");
  expectError("rewrite r(%a) { cast(%a) } => { %a }", "dtype");
  expectError("rewrite r(%a, %b) { exp(add?(%a, %b)) } => { %a * %b }", "%b has no value in some");
  std::string deep = "%a";
  for (int i = 0; i < 300; ++i) deep += " - %a";
  expectError(R"(pattern "be.p"(%a) { )" + deep + " }", "levels deep");
}

}  // namespace
}  // namespace irc::test
