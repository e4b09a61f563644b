#include <gtest/gtest.h>

#include <string>
#include <utility>
#include <vector>

#include "Errors.h"
#include "irc/irc.h"

namespace irc {
namespace {

using Reals = std::vector<double>;

/// Keeps what it has been given, and twice that. The answer is the total of both.
std::string journal(const std::string& total = "sum(%a)") {
  return R"(def @main(%past_a: Tensor[(past), float32], %x: Tensor[(tokens), float32], %past_b: Tensor[(past), float32],
                      Outputs=["present_b", "total", "present_a"]) {
              %a = concatenate((%past_a, %x));
              %b = concatenate((%past_b, %x * 2f));
              (%b, sum(%b) + )" +
         total + ", %a) }";
}

LoadOptions stateful() { return {.state = {{"past_*", "present_*"}}}; }

Tensor vectorOf(const Reals& values) { return Tensor::fromReals(DType::F32, {std::ssize(values)}, values); }

double feed(Session& session, const Reals& values) { return session.run({{"x", vectorOf(values)}}).at(0).real(0); }

void expectCarriesState(const Executable& model) {
  Session session = model.session();
  EXPECT_EQ(session.state("past_a").shape(), Shape{0});
  EXPECT_EQ(feed(session, {1, 2, 3}), 18);
  EXPECT_EQ(feed(session, {4}), 30);
  EXPECT_EQ(feed(session, {5}), 45);
  EXPECT_TRUE(session.state("past_b").identical(vectorOf({2, 4, 6, 8, 10})));
  session.setState("past_a", vectorOf({0, 0, 0, 0, 100}));
  EXPECT_EQ(feed(session, {1}), 133);
  session.reset();
  const std::vector<Tensor> total = {Tensor(DType::F32, {})};
  session.run(std::vector{vectorOf({7})}, total);
  EXPECT_EQ(total[0].real(0), 21);
}

TEST(Session, CarriesStateWithOneCompile) {
  const Executable model = Compiler().compileText(journal(), stateful());
  const Session session = model.session();
  EXPECT_EQ(session.inputNames(), std::vector<std::string>{"x"});
  EXPECT_EQ(session.outputNames(), std::vector<std::string>{"total"});
  EXPECT_EQ(session.stateNames(), (std::vector<std::string>{"past_a", "past_b"}));
  expectCarriesState(model);
  EXPECT_EQ(model.compileCount(), 1);
}

TEST(Session, CarriesStateWhereTheModelSpecialises) {
  Compiler compiler;
  compiler.addOp({.name = "my.fixed",
                  .inputs = {"data"},
                  .infer = [](const Call& c) { return Type(DType::F32, c.type(0).shape()); },
                  .compute = [](const Call& c, const te::Exprs& i) { return c.input(0)(i); }});
  const Executable model = compiler.compileText(journal("sum(my.fixed(%a))"), stateful());
  expectCarriesState(model);
  EXPECT_EQ(model.compileCount(), 5);
}

TEST(Session, IsIndependentOfOthersAndOutlivesItsExecutable) {
  std::vector<Session> sessions;
  {
    const Executable model = Compiler().compileText(journal(), stateful());
    sessions.push_back(model.session());
    sessions.push_back(model.session());
  }
  EXPECT_EQ(feed(sessions[0], {1}), 3);
  EXPECT_EQ(feed(sessions[1], {10, 10}), 60);
  sessions[1].reset();
  EXPECT_EQ(feed(sessions[0], {2}), 9);
  EXPECT_EQ(feed(sessions[1], {5}), 15);
}

TEST(Session, SurvivesACompileForGrownRanges) {
  const Executable model = Compiler().compileText(journal(), stateful());
  Session session = model.session();
  Session other = model.session();
  EXPECT_EQ(feed(other, {2}), 6);
  for (int call = 1; call <= 4; ++call) EXPECT_EQ(feed(session, Reals(20'000, 1)), 60'000 * call);
  EXPECT_EQ(model.compileCount(), 2);
  EXPECT_EQ(feed(other, {3}), 15);
}

TEST(Session, KeepsItsStateWhenACallIsRefused) {
  LoadOptions options = stateful();
  options.extents = {{"past", Extent::named("past", 0, 4)}, {"tokens", Extent::named("tokens", 1, 3)}};
  Session session = Compiler().compileText(journal(), options).session();
  EXPECT_EQ(feed(session, {1, 1, 1}), 9);
  EXPECT_REFUSED(feed(session, {1, 1, 1, 1}), "'tokens' has the range 1..3");
  EXPECT_EQ(feed(session, {1, 1}), 15);
  EXPECT_REFUSED(feed(session, {1}), "'past' has the range 0..4");
  EXPECT_EQ(session.state("past_a").shape(), Shape{5});
}

TEST(Session, StartsFixedStateAsZeros) {
  const std::string text = "def @main(%x: Tensor[(2), float32], %h: Tensor[(2), float32]) { (sum(%h), %h * 2f + %x) }";
  Session session = Compiler().compileText(text, {.state = {{"h", "out1"}}}).session();
  for (const double total : {0, 3, 9, 21}) EXPECT_EQ(feed(session, {1, 2}), total);
}

TEST(Session, IsNotNeededToRunAModelWithState) {
  const Executable model = Compiler().compileText(journal(), stateful());
  const std::vector<Tensor> inputs = {vectorOf({1}), vectorOf({2}), vectorOf({3})};
  const std::vector<Tensor> given = model.specialise(inputs).allocateOutputs();
  model.run(inputs, given);
  for (const std::vector<Tensor>& outputs : {model.run(inputs), given}) {
    EXPECT_TRUE(outputs.at(0).identical(vectorOf({3, 4})));
    EXPECT_EQ(outputs.at(1).real(0), 10);
    EXPECT_TRUE(outputs.at(2).identical(vectorOf({1, 2})));
  }
}

TEST(Session, RefusesWhatIsNotItsState) {
  Session session = Compiler().compileText(journal(), stateful()).session();
  EXPECT_REFUSED(session.state("x"), "no state named 'x'");
  EXPECT_REFUSED(session.setState("past_a", Tensor(DType::I32, {1})), "must be Tensor[(past), float32]");
  EXPECT_REFUSED(session.run({{"x", vectorOf({1})}, {"past_a", vectorOf({1})}}), "the session's state");
  EXPECT_REFUSED(session.run(std::vector<Tensor>()), "the session's inputs are x");
}

TEST(State, MustNameInputsAndOutputsThatFit) {
  const auto compile = [](const LoadOptions& options) { return Compiler().compileText(journal(), options); };
  EXPECT_REFUSED(compile({.state = {{"pst_a", "present_a"}}}), "did you mean 'past_a'");
  EXPECT_REFUSED(compile({.state = {{"past_*", "next_*"}}}), "'next_a', which is no output");
  EXPECT_REFUSED(compile({.state = {{"past_*", "present_a"}}}), "two inputs for the output 'present_a'");
  EXPECT_REFUSED(compile({.state = {{"past_a", "total"}}}), "cannot feed the input 'past_a'");
  EXPECT_REFUSED(compile({.extents = {{"past", 4}, {"tokens", 1}}, .state = {{"past_a", "present_a"}}}),
                 "state that grows needs an open extent");
}

TEST(State, PrintsAndReadsBack) {
  const Compiler compiler;
  expectCarriesState(compiler.compileText(printRelay(compiler.optimise(compiler.parse(journal(), stateful())))));
}

}  // namespace
}  // namespace irc
