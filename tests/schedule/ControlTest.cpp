#include <gtest/gtest.h>

#include <algorithm>
#include <memory>
#include <string>
#include <vector>

#include "Errors.h"
#include "Loading.h"
#include "Lowering.h"

namespace irc::testing {
namespace {

using Control = loop::Launch::Control;
using Tensors = std::vector<Tensor>;

Tensor number(int64_t value) { return Tensor::scalar(DType::I64, static_cast<double>(value)); }
Tensor flag(bool value) { return Tensor::scalar(DType::Bool, value ? 1 : 0); }
Tensor indices(const Shape& values) { return Tensor::fromIntegers(DType::I64, {std::ssize(values)}, values); }

class Compiled {
 public:
  explicit Compiled(const std::string& text, const NamedTensors& constants = {})
      : module_(read(text, constants)),
        optimised_(compiler_.optimise(module_).entry()),
        program_(schedule::lower(*optimised_, {.target = runnableTarget("host", 2)})),
        code_(load(program_, *optimised_, runnableTarget("host", 2))) {}

  const loop::Program& program() const { return program_; }
  Tensors run(const Tensors& inputs) const { return code_->run(inputs); }
  int64_t count(Control control) const {
    return std::ranges::count(program_.launches, control, &loop::Launch::control);
  }

  /// The kernels that each step of the only loop launches.
  int64_t kernelsPerStep() const {
    const auto back = std::ranges::find(program_.launches, Control::Jump, &loop::Launch::control);
    return std::count_if(program_.launches.begin() + back->target, back,
                         [](const loop::Launch& launch) { return launch.kernel >= 0; });
  }

  /// Expects the interpreter's results.
  void check(const Tensors& inputs) const {
    const Tensors expected = compiler_.interpret(module_, inputs);
    const Tensors got = run(inputs);
    ASSERT_EQ(got.size(), expected.size());
    for (size_t i = 0; i < got.size(); ++i) EXPECT_EQ(difference(got[i], expected[i], {}), "") << "output " << i;
  }

 private:
  Module read(const std::string& text, const NamedTensors& constants) const {
    Module module = compiler_.parse(text);
    module.functions.back() = bindParams(*module.entry(), constants);
    return module;
  }

