#include "OpenModelTest.h"

namespace irc {
namespace {

using ::testing::IsNotSubstring;
using ::testing::IsSubstring;
using ControlFlow = OpenModelTest;

Tensor scalar(int64_t value) { return integers({}, {value}); }
Tensor flag(bool value) { return Tensor::scalar(DType::Bool, value); }

TEST_F(ControlFlow, ALoopRunsAsOftenAsItsInputSays) {
  open(R"(g (int64 n, float[2] x, float[2] w) => (float last, float all) {
    last, all = Loop(n, none, x) <body = b (int64 i, bool c, float[2] v) => (bool c, float[2] next, float[2] row) {
      f = Cast<to = 1>(i)
      scaled = Mul(v, w)
      next = Add(scaled, f)
      row = Neg(next)
    }>
  })");
  const Tensor x = floats({2}, {1, 2});
  const Tensor w = floats({2}, {2, 3});
  expectResults({scalar(3), x, w}, {floats({2}, {12, 59}), floats({3, 2}, {-2, -6, -5, -19, -12, -59})});
  for (const int64_t n : {0, -4}) expectResults({scalar(n), x, w}, {x, floats({0, 2}, {})});
}

TEST_F(ControlFlow, ALoopEndsOnItsCondition) {
  open(R"(g (bool go, float x) => (float last, float all) {
    last, all = Loop(none, go, x) <body = b (int64 i, bool c, float v) => (bool more, float next, float v) {
      next = Add(v, v)
      more = Less(next, $10.0)
    }>
  })");
  expectResults({flag(true), floats({}, {1.5})}, {floats({}, {12}), floats({3}, {1.5, 3, 6})});
  expectResults({flag(false), floats({}, {1.5})}, {floats({}, {1.5}), floats({0}, {})});
}

TEST_F(ControlFlow, AWhileOnACounterHasAFixedLength) {
  open(R"(g (float x) => (float last, float all) {
    go = Constant<value = bool {1}>()
    end, last, all = Loop(none, go, $1, x) <body = b (int64 i, bool c, int64 k, float v) => (bool more, int64 next, float w, float v) {
      next = Add(k, $3)
      more = Less(next, $12)
      w = Add(v, v)
    }>
  })");
  EXPECT_EQ(resultType(), "(float32, Tensor[(4), float32])");
  expectResults({floats({}, {1})}, {floats({}, {16}), floats({4}, {1, 2, 4, 8})});
}

TEST_F(ControlFlow, ALoopOverAnExtentSlicesWholeRows) {
  open(R"(g (float[N, 2] x, float[1, 2] start) => (float last, float all) {
    shape = Shape(x)
    n = Gather(shape, $0)
    go = Constant<value = bool {1}>()
    last, all = Loop(n, go, start) <body = b (int64 i, bool c, float v) => (bool more, float next, float next) {
      from = Unsqueeze(i, $[0])
      to = Add(from, $1)
      row = Slice(x, from, to)
      next = Add(v, row)
      more = Identity(c)
    }>
  })");
  EXPECT_EQ(resultType(), "(Tensor[(1, 2), float32], Tensor[(N, 1, 2), float32])");
  expectResults({floats({3, 2}, {1, 2, 3, 4, 5, 6}), floats({1, 2}, {10, 20})},
                {floats({1, 2}, {19, 32}), floats({3, 1, 2}, {11, 22, 14, 26, 19, 32})});
  expectLikeFixedForN({1, 2, 9});
}

TEST_F(ControlFlow, LoopsNestAndSeeAllThatIsAroundThem) {
  open(R"(g (int64 n, float x) => (float y) {
    y = Loop(n, none, $0.0) <body = b (int64 i, bool c, float v) => (bool c, float w) {
      w = Loop(i, none, v) <body = inner (int64 j, bool d, float s) => (bool d, float t) { t = local.Plus(s, x) }>
    }>
  }
  <domain: "local", opset_import: ["" : 17]> Plus (a, b) => (c) { c = Add(a, b) })");
  expectResults({scalar(5), floats({}, {0.5})}, {floats({}, {5})});
}

