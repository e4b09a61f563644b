#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "Errors.h"
#include "interp/MatchExtents.h"
#include "irc/interp/Interpreter.h"
#include "ops/Builtins.h"
#include "text/Reader.h"

namespace irc {
namespace {

using Integers = std::vector<int64_t>;
using enum DType;

Tensor ints(const Integers& values) { return Tensor::fromIntegers(I64, {std::ssize(values)}, values); }

/// The elements of each result.
std::vector<Integers> run(const std::string& text, const std::vector<Tensor>& inputs) {
  static const RegistryRef kBuiltins = std::make_shared<Registry>(builtinOps());
  const Module module = readRelay(std::make_shared<Source>(Source{"test.relay", text}), {.registry = kBuiltins});
  std::vector<Integers> results;
  for (const Tensor& result : interpret(*module.entry(), inputs)) {
    Integers& values = results.emplace_back();
    for (int64_t i = 0; i < result.size(); ++i) values.push_back(result.integer(i));
  }
  return results;
}

TEST(MatchExtents, SolvesForNamesAndChecksFormulas) {
  const Extent past = Extent::named("past", 0, 9);
  const Extent tokens = Extent::named("tokens");
  const std::vector<TensorSpec> specs{{"mask", {I8, {2 * past + tokens}}}, {"ids", {I8, {tokens, 3, tokens}}}};
  const auto match = [&](const Shape& mask, const Shape& ids) {
    return matchExtents(specs, std::vector{Tensor(I8, mask), Tensor(I8, ids)});
  };
  EXPECT_EQ(match({13}, {5, 3, 5}), (ExtentValues{{"past", 4}, {"tokens", 5}}));
  EXPECT_REFUSED(match({13}, {5, 3, 7}), "must have tokens = 5: axis 0 of the input 'ids' makes 'tokens' 5");
  EXPECT_REFUSED(match({12}, {5, 3, 5}), "has 12 elements, which 2 * past + tokens cannot be");
  EXPECT_REFUSED(match({25}, {5, 3, 5}), "makes 'past' 10, which is outside its range 0..9");
  EXPECT_REFUSED(match({13}, {5, 4, 5}), "the input 'ids' must be Tensor[(tokens, 3, tokens), int8]");
  EXPECT_REFUSED(matchExtents({specs.data(), 1}, std::vector{Tensor(I8, {4})}), "do not tell each name");
}

TEST(OpenGraphs, TakeTheirExtentsFromTheInputs) {
  const std::string text = R"(def @main(%a: Tensor[(n), int64], %b: Tensor[(m), int64]) {
    %0 = concatenate((%a, %b));
    (%0, shape_of(%0), mean(%0))
  })";
  EXPECT_EQ(run(text, {ints({1, 2}), ints({9})}), (std::vector<Integers>{{1, 2, 9}, {3}, {4}}));
  EXPECT_EQ(run(text, {ints({}), ints({5})}), (std::vector<Integers>{{5}, {1}, {5}}));
}

TEST(OpenGraphs, RefuseACallThatFailsARequirement) {
  const std::string text = "def @main(%a: Tensor[(n), int64], %b: Tensor[(m), int64]) { %a + %b }";
  EXPECT_REFUSED(run(text, {ints({1, 2}), ints({1, 2, 3})}), "it needs n == m, but this call has m = 3, n = 2");
}

TEST(OpenGraphs, SetExtentsFromData) {
  const std::string text = R"(extent found = 0..3;
  def @main(%a: Tensor[(n), int64]) {
    %0 = counted(sum(%a), extent=found);
    extents(values=[2 * found + n])
  })";
  EXPECT_EQ(run(text, {ints({1, 2})})[0], Integers{8});
  EXPECT_REFUSED(run(text, {ints({4})}), "the data make 'found' 4, which is outside its range 0..3");
  EXPECT_REFUSED(run(text, {ints({-1})}), "the data make 'found' -1");
}

TEST(OpenGraphs, CheckOnlyTheSideThatIsTaken) {
  const std::string text = R"(def @main(%i: int64, %checks: bool) {
    if (%checks) { check_indices(%i, extents=[4]) } else { -%i }
  })";
  EXPECT_EQ(run(text, {Tensor::scalar(I64, 7), Tensor::scalar(Bool, 0)})[0], Integers{-7});
  EXPECT_REFUSED(run(text, {Tensor::scalar(I64, 7), Tensor::scalar(Bool, 1)}), "index 7 is outside");
}

TEST(Loops, CarryScanAndStack) {
  const std::string text = R"(def @main(%a: Tensor[(n), int64], %scale: int64) {
    %body = fn (%step: int64, %total: int64, %first: int64, %last: int64, %by: int64) {
      (%total + %first * %by, %last * 10i64 + %step)
    };
    loop(%body, 100i64, %a, %a, %scale, steps=n, carried=1, scanned=2, backwards=[1])
  })";
  EXPECT_EQ(run(text, {ints({3, 4, 5}), Tensor::scalar(I64, 2)}), (std::vector<Integers>{{124}, {50, 41, 32}}));
  EXPECT_EQ(run(text, {ints({}), Tensor::scalar(I64, 2)}), (std::vector<Integers>{{100}, {}}));
}

TEST(Loops, EndByCountOrConditionAndSetNamesForOneStep) {
  const std::string text = R"(extent ran = 0..5;
  def @main(%most: int64, %limit: int64) {
    %body = fn (%step: int64, %goes: bool, %below: int64) {
      %0 = sum(counted(%step + 1i64, extent=terms));
      (less(%0, %below), %0)
    };
    loop(%body, %most, True, %limit, carried=1, conditional=True, extent=ran).1
  })";
  const auto sums = [&](double most, double limit) {
    return run(text, {Tensor::scalar(I64, most), Tensor::scalar(I64, limit)})[0];
  };
  EXPECT_EQ(sums(9, 5), (Integers{0, 1, 3, 6}));
  EXPECT_EQ(sums(2, 5), (Integers{0, 1}));
  EXPECT_EQ(sums(-3, 5), Integers{});
  EXPECT_REFUSED(sums(1e18, 1e18), "loop: the data make 'ran' 6, which is outside its range 0..5");
}

}  // namespace
}  // namespace irc