  Compiler compiler_;
  Module module_;
  FunctionRef optimised_;
  loop::Program program_;
  std::shared_ptr<const LoadedModel> code_;
};

std::string lstm(const std::string& steps) {
  return fmt::format(R"(
def @main(%x: Tensor[({0}, 1, 128), float32], %h0: Tensor[(1, 32), float32], %c0: Tensor[(1, 32), float32],
          %w: Tensor[(128, 32), float32]) {{
  loop(fn (%i, %h, %c, %row, %r) {{
    %gates = split(%row + nn.dense(%h, %r, units=None), indices_or_sections=4, axis=1);
    %memory = sigmoid(%gates.2) * %c + sigmoid(%gates.0) * tanh(%gates.3);
    %next = sigmoid(%gates.1) * tanh(%memory);
    (%next, %memory, %next)
  }}, %h0, %c0, %x, %w, steps={0}, carried=2, scanned=1)
}})",
                     steps);
}

NamedTensors lstmWeights() {
  const Tensor wide = random({128, 32});
  return {{"w", tabulate(DType::F32, wide.shape(), [&](int64_t i) { return wide.real(i) / 8; })}};
}

TEST(Loops, ARecurrentCellIsCompiledOnceAndCopiesNothingBetweenSteps) {
  const Compiled model(lstm("4000"), lstmWeights());
  // The count, the product and the gates.
  EXPECT_LE(model.kernelsPerStep(), 3);
  EXPECT_LE(model.program().launches.size(), 12);
}

TEST(Loops, TakeAnOpenNumberOfSteps) {
  const Compiled model(lstm("t"), lstmWeights());
  for (const int64_t steps : {0, 1, 2, 7})
    model.check({random({steps, 1, 128}), random({1, 32}), random({1, 32}, DType::F32, 1)});
}

TEST(Loops, ScanBackwardsAndSwapCarriedValues) {
  const Compiled model(R"(
def @main(%a0: Tensor[(n), float32], %b0: Tensor[(n), float32], %x: Tensor[(5, n), float32], %y: Tensor[(5), int8]) {
  %r = loop(fn (%i, %a, %b, %k, %row, %byte) {
    (%b, reverse(%a, axis=0) * %k + %row, %k, %row, cast(%byte, dtype="int64") * %i)
  }, %a0, %b0, 0.5f, %x, %y, steps=5, carried=3, scanned=2, backwards=[0]);
  (%r.0 + %r.1, %r.2, %r.3, %r.4)
})");
  for (const int64_t n : {0, 1, 37})
    model.check({random({n}), random({n}, DType::F32, 1), random({5, n}), random({5}, DType::I8)});
}

TEST(Loops, StackAsManyRowsAsTheConditionLetsRun) {
  const Compiled model(R"(
def @main(%most: int64, %limit: int64, %x: Tensor[(40), int64]) {
  %r = loop(fn (%i, %goes, %total, %end, %row) {
    %next = %total + %i;
    (less(%next, %end), %next, %row + %next)
  }, %most, greater(%limit, 0i64), 0i64, %limit, %x, carried=2, conditional=True, extent=ran);
  (%r.1, %r.2, %r.1 + extents(values=[ran], shape=[], dtype="int64"))
})");
  const Tensor x = tabulate(DType::I64, {40}, [](int64_t i) { return static_cast<double>(i); });
  for (const int64_t limit : {0, 1, 500'000, 10}) model.check({number(INT64_MAX), number(limit), x});
  for (const int64_t most : {-3, 0, 4}) model.check({number(most), number(1000), x});
}

TEST(Loops, NestWithBranchesAndSizesFromData) {
  const Compiled model(R"(
def @main(%x: Tensor[(3, 4, 6), float32], %counts: Tensor[(3), int64]) {
  loop(fn (%i, %total, %plane, %count) {
    %inner = loop(fn (%j, %sum, %row) {
      %next = if (greater(sum(%row), 0f)) { %sum + nn.softmax(%row) } else { %row };
      (%next, %next)
    }, %total, %plane, steps=4, carried=1, scanned=1);
    (%inner.0, %inner.1, sum(counted(%count, extent=found)))
  }, zeros(shape=[6], dtype="float32"), %x, %counts, steps=3, carried=1, scanned=2)
})");
  model.check({random({3, 4, 6}), indices({5, 0, 300})});
}

constexpr const char* kCheckedTake =
    R"(take(%table, check_indices(%at, extents=[{}], from_end=False, node="pick"), axis=0))";

TEST(Loops, ACheckCountsInEveryStepThatRan) {
  const Compiled model(fmt::format(R"(
def @main(%most: int64, %rows: Tensor[(4), float32], %places: Tensor[(3), int64]) {{
  loop(fn (%i, %sum, %table, %list) {{ %at = take(%list, %i); (%sum + {},) }}, %most, 0f, %rows, %places, carried=1)
}})",
                                   fmt::format(kCheckedTake, 4)));
  const Tensor places = indices({3, 9, 0});
  model.check({number(0), random({4}), places});
  EXPECT_REFUSED(model.run({number(3), random({4}), places}), "pick: index 9 is outside an axis of extent 4");
  model.check({number(1), random({4}), places});
}

TEST(Branches, ACheckCountsOnlyOnTheSideThatIsTaken) {
  for (const std::string rows : {"4", "n"}) {
    const Compiled model(fmt::format(R"(
def @main(%c: bool, %table: Tensor[({}), float32], %at: int64) {{ if (%c) {{ {} }} else {{ 7f }} }})",
                                     rows, fmt::format(kCheckedTake, rows)));
    model.check({flag(true), random({4}), number(3)});
    EXPECT_REFUSED(model.run({flag(true), random({4}), number(4)}), "is outside");
    EXPECT_EQ(model.run({flag(false), random({rows == "n" ? 0 : 4}), number(4)})[0].real(0), 7);
  }
}

TEST(Branches, ARequirementCountsOnlyOnTheSideThatIsTaken) {
  const Compiled model(R"(
def @main(%c: bool, %x: Tensor[(n), float32], %y: Tensor[(m), float32]) {
  if (%c) { sum(%x + %y) } else { sum(%x) }
})");
  const Tensor ones = filled(DType::F32, {5}, 1);
  EXPECT_EQ(model.run({flag(false), ones, random({3})})[0].real(0), 5);
  EXPECT_REFUSED(model.run({flag(true), ones, random({3})}), "add");
  EXPECT_EQ(model.run({flag(true), ones, ones})[0].real(0), 10);
}

TEST(Branches, RunWhatBothSidesNeedOnceAndTheRestOnItsSide) {
  const Compiled model(R"(
def @main(%c: bool, %x: Tensor[(8, 64), float32], %w: Tensor[(64, 64), float32]) {
  %both = nn.softmax(%x);
  if (%c) { (nn.dense(%both, %w, units=None), %x) } else { (%both, nn.relu(%both - 0.01f)) }
})",
                       {{"w", random({64, 64})}});
  for (const bool taken : {false, true}) model.check({flag(taken), random({8, 64})});
  std::string order;
  for (const loop::Launch& launch : model.program().launches) order += launch.name + ' ';
  EXPECT_LT(order.rfind("softmax"), order.find("jump_unless"));
  EXPECT_LT(order.find("jump_unless"), order.find("dense"));
  EXPECT_LT(order.find("dense"), order.find("jump "));
  EXPECT_LT(order.find("jump "), order.find("relu"));
}

