#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <thread>

#include "Errors.h"
#include "codegen/KernelBuilder.h"
#include "codegen/ProgramSketch.h"

namespace irc::testing {
namespace {

using Tensors = std::vector<Tensor>;

Numbers countTo(int64_t end) {
  Numbers numbers(end);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

/// Has no data, since only its shape is to be looked at.
Tensor shaped(Shape shape) {
  static int64_t element;
  return Tensor::view(DType::I64, std::move(shape), &element);
}

/// Copies one element in each task, by way of the end of `count` elements of scratch memory.
loop::Kernel copyKernel(const Extent& count) {
  KernelBuilder b(2, 1);
  b.tasks(0, [&](loop::Id task) {
    const loop::Id last = b.scaled(b.load(1, {}, b.index(0)), 8, -8);
    b.store(loop::kScratch, last, b.load(0, {}, b.scaled(task, 8)));
    b.store(2, b.scaled(task, 8), b.load(loop::kScratch, {}, last));
  });
  loop::Kernel kernel = b.finish();
  kernel.tasks = count;
  kernel.scratchBytes = count * 8;
  return kernel;
}

std::shared_ptr<const LoadedModel> copyTwice() {
  const Extent n = Extent::named("n");
  ProgramSketch p;
  const int middle = p.temporary(n);
  p.program.kernels = {copyKernel(n)};
  p.program.launches = {{.kernel = 0, .buffers = {p.input("x", {n}), p.extent(n), middle}},
                        {.kernel = 0, .buffers = {middle, p.extent(n), p.output("y", {n})}}};
  return p.load();
}

TEST(OpenProgram, TasksScratchAndArenaFollowTheCall) {
  const auto model = copyTwice();
  for (const int64_t n : {7, 0, 1, 100'000, 7, 7, 131}) {
    const Tensors x = {vectorOf(countTo(n))};
    EXPECT_EQ(model->outputShapes(x), std::vector<Shape>{{n}});
    EXPECT_EQ(numbersOf(model->run(x)[0]), countTo(n));
    EXPECT_EQ(model->memoryFor(x).arenaBytes, program::alignedSize(std::max<int64_t>(8 * n, 1)));
    EXPECT_EQ(model->memoryFor(x).scratchBytes, 8 * n);
    EXPECT_EQ(model->profile(x, {})[0].bytes, 16 * n + 8);
  }
  EXPECT_REFUSED(model->run(Tensors{shaped({3})}, Tensors{vectorOf({0, 0})}), "output 'y' must be Tensor[(3), int64]");
}

TEST(OpenProgram, ServesDifferentSizesAtOnce) {
  const auto model = copyTwice();
  std::vector<std::jthread> callers;
  for (int caller = 1; caller <= 4; ++caller) {
    callers.emplace_back([&model, caller] {
      for (int64_t n = 0; n < 600; n += 7 * caller)
        EXPECT_EQ(numbersOf(model->run(Tensors{vectorOf(countTo(n))})[0]), countTo(n));
    });
  }
}

TEST(OpenProgram, SaysWhyInputsDoNotFit) {
  const Extent rows = Extent::named("rows", 1, 8);
  const Extent columns = Extent::named("columns");
  ProgramSketch p;
  p.input("offsets", {2 * rows + 1});
  p.input("a", {columns, 3});
  p.input("b", {columns + rows});
  p.output("y", {columns - 2, rows});
  p.program.requirements = {{Condition::atMost(columns, 100), "the table is too short", SourceLoc::named("node 5")}};
  const auto model = p.load();
  const auto call = [](int64_t offsets, Shape a, int64_t b) {
    return Tensors{shaped({offsets}), shaped(std::move(a)), shaped({b})};
  };
  const auto refuses = [&](const Tensors& inputs, std::string_view why) {
    EXPECT_FALSE(model->fits(inputs));
    EXPECT_REFUSED(model->requireFit(inputs), why);
    EXPECT_EQ(model->outputShapes(call(5, {10, 3}, 12)), (std::vector<Shape>{{8, 2}}));
  };
  refuses(call(19, {10, 3}, 19), "'rows', from axis 0 of input 'offsets', is 9, outside its range 1..8");
  refuses(call(6, {10, 3}, 12), "axis 0 of input 'offsets' is 6, but must be 2 * rows + 1, where rows = 2");
  refuses(call(5, {10, 3}, 13), "axis 0 of input 'b' is 13, but must be columns + rows, where columns = 10, rows = 2");
  refuses(call(5, {10, 4}, 12), "input 'a' must be Tensor[(columns, 3), int64], but is Tensor[(10, 4), int64]");
  refuses(call(5, {10}, 12), "but is Tensor[(10), int64]");
  refuses(call(5, {101, 3}, 103), "node 5: error: the table is too short: that needs columns <= 100");
  refuses(call(5, {1, 3}, 3), "axis 0 of 'y' would be -1 long, where columns = 1");
  refuses({}, "the model has 3 inputs");
}

TEST(OpenProgram, RefusesSizesPastTheLimit) {
  const Extent n = Extent::named("n");
  ProgramSketch p;
  p.step({p.input("x", {n})}, {p.temporary(n * n * n)}, [](auto) {});
  const auto model = p.load();
  EXPECT_TRUE(model->fits(Tensors{shaped({20'000})}));
  EXPECT_REFUSED(model->run(Tensors{shaped({30'000})}), "the size of 'temporary' would be outside the limits");
  EXPECT_REFUSED(model->run(Tensors{shaped({1 << 30})}), "where n = 1073741824");
}

TEST(OpenProgram, NeedsEachNameDecided) {
  ProgramSketch p;
  p.input("x", {Extent::named("a") * Extent::named("b")});
  EXPECT_THROW(p.load(), OpenExtent);
}

TEST(OpenProgram, EmptyTensorsCanBeRead) {
  const Extent n = Extent::named("n");
  ProgramSketch p;
  const int middle = p.temporary(n);
  p.step({p.input("x", {n})}, {middle}, [](auto b) { b[1][0] = b[0][0]; });
  p.step({middle}, {p.output("y", {})}, [](auto b) { b[1][0] = b[0][0] * 0 + 5; });
  EXPECT_EQ(p.load()->run(Tensors{Tensor::view(DType::I64, {0}, nullptr)})[0].integer(0), 5);
}

TEST(OpenProgram, ChecksIndicesAgainstTheCallsExtent) {
  const Extent n = Extent::named("n");
  ProgramSketch p;
  const int offset = p.temporary(1);
  p.step({p.input("x", {n})}, {offset}, [](auto b) { b[1][0] = b[0][0]; });
  p.program.checks = {{offset, {n, false, "take", {}}}};
  const auto model = p.load();
  EXPECT_NO_THROW(model->run(Tensors{vectorOf({2, 0, 0})}));
  EXPECT_REFUSED(model->run(Tensors{vectorOf({2, 0})}), "take: index 2 is outside an axis of extent 2");
}

TEST(OpenProgram, LiveBuffersNeverOverlapAtAnySize) {
  const Extent a = Extent::named("a");
  const Extent b = Extent::named("b");
  const Extents counts = {a, b * 3, a * b, 40, ceilDiv(a, 3), a + b, b, a * a};
  ProgramSketch p;
  const int x = p.input("x", {a, b});
  const int as = p.extent(a);
  const int bs = p.extent(b);
  std::vector<int> buffers;
  for (size_t i = 0; i < 3 * counts.size(); ++i) {
    const auto countOf = [=](size_t buffer, int64_t* const* args) {
      return counts[buffer % counts.size()].with({{"a", *args[0]}, {"b", *args[1]}}).value();
    };
    const size_t old = i < 3 ? 0 : i - 3;
    buffers.push_back(p.temporary(counts[i % counts.size()]));
    p.step({as, bs, i < 3 ? x : buffers[old]}, {buffers[i]}, [=](auto args) {
      std::fill_n(args[3], countOf(i, args), i);
      if (i >= 3) {
        EXPECT_EQ(std::count(args[2], args[2] + countOf(old, args), old), countOf(old, args));
      }
    });
  }
  const auto model = p.load();
  for (const Shape& shape : {Shape{1, 500}, {90, 1}, {0, 33}, {17, 17}}) model->run(Tensors{Tensor(DType::I64, shape)});
}

/// Gives 0..x-1, by way of a temporary of that size, and x + 1 from one that is older.
ProgramSketch counting() {
  const Extent found = Extent::named("found", 0, 1'000'000);
  ProgramSketch p;
  const int x = p.input("x", {});
  const int older = p.temporary(1);
  const int numbers = p.temporary(found);
  p.step({x}, {older}, [](auto b) { *b[1] = *b[0] + 1; });
  p.set(found, x);
  p.step({p.extent(found)}, {numbers}, [](auto b) { std::iota(b[1], b[1] + *b[0], 0); });
  p.step({p.extent(found), numbers, older}, {p.output("numbers", {1, found}), p.output("next", {})}, [](auto b) {
    std::copy_n(b[1], *b[0], b[3]);
    *b[4] = *b[2];
  });
  p.program.requirements = {{Condition::equal(floorMod(found, 2), 0), "the count is odd", {}}};
  return p;
}

TEST(SetExtent, SizesWhatFollows) {
  const auto model = counting().load();
  for (const int64_t count : {4, 0, 300'000, 6}) {
    const Tensors outputs = model->run(Tensors{tensorOf({}, {count})});
    EXPECT_EQ(outputs[0].shape(), (Shape{1, count}));
    EXPECT_EQ(numbersOf(outputs[0]), countTo(count));
    EXPECT_EQ(outputs[1].integer(0), count + 1);
  }
  EXPECT_EQ(model->outputShapes(Tensors{tensorOf({}, {4})}), (std::vector<Shape>{{1, -1}, {}}));
}

TEST(SetExtent, RefusesBadValuesAndSmallOutputs) {
  const auto model = counting().load();
  const auto count = [](int64_t value) { return Tensors{tensorOf({}, {value})}; };
  EXPECT_REFUSED(model->run(count(-2)), "'found', from the data, is -2, outside its range 0..1000000");
  EXPECT_REFUSED(model->run(count(int64_t{1} << 62)), "outside its range");
  EXPECT_REFUSED(model->run(count(3)), "the count is odd");
  const Tensors four = {Tensor(DType::I64, {1, 4}), Tensor(DType::I64, {})};
  model->run(count(4), four);
  EXPECT_EQ(numbersOf(four[0]), countTo(4));
  EXPECT_REFUSED(model->run(count(6), four), "output 'numbers' must be Tensor[(1, 6), int64]");
  EXPECT_REFUSED(model->run(count(2), four), "output 'numbers' must be Tensor[(1, 2), int64]");
}

/// Stacks 0, 10, 20... in a temporary and in an output, for as many trips as its input says.
TEST(Jump, LoopsKeepWhatTheyCarryAndStack) {
  const Extent rows = Extent::named("rows");
  ProgramSketch p;
  const int trips = p.input("trips", {});
  const int direct = p.output("direct", {rows});
  const int stack = p.temporary(rows);
  const int goesOn = p.temporary(1);
  const int step = p.temporary(1);
  const int ten = p.temporary(1);
  const int local = p.temporary(1);
  p.step({trips}, {goesOn, step, ten}, [](auto b) { *b[1] = *b[0] > 0, *b[2] = 1, *b[3] = 10; });
  p.repeatWhile(goesOn, [&] {
    p.set(rows, step);
    p.step({step, ten}, {stack, direct}, [](auto b) { b[2][*b[0] - 1] = b[3][*b[0] - 1] = (*b[0] - 1) * *b[1]; });
    // It would take the place of `ten`, were that not kept for the next trip.
    p.step({trips, step}, {local}, [](auto b) { *b[2] = *b[1] < *b[0]; });
    p.step({local}, {goesOn, step}, [](auto b) { *b[1] = *b[0], ++*b[2]; });
  });
  p.step({p.extent(rows), stack}, {p.output("stacked", {rows})}, [](auto b) { std::copy_n(b[1], *b[0], b[2]); });
  const auto model = p.load();
  for (const int64_t count : {3, 0, 5000, 1}) {
    Numbers expected = countTo(count);
    for (int64_t& each : expected) each *= 10;
    for (const Tensor& output : model->run(Tensors{tensorOf({}, {count})})) EXPECT_EQ(numbersOf(output), expected);
  }
  EXPECT_EQ(model->profile(Tensors{tensorOf({}, {7})}, {})[4].bytes, 7 * 3 * 8);
}

TEST(Jump, WhatOneTripUsesIsShared) {
  ProgramSketch p;
  const int condition = p.input("condition", {});
  p.repeatWhile(condition, [&] {
    int last = condition;
    for (int i = 0; i < 10; ++i) {
      const int next = p.temporary(8);
      p.step({std::exchange(last, next)}, {next}, [](auto) {});
    }
  });
  EXPECT_EQ(p.load()->compiled().layout.arenaBytes, 2 * 64);
}

}  // namespace
}  // namespace irc::testing
