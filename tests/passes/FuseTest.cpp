#include "passes/Fuse.h"

#include "PassTesting.h"
#include "passes/FoldConstants.h"
#include "passes/Simplify.h"

namespace irc::testing_passes {
namespace {

std::string fused(const std::string& params, const std::string& body, const std::string& definitions = "") {
  const Module once = checked(fuseOps, graph(params, body, definitions));
  EXPECT_EQ(printRelay(fuseOps(readText(printRelay(once)), {})), printRelay(once));
  return outline(*once.entry());
}

constexpr const char* kDense = "x:4x8 w:8x8 v:8x8 b:8 y:4x8";

TEST(Fuse, AnchorTakesItsElementwiseConsumersThroughADiamond) {
  EXPECT_EQ(fused(kDense, "%0 = nn.bias_add(nn.dense(%x, %w), %b) + %y; %0 * sigmoid(%0)"),
            "[nn.dense nn.bias_add add sigmoid multiply]");
}

TEST(Fuse, AnchorTakesTrailingViewsAndGoesOnAfterThem) {
  EXPECT_EQ(fused(kDense, "nn.relu(transpose(reshape(nn.dense(%x, %w), newshape=[4, 2, 4]), axes=[1, 0, 2]))"),
            "[nn.dense reshape transpose nn.relu]");
}

TEST(Fuse, OneResultReadInTwoOrdersIsStored) {
  EXPECT_EQ(fused(kDense, "%0 = nn.dense(%v, %w); %0 + transpose(%0)"), "[nn.dense] [transpose add]");
}

TEST(Fuse, AddOfTwoAnchorsGoesToTheLater) {
  EXPECT_EQ(fused(kDense, "nn.relu(nn.dense(%x, %w) + nn.matmul(%y, %v))"), "[nn.dense] [nn.matmul add nn.relu]");
}

TEST(Fuse, ProducersStayOutOfAnAnchorButJoinItsLastSteps) {
  EXPECT_EQ(fused(kDense, "nn.dense(exp(%x), %w) + tanh(%y)"), "[exp] [nn.dense tanh add]");
}

TEST(Fuse, ResidualAndTwoQuantizersShareTheConvolutionsGroup) {
  const std::string params = "x:1x4x5x5 w:4x4x1x1 s:4 t:15 u:15";
  const std::string body = R"(
    %0 = nn.prelu(nn.conv2d(%x, %w) + %x, %s);
    %1 = ltq(%0, %t, 0.5f);
    %2 = ltq(%0 + 1f, %u, 0f, 1f, 1f, num_bits=4);
    (nn.max_pool2d(%1, pool_size=[2, 2]), nn.conv2d(%2, %w) + %0))";
  EXPECT_EQ(fused(params, body), "[nn.conv2d add nn.prelu ltq add ltq] [nn.max_pool2d] [nn.conv2d add]");
}

TEST(Fuse, BatchNormIsElementwise) {
  EXPECT_EQ(fused("x:1x4x5x5 w:4x4x3x3 g:4 c:4", "nn.relu(nn.batch_norm(nn.conv2d(%x, %w), %g, %g, %g, %c).0)"),
            "[nn.conv2d nn.batch_norm nn.relu]");
}

TEST(Fuse, ViewsPadsAndDequantizeAreCopiedIntoEachReader) {
  const std::string body = R"(
    %0 = qnn.quantize(nn.dense(%x, %w), 0.5f, 0, out_dtype="int8");
    %1 = nn.pad(qnn.dequantize(%0, 0.5f, 0), 0f, pad_width=[[1, 1], [0, 0]]);
    (nn.dense(%1, %w), nn.matmul(%1, %v)))";
  EXPECT_EQ(fused(kDense, body),
            "[nn.dense qnn.quantize] [qnn.dequantize nn.pad nn.dense] [qnn.dequantize nn.pad nn.matmul]");
}

TEST(Fuse, SpelledOutRowOperatorsAreOneGroup) {
  EXPECT_EQ(fused(kDense, "%0 = exp(%x - max(%x, axis=[1], keepdims=True)); %0 / sum(%0, axis=[1], keepdims=True)"),
            "[max subtract exp sum divide]");
  EXPECT_EQ(fused(kDense, "%0 = %x + %y; (%0, %0 * rsqrt(mean(%0 * %0, axis=[1], keepdims=True) + 1f) * %b)"),
            "[add multiply mean add rsqrt multiply multiply]");
  EXPECT_EQ(fused(kDense, "nn.relu(nn.layer_norm(%x + %y, %b, %b))"), "[add nn.layer_norm nn.relu]");
}

TEST(Fuse, NormAfterAnAnchorKeepsItsSquares) {
  EXPECT_EQ(fused(kDense, "%0 = nn.dense(%x, %w) + %y; %0 * rsqrt(mean(%0 * %0, axis=[1], keepdims=True))"),
            "[nn.dense add] [multiply mean rsqrt multiply]");
}