TEST(Branches, BothSidesShareThePackedFormOfAWeight) {
  const Compiled model(R"(
def @main(%c: bool, %x: Tensor[(4, 1024), float32], %w: Tensor[(512, 1024), float32]) {
  if (%c) { nn.dense(%x, %w, units=None) } else { nn.dense(reverse(%x, axis=0), %w, units=None) }
})",
                       {{"w", random({512, 1024})}});
  EXPECT_EQ(model.count(Control::JumpUnless), 1);
  EXPECT_EQ(model.program().setup.size(), 1);
  for (const bool taken : {false, true}) model.check({flag(taken), filled(DType::F32, {4, 1024}, 0.01)});
}

TEST(Branches, NestDeeperThanTheirRegions) {
  std::string chain = "%v0 = %x;";
  constexpr int kDepth = 300;
  for (int i = 1; i <= kDepth; ++i)
    chain += fmt::format("%v{} = if (greater(%n, {}i64)) {{ %v{} + 1f }} else {{ %x }};", i, kDepth - i, i - 1);
  const Compiled model(fmt::format("def @main(%n: int64, %x: float32) {{ {} %v{} }}", chain, kDepth));
  for (const int64_t n : {0, 100, 280, 400})
    EXPECT_EQ(model.run({number(n), Tensor(DType::F32, {})})[0].real(0), std::min<int64_t>(n, kDepth));
}

TEST(SetExtents, ANameThatNothingSetsIsRefused) {
  const Compiler compiler;
  Builder b(compiler.registry(), "main");
  b.setLoc(SourceLoc::named("here"));
  const FunctionRef fn =
      b.finish(b.call("zeros", {}, {{"shape", Extents{Extent::named("lost")}}, {"dtype", DType::F32}}));
  EXPECT_REFUSED(schedule::lower(*fn, {.target = runnableTarget("host", 1)}),
                 "no input has the extent 'lost', and nothing sets it");
}

TEST(Branches, TrivialSidesStayASelect) {
  const Compiled model("def @main(%c: bool, %x: Tensor[(8), float32]) { if (%c) { %x + 1f } else { %x * %x } }");
  EXPECT_EQ(model.count(Control::JumpUnless), 0);
  for (const bool taken : {false, true}) model.check({flag(taken), random({8})});
}

TEST(SetExtents, NothingThatUsesTheNameRunsBeforeItIsSet) {
  const Compiled model(R"(
def @main(%x: Tensor[(6), int64]) {
  %size = abs(%x);
  %list = counted(sum(%size), extent=found);
  (%size + extents(values=[found], shape=[], dtype="int64"), %list * 2i64)
})");
  for (const int64_t first : {0, -700, 2}) model.check({indices({first, 0, 0, first, 0, 0})});
}

TEST(SetExtents, ARequirementOnTheNameIsTestedBeforeItsKernel) {
  const Compiled model(R"(
def @main(%n: int64, %x: Tensor[(6), int64]) { counted(%n, extent=found) + %x })");
  const Tensor x = indices({1, 2, 3, 4, 5, 6});
  model.check({number(6), x});
  EXPECT_REFUSED(model.run({number(3), x}), "add");
}

TEST(SetExtents, EachCallOfAFunctionHasItsOwn) {
  const Compiled model(R"(
def @total(%n: int64) { sum(counted(%n, extent=found)) }
def @main(%a: int64, %b: int64) { (@total(%a), @total(%b)) })");
  const Tensors totals = model.run({number(4), number(10)});
  EXPECT_EQ(totals[0].integer(0), 6);
  EXPECT_EQ(totals[1].integer(0), 45);
}

}  // namespace
}  // namespace irc::testing
