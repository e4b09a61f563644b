// Models whose inputs have named extents, against imports of the same models for one shape.

#include "Errors.h"
#include "OpenModelTest.h"

namespace irc {
namespace {

using ::testing::IsNotSubstring;
using ::testing::IsSubstring;

class OpenExtents : public OpenModelTest {
 protected:
  /// Why the model cannot be read with open extents.
  std::string obstacle(const std::string& graph) {
    try {
      open(graph);
    } catch (const OpenExtent& cause) {
      return cause.reason().render();
    }
    return "none";
  }
};

TEST_F(OpenExtents, NamesBecomeIdentifiers) {
  parse("g (float[a, b, c, d, e, f, g] x) => (float y, float z) { y = Relu(x)  z = Neg(x) }");
  auto& dims = *proto.mutable_graph()->mutable_input(0)->mutable_type()->mutable_tensor_type()->mutable_shape();
  int axis = 0;
  for (const char* name : {"past + 1", "past_1", "", "?", "if", "2*n", "past + 1"})
    dims.mutable_dim(axis++)->set_dim_param(name);
  reopen();
  EXPECT_PRED_FORMAT2(IsSubstring, "%x: Tensor[(past_1_2, past_1, x_2, x_3, if_, n2_n, past_1_2), float32]", text);
  EXPECT_PRED_FORMAT2(IsSubstring, R"(Outputs=["y", "z"])", text);
  EXPECT_EQ(printRelay(Compiler().parse(text)), text);
}

TEST_F(OpenExtents, ShapesOverrideExtentsWhichOverrideInputs) {
  parse("g (float[N, M] a, float[N, M] b) => (float[N, M] y) { y = Add(a, b) }");
  const auto result = [&] { return import().entry()->resultType(); };
  options.inputs["a"] = Tensor(DType::F32, {2, 3});
  options.extents["N"] = Extent::named("N", 1, 9);
  EXPECT_EQ(result().str(), "Tensor[(N, 3), float32]");
  EXPECT_EQ(result().extent(0).max(), 9);
  options.shapes["b"] = {2, 3};
  EXPECT_EQ(result().shape(), (Shape{2, 3}));

  options.inputs.clear();
  options.shapes = {{"M", {7}}};
  EXPECT_EQ(result().str(), "Tensor[(N, 7), float32]");
  options.extents["K"] = 4;
  EXPECT_PRED_FORMAT2(IsSubstring, "no input has an extent called 'K'", refusal());
}

TEST_F(OpenExtents, ShapeArithmeticLeavesNoNodes) {
  open(R"(g (float[B, N, 6] x) => (float y) {
    shape = Shape(x)
    front = Slice(shape, $[0], $[2])
    rows = ReduceProd(front)
    width = Gather(shape, $[-1])
    half = Div(width, $2)
    wanted = Concat<axis = 0>(rows, $[-1], half)
    y = Reshape(x, wanted)
  })");
  EXPECT_EQ(resultType(), "Tensor[(B * N, 2, 3), float32]");
  EXPECT_EQ(general.entry()->nodes().size(), 2);
  expectLikeFixedAt({{{"B", 1}, {"N", 1}}, {{"B", 3}, {"N", 5}}});
}

TEST_F(OpenExtents, PyTorchsExpandKeepsItsExtents) {
  open(R"(g (float[N, 1] x, float[M] like) => (float y) {
    m = Shape(like)
    wanted = Concat<axis = 0>($[-1], m)
    rank = Shape(wanted)
    ones = ConstantOfShape<value = int64[1] {1}>(rank)
    marks = Mul(ones, $-1)
    isKept = Equal(wanted, marks)
    shape = Where(isKept, ones, wanted)
    y = Expand(x, shape)
  })");
  EXPECT_EQ(resultType(), "Tensor[(N, M), float32]");
  expectLikeFixedAt({{{"N", 3}, {"M", 1}}, {{"N", 1}, {"M", 4}}, {{"N", 2}, {"M", 0}}});
}

TEST_F(OpenExtents, DetoursThroughOtherDTypesGiveFormulas) {
  const std::pair<const char*, const char*> cases[] = {
      {"f = Cast<to = 1>(n)  h = Mul(f, $1.5)  r = Floor(h)", "floor_divide(3 * N, 2)"},
      {"f = Cast<to = 1>(n)  h = Div(f, $3.0)  r = Ceil(h)", "floor_divide(N + 2, 3)"},
      {"i = Cast<to = 6>(n)  r = Add(i, i)", "2 * N"},
      {"a = Mod(n, $4)  b = Sub($4, a)  c = Mod(b, $4)  r = Add(n, c)", "floor_divide"},
      {"a = Sub(n, $5)  b = Div(a, $2)  r = Add(b, $2)", "floor_divide"},
      {"a = Less(n, $3)  r = Where(a, $7, n)", "N"},
      // No formula gives these, so each call computes them.
      {"f = Cast<to = 1>(n)  r = Sqrt(f)", "ConstantOfShape_size"},
      {"f = Cast<to = 1>(n)  r = Mul(f, $0.7)", "ConstantOfShape_size"}};
  for (const auto& [nodes, formula] : cases) {
    SCOPED_TRACE(nodes);
    open(fmt::format("g (float[N] x) => (float y) {{ n = Shape(x)  {}  s = Cast<to = 7>(r)  y = ConstantOfShape(s) }}",
                     nodes));
    EXPECT_PRED_FORMAT2(IsSubstring, formula, resultType());
    expectLikeFixedForN({0, 1, 2, 3, 4, 9, 10});
  }
}