TEST_F(ControlFlow, ACarriedValueThatGrowsIsUnrolled) {
  parseWithLiterals(R"(g (int64 n, float[1] x) => (float y) {
    y = Loop(n, none, x) <body = b (int64 i, bool c, float v) => (bool c, float w) { w = Concat<axis = 0>(v, x) }>
  })");
  EXPECT_PRED_FORMAT2(IsSubstring, "depends on the input 'n'", refusal());
  EXPECT_PRED_FORMAT2(IsSubstring, "this Loop had to be unrolled", refusal());
  options.inputs = {{"n", scalar(3)}, {"x", floats({1}, {7})}};
  expectResult(floats({4}, {7, 7, 7, 7}));
}

TEST_F(ControlFlow, ScanTakesAnyAxisInEitherDirection) {
  open(R"(g (float[2] start, float[2, N] x) => (float last, float all) {
    last, all = Scan(start, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
                                scan_output_axes = [-1], scan_output_directions = [1],
                                body = b (float v, float row) => (float next, float next) { next = Add(v, row) }>
  })");
  expectResults({floats({2}, {0, 10}), floats({2, 3}, {1, 2, 3, 4, 5, 6})},
                {floats({2}, {6, 25}), floats({2, 3}, {6, 5, 3, 25, 21, 16})});
  expectLikeFixedForN({0, 1, 2});
}

TEST_F(ControlFlow, TheBranchesOfIfMayDifferInTheirExtents) {
  open(R"(g (bool c, float[N] x) => (float y, float z) {
    y, z = If(c) <then_branch = t () => (float a, float a) { a = Neg(x) },
                  else_branch = e () => (float b, float d) { b = Concat<axis = 0>(x, x)  d = Abs(x) }>
  })");
  const Tensor x = floats({2}, {1, -2});
  expectResults({flag(true), x}, {floats({2}, {-1, 2}), floats({2}, {-1, 2})});
  expectResults({flag(false), x}, {floats({4}, {1, -2, 1, -2}), floats({2}, {1, 2})});
}

TEST_F(ControlFlow, IfOnAnExtentChoosesInEachCall) {
  open(R"(g (float[N] x) => (float y) {
    n = Size(x)
    c = Greater(n, $2)
    y = If(c) <then_branch = t () => (float a) { third = Gather(x, $2)  a = Sub(x, third) },
               else_branch = e () => (float b) { b = Neg(x) }>
  })");
  expectLikeFixedForN({1, 2, 3, 8});
}

TEST_F(ControlFlow, RecurrentLayersTakeAnyLengthAndBatch) {
  const std::pair<const char*, int> layers[] = {
      {"RNN<", 1}, {"GRU<", 3}, {"GRU<linear_before_reset = 1, ", 3}, {"LSTM<", 4}};
  for (const auto& [layer, gates] : layers) {
    SCOPED_TRACE(layer);
    open(fmt::format(R"(g (float[N, B, 3] x, float[2, {0}, 3] w, float[2, {0}, 2] r, float[2, {1}] b, int32[B] lengths,
                           float[2, B, 2] h) => (float y, float last) {{
      y, last = {2}direction = "bidirectional">(x, w, r, b, lengths, h)
    }})",
                     2 * gates, 4 * gates, layer));
    // A fixed import of two steps is unrolled.
    for (const int64_t n : {2, 6}) {
      const auto noise = [&](const Shape& shape) { return randomTensor(DType::F32, shape, shape[1]); };
      expectLikeFixed({noise({n, 2, 3}), noise({2, 2 * gates, 3}), noise({2, 2 * gates, 2}), noise({2, 4 * gates}),
                       integers({2}, {n, 1}, DType::I32), noise({2, 2, 2})});
    }
  }
}

TEST_F(ControlFlow, OnlyTheShortestLayersAreUnrolled) {
  parse("g (float[N, 1, 3] x, float[1, 8, 3] w, float[1, 8, 2] r) => (float y) { y = LSTM(x, w, r) }");
  const auto nodesFor = [&](int64_t steps) {
    options.extents["N"] = steps;
    return import().entry()->nodes().size();
  };
  EXPECT_EQ(nodesFor(4000), nodesFor(3));
  nodesFor(1);
  EXPECT_PRED_FORMAT2(IsNotSubstring, "loop(", printed());
}

}  // namespace
}  // namespace irc