TEST(Fuse, ReductionsOverOtherRowsStayApart) {
  EXPECT_EQ(fused(kDense, "sum(nn.softmax(%x), axis=[0])"), "[nn.softmax] [sum]");
  EXPECT_EQ(fused(kDense, "%w - sum(%w, axis=[1])"), "[sum] [subtract]");
}

TEST(Fuse, OnlyCheapProducersAreRepeatedUnderABroadcast) {
  EXPECT_EQ(fused(kDense, "%x * (%b + 1f)"), "[add multiply]");
  EXPECT_EQ(fused(kDense, "%x * (exp(%b) + 1f)"), "[exp] [add multiply]");
  EXPECT_NE(remarksOf(fuseOps, graph(kDense, "%x * exp(%b)"))
                .find("multiply is not fused with the exp before it: it is too costly"),
            std::string::npos);
}

TEST(Fuse, InjectiveOperatorsFuseTogetherAndIntoReductions) {
  EXPECT_EQ(fused(kDense, "sum(concatenate((exp(%x), transpose(tanh(%w)))), axis=[1])"),
            "[exp tanh transpose concatenate sum]");
  EXPECT_EQ(fused(kDense, "%0 = split(exp(%x), indices_or_sections=2, axis=1); %0.0 * sigmoid(%0.1)"),
            "[exp split sigmoid multiply]");
}

TEST(Fuse, MakesNoCycle) {
  EXPECT_EQ(fused(kDense, "%0 = exp(%x); %0 + nn.softmax(nn.dense(%0, %w))"), "[exp] [nn.dense] [nn.softmax add]");
}

TEST(Fuse, UserOperatorsAreJudgedByStructure) {
  const std::string definitions = R"(
    op my.product(%x: Tensor[(M, K), T], %w: Tensor[(N, K), T]) -> Tensor[(M, N), T] {
      compute [m, n] { sum(k < K) { %x[m, k] * %w[n, k] } }
    }
    op my.twice(%x: Tensor[S, T]) -> Tensor[S, T] { %x + %x })";
  EXPECT_EQ(fused(kDense, "my.twice(my.product(my.twice(%x), %w))", definitions), "[my.twice] [my.product my.twice]");
}

TEST(Fuse, BarriersCallsAndCompositesStay) {
  EXPECT_EQ(fused(kDense, "%0 = exp(%x); annotation.stop_fusion(%0) + %0"), "[exp] [add]");
  EXPECT_EQ(fused(kDense, R"(%0 = fn (%a: Tensor[(8), float32], Composite="be.f") { exp(abs(%a)) }; tanh(%0(%b)))"),
            "[abs exp] [tanh]");
  EXPECT_EQ(fused(kDense, "@f(%b)", "def @f(%a: Tensor[(8), float32]) { exp(abs(%a)) }"), "[[abs exp]]");
}

TEST(Fuse, ScalarsStayInsideAndTensorsArePassedIn) {
  const Module module = checked(fuseOps, graph("x:8 c:8", "%x * 2f + %c"));
  const Function& fn = *module.entry();
  EXPECT_EQ(fn[fn.result()].operands.size(), 2);
  EXPECT_EQ(fn[fn.result()].callee->attrs()["Primitive"].integer(), 1);
}

TEST(Fuse, LongChainsAndWideReadersKeepToTheGroupLimit) {
  Builder b(readText("def @main() { () }").registry, "main");
  const Value x = b.param("x", {DType::F32, {2, 3}});
  Value chain = x;
  Values views;
  for (int i = 0; i < 20'000; ++i) chain = b.call(i % 3 == 0 ? "transpose" : "tanh", {chain});
  for (int i = 0; i < 600; ++i) views.push_back(b.call("reverse", {x}, {{"axis", 0}}));
  const RegistryRef registry = b.registry();
  const Module module{registry, {b.finish(b.tuple({chain, b.call("concatenate", {b.tuple(views)})}))}, {}};
  const Module after = fuseOps(module, {});
  int operators = 0;
  int groups = 0;
  for (const Node& node : after.entry()->nodes()) {
    if (!node.callee) continue;
    const std::vector<Node>& inner = node.callee->nodes();
    const auto count = std::count_if(inner.begin(), inner.end(), [](const Node& n) { return n.kind == NodeKind::Op; });
    EXPECT_LE(count, 256);
    operators += static_cast<int>(count);
    ++groups;
  }
  EXPECT_EQ(operators, 20'601);
  EXPECT_LT(groups, 500);
}

TEST(Passes, CopeWithMissingConstants) {
  const Module module = readText(R"(def @main(%x: Tensor[(2, 4), float32]) {
    nn.dense(%x, transpose(meta[relay.Constant][0] /* ty=Tensor[(4, 3), float32] */)) * 2f
  })");
  const Module after = fuseOps(simplify(foldConstants(module, {}), {}), {});
  verify(after);
  EXPECT_EQ(outline(*after.entry()), "[transpose nn.dense multiply]");
}

}  // namespace
}  // namespace irc::testing_passes