TEST_F(OpenExtents, SlicesClampInEachCall) {
  const char* const bounds[] = {"$[1], $[-1], $[0], $[1]",
                                "$[-3], $[9223372036854775807], $[0], $[2]",
                                "$[-1], $[-9223372036854775807], $[0], $[-1]",
                                "$[4], $[0], $[0], $[-2]",
                                "less, n, $[0], $[1]",
                                "back, $[5], $[0], $[1]"};
  for (const char* each : bounds) {
    SCOPED_TRACE(each);
    open(fmt::format(
        "g (float[N] x) => (float y) {{ n = Shape(x)  less = Sub(n, $3)  back = Neg(less)  y = Slice(x, {}) }}", each));
    expectLikeFixedForN({0, 1, 2, 3, 4, 7});
  }
}

TEST_F(OpenExtents, TheLastElementBroadcasts) {
  open("g (float[N] x) => (float y) { last = Slice(x, $[-1], $[9223372036854775807])  y = Sub(x, last) }");
  expectLikeFixedForN({1, 5});
}

TEST_F(OpenExtents, ADecoderStep) {
  open(R"(g (float[B, N, 4] x, float[B, P, 4] past, float[8, 4] table, float[4, 4] w) => (float y, float present) {
    shape = Shape(x)
    n = Gather(shape, $1)
    pastShape = Shape(past)
    p = Gather(pastShape, $1)
    total = Add(p, n)
    at = Range(p, total, $1)
    placed = Gather(table, at)
    h = Add(x, placed)
    rows = Reshape(h, $[-1, 4])
    product = Gemm(rows, w)
    k = Reshape(product, shape)
    present = Concat<axis = 1>(past, k)
    keys = Transpose<perm = [0, 2, 1]>(present)
    scores = MatMul(h, keys)
    square = Shape<start = 1>(scores)
    ones = ConstantOfShape<value = float[1] {1.0}>(square)
    lower = Trilu<upper = 0>(ones, p)
    seen = Cast<to = 9>(lower)
    masked = Where(seen, scores, $-1000.0)
    weights = Softmax(masked)
    y = MatMul(weights, present)
  })");
  EXPECT_EQ(resultType(), "(Tensor[(B, N, 4), float32], Tensor[(B, N + P, 4), float32])");
  expectLikeFixedAt({{{"B", 1}, {"N", 5}, {"P", 0}}, {{"B", 2}, {"N", 1}, {"P", 7}}});
}

TEST_F(OpenExtents, AnAssignmentToEveryPlaceIsNoScatter) {
  const auto openWith = [&](const char* coordinates) {
    open(fmt::format(R"(g (float[N, N] x, float[N, N] values) => (float y) {{
      shape = Shape(x)
      n = Gather(shape, $0)
      count = Range($0, n, $1)
      column = Reshape(count, $[-1, 1])
      rows = Expand(column, shape)
      columns = Expand(count, shape)
      i = Unsqueeze(rows, $[-1])
      j = Unsqueeze(columns, $[-1])
      places = Concat<axis = -1>({})
      y = ScatterND(x, places, values)
    }})",
                     coordinates));
  };
  openWith("i, j");
  EXPECT_PRED_FORMAT2(IsNotSubstring, "scatter", text);
  expectLikeFixedForN({1, 3});
  openWith("j, i");
  EXPECT_PRED_FORMAT2(IsSubstring, "scatter", text);
}

TEST_F(OpenExtents, APositionTableBoundsTheLength) {
  open(R"(g (float[N, 2] x, float[4, 2] table) => (float y) {
    n = Shape<end = 1>(x)
    rows = Slice(table, $[0], n)
    y = Add(rows, x)
  })");
  EXPECT_EQ(resultType(), "Tensor[(N, 2), float32]");
  expectLikeFixedForN({1, 4});
  EXPECT_REFUSED(interpret(*general.entry(), Tensors{Tensor(DType::F32, {5, 2}), Tensor(DType::F32, {4, 2})}), "N = 5");
}

