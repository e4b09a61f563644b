#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "Errors.h"
#include "irc/irc.h"

namespace irc {
namespace {

constexpr const char* kModel = "def @main(%x: Tensor[(4), float32]) { nn.relu(negative(%x)) }";

Module unchanged(const Module& module, const PassContext& /*context*/) { return module; }

Tensor floats(const std::vector<double>& values) {
  return Tensor::fromReals(DType::F32, {static_cast<int64_t>(values.size())}, values);
}

TEST(Compiler, LoadsCompilesAndRuns) {
  const Compiler compiler;
  const Executable model = compiler.compile(compiler.parse(kModel));
  EXPECT_EQ(difference(model.run({{"x", floats({-1, 2, -3, 4})}}).at(0), floats({1, 0, 3, 0})), "");
}

TEST(Compiler, BindsConstantsAndShapesToAModuleThatIsAlreadyRead) {
  const Compiler compiler;
  const Module open = compiler.parse("def @main(%x: Tensor[(n), float32], %y: Tensor[(1), float32]) { %x * %y }");
  const Executable model =
      compiler.compile(compiler.bind(open, {.shapes = {{"x", {2}}}, .constants = {{"y", floats({3})}}}));
  ASSERT_EQ(model.inputs().size(), 1);
  EXPECT_EQ(model.inputs()[0].type.str(), "Tensor[(2), float32]");
  EXPECT_EQ(difference(model.run({{"x", floats({1, 2})}}).at(0), floats({3, 6})), "");
  EXPECT_REFUSED(compiler.bind(open, {.constants = {{"y", floats({3, 4})}}}), "y");
}

TEST(Compiler, LetsATextReplaceTheDefinitionsThatItTookOver) {
  Compiler first;
  first.addLibraryText("op my.scale(%x: Tensor[S, T]) -> Tensor[S, T] { %x * 2 }");
  Compiler second;
  second.useDefinitionsOf(first);
  const auto scaled = [](const Compiler& compiler) {
    const Executable model = compiler.compileText("def @main(%x: Tensor[(1), float32]) { my.scale(%x) }");
    return model.run({{"x", floats({1})}}).at(0).real(0);
  };
  EXPECT_EQ(scaled(second), 2);
  second.addLibraryText("op my.scale(%x: Tensor[S, T]) -> Tensor[S, T] { %x * 3 }");
  EXPECT_EQ(scaled(second), 3);
  EXPECT_EQ(scaled(first), 2);
}

TEST(Compiler, StopsAtAnyStepWhereAPollThrowsAndWorksAfterwards) {
  struct Stop {};
  Compiler compiler;
  int stepsLeft = 0;
  compiler.observer().start = [&](const std::string&) { --stepsLeft; };
  compiler.observer().poll = [&] {
    if (stepsLeft <= 0) throw Stop();
  };
  int stops = 0;
  for (bool isDone = false; !isDone;) {
    stepsLeft = stops;
    try {
      const Executable model = compiler.compileText(kModel);
      EXPECT_EQ(difference(model.run({{"x", floats({-1, 2, -3, 4})}}).at(0), floats({1, 0, 3, 0})), "");
      isDone = true;
    } catch (const Stop&) {
      ++stops;
    }
  }
  EXPECT_GT(stops, 10);
}

TEST(Compiler, RunsUsersPassesWhereTheyWerePut) {
  Compiler compiler;
  compiler.insertPass({"first", unchanged});
  compiler.insertPass({"late", unchanged}, "fuse");
  compiler.addPass({"optional", unchanged});
  compiler.removePass("simplify");
  std::vector<std::string> steps;
  compiler.observer().graph = [&](const std::string& pass, const Module&) { steps.push_back(pass); };
  compiler.optimise(compiler.parse(kModel));
  EXPECT_EQ(steps, (std::vector<std::string>{"read", "first", "rewrite", "merge-composites", "partition",
                                             "fold-constants", "raise", "fake-quant-to-integer", "late", "fuse"}));
  EXPECT_REFUSED(compiler.insertPass({"fuse", unchanged}), "is taken");
  EXPECT_REFUSED(compiler.insertPass({"other", unchanged}, "fuze"), "did you mean 'fuse'?");
}

TEST(Compiler, NamesTheUsersPassThatBreaksAModule) {
  Compiler compiler;
  compiler.insertPass({"doubling", [](const Module& module, const PassContext&) {
                         return Module{module.registry, {module.entry(), module.entry()}};
                       }});
  EXPECT_REFUSED(compiler.optimise(compiler.parse(kModel)), "in the pass 'doubling'");
}

TEST(Compiler, HandsARegionToItsBackEnd) {
  Compiler compiler;
  compiler.addRule(Rule::composite("fake.relu", Pattern::call("nn.relu", {Pattern::any("x")})));
  const std::vector<Tensor> inputs = {floats({-1, 2, -3, 4})};
  EXPECT_EQ(difference(compiler.compile(compiler.parse(kModel)).run(inputs).at(0), floats({1, 0, 3, 0})), "");

  compiler.addBackend("fake", [](const Function& region) {
    return [size = region.resultType().size()](const void* const*, void* const* outputs) {
      std::fill_n(static_cast<float*>(outputs[0]), size, 7.0F);
    };
  });
  EXPECT_EQ(difference(compiler.compile(compiler.parse(kModel)).run(inputs).at(0), floats({7, 7, 7, 7})), "");
}

TEST(Compiler, InterpretsAfterTheUsersRewrites) {
  const Compiler compiler;
  const Module module = compiler.parse(std::string("rewrite no_relu(%x) { nn.relu(%x) } => { abs(%x) }\n") + kModel);
  const std::vector<Tensor> inputs = {floats({-1, 2, -3, 4})};
  EXPECT_EQ(difference(compiler.interpret(module, inputs).at(0), floats({1, 2, 3, 4})), "");
}

TEST(Compiler, BindsParamsUnderTheNamesThatTvmPrints) {
  const std::string path = ::testing::TempDir() + std::to_string(getpid()) + ".params";
  writeNpz(path, {{"_param_1", floats({1, 2})}, {"bias", floats({10, 20})}, {"spare", floats({0})}});
  Compiler compiler;
  std::string notes;
  compiler.observer().note = [&](const Note& note) { notes += note.message; };
  const Module module = compiler.parse(
      "def @main(%v_param_1: Tensor[(2), float32], %bias1: Tensor[(2), float32]) { add(%v_param_1, %bias1) }",
      {.params = {path}});
  std::remove(path.c_str());
  EXPECT_EQ(difference(compiler.interpret(module, {}).at(0), floats({11, 22})), "");
  EXPECT_EQ(notes, "not parameters of the model, and ignored: spare");
}

/// Compiles a user's matrix product under `schedule`, checks its answer, and gives the schedule that it ran with.
std::string runScheduled(std::function<void(loop::StageSchedule&)> schedule) {
  Compiler compiler;
  compiler.addOp({.name = "my.matmul",
                  .inputs = {"a", "b"},
                  .infer = [](const Call& c) { return Type(DType::F32, {c.type(0).dim(0), c.type(1).dim(1)}); },
                  .compute =
                      [](const Call& c, const te::Exprs& i) {
                        const te::Expr k = te::axis("k", c.type(0).dim(1));
                        return te::sum({k}, c.input(0)({i[0], k}) * c.input(1)({k, i[1]}));
                      },
                  .schedule = std::move(schedule)});
  const Module module = compiler.parse(
      "def @main(%a: Tensor[(11, 9), float32], %b: Tensor[(9, 37), float32]) { nn.relu(my.matmul(%a, %b)) }");
  const std::vector<Tensor> inputs = Inputs().arguments(*module.entry(), 0);
  const Executable model = compiler.compile(module);
  const std::vector<Tensor> outputs = model.allocateOutputs();
  std::string schedules;
  for (const LaunchProfile& launch : model.profile(inputs, outputs)) schedules += launch.schedule;
  EXPECT_EQ(difference(outputs.at(0), compiler.interpret(module, inputs).at(0)), "");
  return schedules;
}

TEST(Compiler, FollowsAnOperatorsOwnSchedule) {
  const std::string followed = runScheduled([](loop::StageSchedule& s) {
    const auto [rowTile, row] = s.split(s.axis(0), 4);
    const auto [columnTile, column] = s.split(s.axis(1), s.target().lanes(DType::F32));
    s.reorder({columnTile, rowTile, s.reduction(0), row, column}).parallel(columnTile).unroll(row).vectorize(column);
  });
  EXPECT_NE(followed.find("unrolled(i0.i < 4)"), std::string::npos) << followed;
  EXPECT_REFUSED(runScheduled([](loop::StageSchedule& s) { s.parallel(s.reduction(0)); }), "my.matmul");
}

TEST(Inputs, RandomVariancesArePositive) {
  const Module module = Compiler().parse(
      "def @main(%x: Tensor[(1, 64), float32], %g: Tensor[(64), float32], %v: Tensor[(64), float32]) {"
      "  nn.batch_norm(%x, %g, %g, %g, %v).0 }");
  const std::vector<Tensor> values = Inputs().arguments(*module.entry(), 0);
  const auto lowest = [](const Tensor& tensor) {
    return *std::min_element(tensor.elements<float>().begin(), tensor.elements<float>().end());
  };
  EXPECT_LT(lowest(values.at(0)), 0);
  EXPECT_GT(lowest(values.at(2)), 0);
}

}  // namespace
}  // namespace irc
