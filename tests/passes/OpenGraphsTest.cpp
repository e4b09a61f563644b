#include <gmock/gmock.h>

#include "Errors.h"
#include "PassTesting.h"
#include "irc/ir/Rule.h"
#include "passes/Expand.h"
#include "passes/FakeQuantToInteger.h"
#include "passes/FoldConstants.h"
#include "passes/Fuse.h"
#include "passes/Raise.h"
#include "passes/Rewrite.h"
#include "passes/Simplify.h"

namespace irc::testing_passes {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

Module optimise(const Module& module, const PassContext& context) {
  Module result = module;
  for (const PassFunction pass : {applyRewrites, foldConstants, raiseOps, fakeQuantToInteger, simplify, fuseOps}) {
    result = pass(result, context);
    verify(result);
  }
  return result;
}

std::vector<Tensor> runAt(const Module& module, const ExtentValues& values) {
  const Function& fn = *module.entry();
  std::vector<Tensor> inputs;
  for (const Value param : fn.params()) {
    inputs.push_back(randomTensor(fn[param].type.dtype(), fn[param].type.with(values).shape(), 100 + param.id));
  }
  return interpret(fn, inputs);
}

/// The result of `pass`, after checking that it reads back and computes the same under each of `calls`.
Module checkedAt(PassFunction pass, const Module& module, const std::vector<ExtentValues>& calls) {
  Module after = pass(module, {});
  verify(after);
  const Module reread = readText(printRelay(after));
  for (const ExtentValues& values : calls) {
    const std::vector<Tensor> want = runAt(module, values);
    const std::vector<Tensor> got = runAt(reread, values);
    EXPECT_EQ(got.size(), want.size());
    for (size_t i = 0; i < std::min(got.size(), want.size()); ++i) EXPECT_EQ(difference(got[i], want[i]), "");
  }
  return after;
}

/// The open graph comes out as `expected`, and so does the one with fixed extents.
void expectAsIfFixed(const Module& module, const std::string& expected) {
  const ExtentValues usual{{"b", 3}, {"n", 7}, {"m", 5}};
  const ExtentValues empty{{"b", 0}, {"n", 2}, {"m", 1}};
  EXPECT_EQ(outline(*checkedAt(optimise, module, {usual, empty}).entry()), expected);
  EXPECT_EQ(outline(*optimise(bindExtents(module, usual), {}).entry()), expected);
}

TEST(OpenGraphs, AttentionIsRaisedAndFused) {
  expectAsIfFixed(graph("x:bxnx8 cw:8x8 cb:8", R"(
    %0 = transpose(reshape(nn.matmul(%x, %cw) + %cb, newshape=[0, 0, 2, 4]), axes=[0, 2, 1, 3]);
    %1 = nn.matmul(%0, %0, transpose_b=True) * 0.5f;
    %2 = exp(%1 - max(%1, axis=[3], keepdims=True));
    %3 = nn.matmul(%2 / sum(%2, axis=[3], keepdims=True), %0);
    reshape(transpose(%3, axes=[0, 2, 1, 3]), newshape=[0, 0, 8]) + %x)"),
                  "[nn.multihead_q] [nn.matmul multiply] [nn.softmax] [nn.matmul transpose reshape add]");
}

TEST(OpenGraphs, AConvolutionTakesItsPadScalesAndLtq) {
  expectAsIfFixed(graph("x:bx2xnxm cw:4x2x3x3 c:4", R"(
    %0 = nn.conv2d(nn.pad(%x, 0f, pad_width=[[0, 0], [0, 0], [1, 1], [1, 1]]), %cw);
    %1 = nn.batch_norm(%0, %c, %c, %c, %c).0;
    %2 = where(greater(%1, 0.5f), 1f, broadcast_to_like(0f, %1));
    where(greater(%1, 1.5f), 2f, %2))"),
                  "[nn.conv2d nn.bias_add ltq]");
}

TEST(OpenGraphs, FakeQuantizationRunsInIntegers) {
  const Module module = graph("q:bx2xnxm:int8 w:4x2x1x1:int8", R"(
    %0 = nn.conv2d(qnn.dequantize(%q, 0.5f, 1), qnn.dequantize(%w, 0.25f, 0));
    qnn.quantize(nn.max_pool2d(%0, pool_size=[3], strides=[2], padding=[1]), 16f, 3, out_dtype="int8"))");
  expectAsIfFixed(module, "[qnn.conv2d qnn.requantize] [nn.max_pool2d]");
}

TEST(OpenGraphs, AnAverageOfAnUnboundedCountStaysInFloat) {
  const std::string body = R"(qnn.quantize(mean(qnn.dequantize(%q, 0.5f, 1), axis=[1]), 1f, 0, out_dtype="int8"))";
  EXPECT_THAT(remarksOf(fakeQuantToInteger, graph("q:bxn:int8", body, "extent n = 1..64;")),
              HasSubstr("runs in integers"));
  EXPECT_THAT(remarksOf(fakeQuantToInteger, graph("q:bxn:int8", body, "extent n = 0..64;")),
              HasSubstr("nothing to average"));
  EXPECT_THAT(remarksOf(fakeQuantToInteger, graph("q:bxn:int8", body, "extent n = 1..2000000000;")),
              HasSubstr("may not fit"));
}

TEST(OpenGraphs, NothingOpenIsFolded) {
  const Module module = graph("x:n c:4", "(ones(shape=[n]) + sum(%c), shape_of(exp(%x)))");
  EXPECT_EQ(outline(*checkedAt(foldConstants, module, {{{"n", 3}}}).entry()), "ones add extents");
}

TEST(OpenGraphs, ATransposeIsNoReshapeThoughAnAxisIsUsuallyOne) {
  const Module module = graph("x:nx2", R"(
    %0 = strided_slice(%x, begin=[0], end=[n], strides=[400]);
    reshape(transpose(%0), newshape=[-1]))");
  EXPECT_THAT(outline(*checkedAt(simplify, module, {{{"n", 900}}}).entry()), HasSubstr("transpose"));
}

TEST(OpenGraphs, RequirementsOutlastTheirNodes) {
  const Module module = graph("x:n", "reshape(reshape(%x, newshape=[-1, 2]), newshape=[n], allowzero=True)");
  for (const PassFunction pass : {simplify, optimise}) {
    const Module after = checkedAt(pass, module, {{{"n", 4}}});
    EXPECT_THAT(outline(*after.entry()), Not(HasSubstr("reshape")));
    EXPECT_REFUSED(runAt(after, {{"n", 3}}), "are no multiple of 2");
  }
  const Module expanded = expandOps(graph("x:n", "split(%x, indices_or_sections=2)"), {});
  EXPECT_REFUSED(runAt(expanded, {{"n", 3}}), "do not split into 2 equal sections");
}

TEST(OpenGraphs, ANameThatMustEqualAFormulaGivesWayToIt) {
  const Module module = graph("old:past new:tokens mask:total", R"(
    %0 = concatenate((%old, %new));
    sum(nn.softmax(%0 + %mask) * %0))");
  const Module after = checkedAt(simplify, module, {{{"past", 2}, {"tokens", 3}, {"total", 5}}});
  for (const Node& node : after.entry()->nodes())
    EXPECT_TRUE(node.name == "mask" || !namedExtents(node).contains("total"));
  EXPECT_REFUSED(runAt(after, {{"past", 2}, {"tokens", 3}, {"total", 4}}), "but this call has");
}

TEST(OpenGraphs, APartOfAValidConstantNeedsNoCheck) {
  const auto outlineFor = [](int extent) {
    const std::string body =
        fmt::format("check_indices(strided_slice(arange(0i64, 8i64, 1i64), begin=[0], end=[n]), extents=[{}])", extent);
    return outline(*checkedAt(optimise, graph("x:n", body), {{{"n", 3}}}).entry());
  };
  EXPECT_EQ(outlineFor(8), "[strided_slice]");
  EXPECT_EQ(outlineFor(7), "[strided_slice check_indices]");
}

TEST(OpenGraphs, ASetterStandsAloneAndAheadOfItsName) {
  // Without the name, all of this would be one loop over %x.
  const Module module = graph("x:n", R"(
    %0 = greater(%x, 0f);
    %1 = counted(sum(cast(%0, dtype="int64")), extent=found);
    where(%0, %x, extents(values=[found], dtype="float32")))");
  EXPECT_EQ(outline(*checkedAt(optimise, module, {{{"n", 9}}}).entry()), "[greater cast sum] counted [extents where]");
}

TEST(OpenGraphs, FusionOpensAnOperatorThatSetsAnExtent) {
  const Module module = graph("x:nx3", "argwhere(greater(%x, 0f), extent=found) + 1");
  EXPECT_THAT(outline(*checkedAt(optimise, module, {{{"n", 5}}, {{"n", 0}}}).entry()), HasSubstr("] counted ["));
}

TEST(Branches, NothingIsFusedOrFoldedOutOfASide) {
  const Module module = graph("x:4:int64 p::bool", R"(
    %0 = negative(%x);
    %1 = if (logical_xor(%p, %p)) { check_indices(%0, extents=[1]) + check_indices(5i64, extents=[2]) } else { %x };
    (%0, %1))");
  EXPECT_THAT(outline(*checkedAt(optimise, module, {{}}).entry()), HasSubstr("[negative]"));
}

TEST(Loops, ABodyGetsItsConstantsAndIsOptimised) {
  const Module module = graph("x:nx2x4 h:2x4 cw:4x4", R"(
    %body = fn (%step: int64, %state: Tensor[(2, 4), float32], %row: Tensor[(2, 4), float32], %w: Tensor[(4, 4), float32]) {
      (tanh(nn.dense(%state, exp(%w)) * 0.125f + %row),)
    };
    loop(%body, %h, %x, %cw, steps=n, carried=1, scanned=1).0)");
  const Module after = checkedAt(optimise, module, {{{"n", 3}}, {{"n", 0}}});
  const std::vector<Node>& nodes = after.entry()->nodes();
  const auto loop = std::ranges::find(nodes, NodeKind::Loop, &Node::kind);
  ASSERT_NE(loop, nodes.end());
  EXPECT_EQ(loop->operands.size(), 2U);
  EXPECT_EQ(outline(*loop->callee), "[nn.dense add tanh]");
}

TEST(Loops, OneOnConstantsIsFolded) {
  const Module module = graph("c:3", R"(
    %body = fn (%step: int64, %total: float32, %term: float32) { (%total + %term,) };
    loop(%body, 0f, %c, steps=3, carried=1, scanned=1).0)");
  const Module after = checkedAt(foldConstants, module, {{}});
  EXPECT_EQ(after.entry()->nodes().size(), 1U);
}

TEST(OpenGraphs, ARuleThatNeedsANumberIsSkipped) {
  Module module = graph("x:n", "exp(%x)");
  const Pattern pattern = Pattern::call("exp", {Pattern::any("x")});
  module.rules.push_back(Rule::rewrite("by_size", pattern, [](Builder& b, const Match& match) {
    return b.call("ones", {}, {{"shape", match.type("x").shape()}});
  }));
  EXPECT_THAT(remarksOf(applyRewrites, module), HasSubstr("skipped: the replacement needs a fixed value for 'n'"));
}

}  // namespace
}  // namespace irc::testing_passes