TEST_F(OpenExtents, ConstantIndicesAreCheckedInEachCall) {
  open("g (float[N] x) => (float y) { y = Gather(x, $[2, -1]) }");
  expectLikeFixedForN({3, 6});
  EXPECT_REFUSED(compiled->run(Tensors{Tensor(DType::F32, {2})}), "index 2 is outside an axis of extent 2");
  options.extents["N"] = Extent::named("N", 3, 9);
  open("g (float[N] x) => (float y) { y = Gather(x, $[2, 0]) }");
  EXPECT_PRED_FORMAT2(IsNotSubstring, "check_indices", text);
}

TEST_F(OpenExtents, Images) {
  const char* const layers[] = {
      "y = Conv<strides = [2, 1], pads = [1, 1, 1, 1]>(x, w)",
      R"(y = Conv<strides = [2, 2], auto_pad = "SAME_UPPER">(x, w))",
      "y = ConvTranspose<strides = [2, 2], pads = [1, 1, 1, 1], output_padding = [1, 0]>(x, w)",
      "y = MaxPool<kernel_shape = [3, 3], strides = [2, 2], ceil_mode = 1>(x)",
      "y = AveragePool<kernel_shape = [2, 2], strides = [3, 2], pads = [1, 1, 1, 1], ceil_mode = 1>(x)",
      R"(y = Pad<mode = "reflect">(x, $[0, 0, 2, -1, 0, 0, 1, 2]))",
      R"(y = Resize<mode = "linear">(x, none, $[1.0, 1.0, 2.0, 3.0]))",
      R"(y = Resize<mode = "cubic">(x, none, $[1.0, 1.0, 2.0, 2.0]))",
      R"(y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, none, $[1.0, 1.0, 1.5, 0.5]))",
      R"(s = Shape(x)  t = Add(s, $[0, 0, 32, -1])  y = Resize<mode = "linear">(x, none, none, t))",
      R"(s = Shape(x)  t = Add(s, $[0, 0, 32, -1])
         y = Resize<coordinate_transformation_mode = "asymmetric", nearest_mode = "floor">(x, none, none, t))",
      R"(grid = Transpose<perm = [0, 2, 3, 1]>(x)  y = GridSample<padding_mode = "reflection">(x, grid))",
      "a, y = Split<axis = 2, num_outputs = 2>(x)"};
  for (const char* layer : layers) {
    SCOPED_TRACE(layer);
    open(fmt::format("g (float[B, 2, H, W] x, float[2, 2, 3, 3] w) => (float y) {{ {} }}", layer));
    expectLikeFixedAt({{{"B", 1}, {"H", 14}, {"W", 4}}, {{"B", 2}, {"H", 3}, {"W", 7}}});
  }
}

TEST_F(OpenExtents, AttentionWithACache) {
  open(
      R"(g (float[B, 4, N, 2] q, float[B, 2, N, 2] k, float[N, T] mask, float[B, 2, P, 2] past) => (float y, float keys) {
    y, keys = Attention<is_causal = 1>(q, k, k, mask, past, past)
  })",
      23);
  expectLikeFixedAt({{{"B", 1}, {"N", 3}, {"P", 0}, {"T", 3}}, {{"B", 2}, {"N", 1}, {"P", 4}, {"T", 5}}});
}

TEST_F(OpenExtents, ShapesPassThroughLocalFunctions) {
  open(R"(g (float[N, 6] x, float[2, N, 3] like) => (float y) {
    s = local.ShapeOf(like)
    y = local.View(x, s)
  }
  <domain: "local", opset_import: ["" : 17]> ShapeOf (v) => (s) { s = Shape(v) }
  <domain: "local", opset_import: ["" : 17]> View (v, s) => (w) { w = Reshape(v, s) })");
  EXPECT_EQ(resultType(), "Tensor[(2, N, 3), float32]");
  expectLikeFixedForN({1, 4});
}

TEST_F(OpenExtents, ANodeThatNeedsANumberIsBlamedEvenInABranch) {
  EXPECT_PRED_FORMAT2(IsSubstring, "SplitToSequence needs a fixed value for 'N'",
                      obstacle(R"(g (bool c, float[N] x) => (float y) {
    y = If(c) <then_branch = t () => (float a) { parts = SplitToSequence(x)  a = ConcatFromSequence<axis = 0>(parts) },
               else_branch = e () => (float b) { b = Neg(x) }>
  })"));
}

TEST_F(OpenExtents, RangesDecideConditions) {
  const std::string graph = R"(g (float[N] x) => (float y) {
    n = Size(x)
    c = Equal(n, $1)
    y = If(c) <then_branch = t () => (float a) { a = Squeeze(x, $[0]) }, else_branch = e () => (float b) { b = Neg(x) }>
  })";
  EXPECT_PRED_FORMAT2(IsSubstring, "If needs a fixed value for 'N'", obstacle(graph));
  options.extents["N"] = Extent::named("N", 2, 9);
  open(graph);
  EXPECT_EQ(general.entry()->nodes().size(), 2);
}

}  // namespace
}  // namespace irc
