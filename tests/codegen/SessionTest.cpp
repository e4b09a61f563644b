#include <gtest/gtest.h>

#include <algorithm>
#include <set>

#include "Errors.h"
#include "codegen/ProgramSketch.h"

namespace irc::testing {
namespace {

using Tensors = std::vector<Tensor>;

/// Appends the columns of `x` to `cache` in place, and adds its first column to `total` out of place. It gives the
/// capacity. The first element of `x` must be below 1000, which is only checked afterwards.
std::shared_ptr<const LoadedModel> appending(int64_t mostSteps = Extent::kLargest) {
  const Extent rows = Extent::named("rows");
  const Extent past = Extent::named("past");
  const Extent steps = Extent::named("steps", 1);
  const Extent capacity = Extent::named("capacity", 0, mostSteps);
  ProgramSketch p;
  p.input("cache", {rows, past});
  const int x = p.input("x", {rows, steps});
  const int total = p.input("total", {rows});
  const int nextTotal = p.output("next_total", {rows});
  const int cache = p.output("next_cache", {rows, past + steps});
  const int first = p.temporary(1);
  p.step({p.extent(rows), p.extent(past), p.extent(steps), p.extent(capacity), x, total},
         {cache, nextTotal, p.output("capacity", {}), first}, [](auto b) {
           for (int64_t row = 0; row < *b[0]; ++row) {
             std::copy_n(b[4] + row * *b[2], *b[2], b[6] + row * *b[3] + *b[1]);
             b[7][row] = b[5][row] + b[4][row * *b[2]];
           }
           *b[8] = *b[3];
           *b[9] = *b[4];
         });
  p.program.checks = {{first, {1000, false, "take", {}}}};
  p.program.states = {{0, 1, true, 1, capacity}, {2, 0}};
  return p.load();
}

int64_t append(LoadedSession& session, int64_t top, int64_t bottom) {
  return session.model().run(Tensors{tensorOf({2, 1}, {top, bottom})}, &session)[0].integer(0);
}

TEST(Session, GrowsItsCapacityAndKeepsTheRows) {
  LoadedSession session(appending());
  EXPECT_EQ(session.model().sessionSignature().inputs.size(), 1);
  EXPECT_EQ(session.state(0).shape(), (Shape{0, 0}));
  std::set<int64_t> capacities;
  Numbers expected(2 * 900);
  for (int step = 0; step < 900; ++step)
    capacities.insert(append(session, expected[step] = step, expected[900 + step] = -step));
  EXPECT_EQ(capacities, (std::set<int64_t>{136, 264, 520, 1032}));
  EXPECT_TRUE(session.state(0).identical(tensorOf({2, 900}, expected)));
  EXPECT_EQ(numbersOf(session.state(1)), (Numbers{899 * 450, -899 * 450}));
}

TEST(Session, IsIndependentAndCanBeReset) {
  const auto model = appending();
  LoadedSession one(model);
  LoadedSession other(model);
  append(one, 1, 2);
  append(other, 5, 6);
  append(one, 3, 4);
  EXPECT_EQ(numbersOf(one.state(0)), (Numbers{1, 3, 2, 4}));
  one.reset();
  model->run(Tensors{tensorOf({3, 1}, {7, 8, 9})}, &one);
  EXPECT_EQ(numbersOf(one.state(0)), (Numbers{7, 8, 9}));
  EXPECT_EQ(numbersOf(one.state(1)), (Numbers{7, 8, 9}));
  EXPECT_EQ(numbersOf(other.state(0)), (Numbers{5, 6}));
}

TEST(Session, AFailedCallLeavesTheState) {
  LoadedSession session(appending(3));
  append(session, 1, 2);
  EXPECT_REFUSED(append(session, 1000, 0), "index 1000 is outside");
  const Tensors threeRows = {tensorOf({3, 1}, {0, 0, 0})};
  EXPECT_FALSE(session.model().fits(threeRows, &session));
  EXPECT_REFUSED(session.model().run(threeRows, &session), "axis 0 of state 'cache' is 2, but must be rows");
  EXPECT_REFUSED(session.model().run(Tensors{Tensor(DType::I64, {2, 3})}, &session), "'cache' cannot take the steps");
  append(session, 3, 4);
  EXPECT_EQ(numbersOf(session.state(0)), (Numbers{1, 3, 2, 4}));
  EXPECT_EQ(numbersOf(session.state(1)), (Numbers{4, 6}));
}

TEST(Session, StatesCanBeSet) {
  LoadedSession session(appending());
  session.setState(0, tensorOf({2, 2}, {1, 2, 3, 4}));
  EXPECT_REFUSED(session.setState(0, vectorOf({1})), "state 'cache' must be Tensor[(rows, past), int64], but is");
  EXPECT_REFUSED(session.setState(1, Tensor(DType::F32, {2})), "but is Tensor[(2), float32]");
  EXPECT_REFUSED(session.setState(1, Tensor()), "has no data");
  EXPECT_REFUSED(session.state(2), "no state number 2");
  append(session, 8, 9);
  EXPECT_EQ(numbersOf(session.state(0)), (Numbers{1, 2, 8, 3, 4, 9}));
  EXPECT_EQ(numbersOf(session.state(1)), (Numbers{8, 9}));
}

TEST(Session, WithoutOneACallPassesTheStates) {
  const auto model = appending();
  const Tensors inputs = {tensorOf({2, 1}, {1, 2}), tensorOf({2, 1}, {3, 4}), vectorOf({10, 20})};
  EXPECT_EQ(model->outputShapes(inputs), (std::vector<Shape>{{2}, {2, 2}, {}}));
  const Tensors given = {Tensor(DType::I64, {2}), Tensor(DType::I64, {2, 2}), Tensor(DType::I64, {})};
  model->run(inputs, given);
  for (const Tensors& outputs : {model->run(inputs), given}) {
    EXPECT_EQ(numbersOf(outputs[0]), (Numbers{13, 24}));
    EXPECT_EQ(numbersOf(outputs[1]), (Numbers{1, 3, 2, 4}));
  }
  EXPECT_EQ(numbersOf(inputs[0]), (Numbers{1, 2}));
}

TEST(Session, CarriesAStateWhoseSizeDependsOnData) {
  const Extent had = Extent::named("had");
  const Extent kept = Extent::named("kept");
  ProgramSketch p;
  p.input("state", {had});
  p.set(kept, p.input("count", {}));
  p.step({p.extent(had), p.extent(kept)}, {p.output("next", {kept})}, [](auto b) { std::fill_n(b[2], *b[1], *b[0]); });
  p.program.states = {{0, 0}};
  LoadedSession session(p.load());
  for (const int64_t count : {3, 500, 2}) session.model().run(Tensors{tensorOf({}, {count})}, &session);
  EXPECT_EQ(numbersOf(session.state(0)), (Numbers{500, 500}));
}

}  // namespace
}  // namespace irc::testing
