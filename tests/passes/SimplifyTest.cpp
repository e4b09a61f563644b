#include "passes/Simplify.h"

#include "PassTesting.h"
#include "passes/Expand.h"
#include "passes/FoldConstants.h"

namespace irc::testing_passes {
namespace {

std::string simplified(const std::string& params, const std::string& body, const std::string& definitions = "") {
  return outlineAfter(simplify, graph(params, body, definitions));
}

std::string folded(const std::string& params, const std::string& body) {
  return outlineAfter(foldConstants, graph(params, body));
}

TEST(Expand, GoesAllTheWayDownAndKeepsCalls) {
  const std::string definitions = R"(
    op twice(%x: Tensor[S, T]) -> Tensor[S, T] { %x + %x }
    op fourfold(%x: Tensor[S, T]) -> Tensor[S, T] { twice(twice(%x)) }
    def @f(%a: Tensor[(3), float32]) { twice(%a) })";
  EXPECT_EQ(outlineAfter(expandOps, graph("x:3", "@f(fourfold(%x))", definitions)), "add add [add]");
}

TEST(Simplify, MergesCommonSubexpressions) {
  EXPECT_EQ(simplified("x:3 y:3", "exp(%x * 2f + %y) / exp(%y + 2f * %x)"), "multiply add exp divide");
  EXPECT_EQ(simplified("x:3 y:3", "(%x - %y, %y - %x, %x * 0f, %x * -0f)"), "subtract subtract multiply multiply");
}

TEST(Simplify, RemovesOnlyExactIdentities) {
  EXPECT_EQ(simplified("x:3", "negative(negative(nn.dropout(copy((%x * 1f - 0f) / 1f + -0f)).0))"), "");
  EXPECT_EQ(simplified("x:3", "(%x + 0f, %x - -0f, %x * 0f, %x - %x)"), "add subtract multiply subtract");
  EXPECT_EQ(simplified("x:3", "nn.leaky_relu(nn.leaky_relu(%x, alpha=1f), alpha=0.5f)"), "nn.leaky_relu nn.leaky_relu");
  EXPECT_EQ(simplified("i:3:int32", "%i + 0"), "");
  EXPECT_EQ(simplified("x:3", "power(%x, 2f)"), "multiply");
}

TEST(Simplify, KeepsWhatACastLoses) {
  const auto casts = [](const char* first, const char* middle, const char* last) {
    return simplified(fmt::format("x:9:{}", first),
                      fmt::format(R"(cast(cast(%x, dtype="{}"), dtype="{}"))", middle, last));
  };
  EXPECT_EQ(casts("int8", "float32", "int8"), "");
  EXPECT_EQ(casts("uint8", "int32", "float32"), "cast");
  EXPECT_EQ(casts("int8", "float32", "uint8"), "cast cast");
  EXPECT_EQ(casts("int8", "uint32", "int64"), "cast cast");
  EXPECT_EQ(casts("int32", "float32", "int32"), "cast cast");
  EXPECT_EQ(casts("float16", "bfloat16", "float16"), "cast cast");
}

TEST(Simplify, MergesReshapesAndTransposes) {
  EXPECT_EQ(simplified("x:2x5x6", "reshape(expand_dims(reshape(%x, newshape=[6, 10]), axis=2), newshape=[0, -1, 2])"),
            "reshape");
  EXPECT_EQ(simplified("x:2x1x6", "reshape(squeeze(%x), newshape=[2, 1, 6])"), "");
  EXPECT_EQ(simplified("x:0x4x5", "reshape(reshape(%x, newshape=[2, 5, -1]), newshape=[0, 0, 4], allowzero=True)"),
            "reshape");
  EXPECT_EQ(simplified("x:3x3x3", "transpose(transpose(%x, axes=[1, 2, 0]), axes=[-1, 0, 1])"), "");
  EXPECT_EQ(simplified("x:3x3x3", "transpose(transpose(%x, axes=[1, 2, 0]))"), "transpose");
}

TEST(Simplify, MovesOnlyZeroPaddingIntoAConvolution) {
  const auto padded = [](const char* value, const char* channels) {
    return simplified(
        "x:1x2x4x4 w:3x2x3x3 s:1x1x4x4",
        fmt::format("nn.conv2d(nn.pad(%{}, {}, pad_width=[[0, 0], [0, {}], [1, 2], [0, 3]]), %w, padding=[1, 0])",
                    channels[0] == '0' ? "x" : "s", value, channels));
  };
  EXPECT_EQ(padded("0f", "0"), "nn.conv2d");
  EXPECT_EQ(padded("1f", "0"), "nn.pad nn.conv2d");
  EXPECT_EQ(padded("0f", "1"), "nn.pad nn.conv2d");
}

TEST(Simplify, FoldsBatchNormAndScalesIntoWeights) {
  const std::string params = "x:1x2x4x4 cw:3x2x3x3 w:3x2x3x3 ca:3 cb:3 cc:3 cd:3 cfull:1x3x2x2";
  const auto after = [&](const char* weights, const char* tail) {
    return simplified(params, fmt::format("nn.batch_norm(nn.bias_add(nn.conv2d(%x, {}), %ca), %ca, %cb, %cc, %cd).0 {}",
                                          weights, tail));
  };
  EXPECT_EQ(after("%cw", "/ 3f - 1f"), "nn.conv2d nn.bias_add");
  EXPECT_EQ(after("%cw", "* %cfull"), "nn.conv2d nn.bias_add multiply");
  EXPECT_EQ(after("%w", ""), "nn.conv2d nn.bias_add multiply add");
  EXPECT_EQ(simplified("x:3x3 cw:3x3 c:3", "nn.matmul(%x, %cw) * %c"), "nn.matmul");
  EXPECT_EQ(simplified("x:3x3 cw:3x3 c:3x1", "nn.dense(%x, %cw) * %c"), "nn.dense multiply");
}

TEST(Simplify, SaysWhyAScaleStays) {
  const auto why = [](const std::string& params, const std::string& body, const char* reason) {
    EXPECT_NE(simplified(params, body).find("multiply"), std::string::npos);
    EXPECT_NE(remarksOf(simplify, graph(params, body)).find(reason), std::string::npos) << reason;
  };
  why("x:2x3 c:4x3", "nn.dense(%x, %c) * 3f > 1f", "compared");
  why("x:2x3 c:4x3", "nn.dense(%x, %c) * inff", "not finite");
  why("x:2x3 y:2x3 c:4x3", "(nn.dense(%x, %c) * 3f, nn.dense(%y, %c))", "shared");
  why("x:2x3:float16 c:4x3:float16", "nn.dense(%x, %c) * 3f16", "16-bit");
}

TEST(Simplify, InlinesPlainLocalFunctionsAndLeavesComposites) {
  EXPECT_EQ(simplified("x:3", "%0 = fn (%a: Tensor[(3), float32]) { exp(%a) }; %0(%x) + exp(%x)"), "exp add");
  EXPECT_EQ(simplified("x:3", R"(%0 = fn (%a: Tensor[(3), float32], Composite="be.f") { %a * 1f }; %0(%x))"),
            "[multiply]");
}

TEST(Simplify, DropsFunctionsThatTheEntryDoesNotReach) {
  const Module module = graph("x:3", "exp(%x)", "def @other(%a: float32) { %a }");
  EXPECT_EQ(simplify(module, {}).find("other"), nullptr);
  EXPECT_NE(simplify(module, {.entry = "other"}).find("other"), nullptr);
}

TEST(FoldConstants, FoldsChainsTuplesShapesAndBranches) {
  EXPECT_EQ(folded("x:2 c:4", "%0 = split(exp(%c) + 1f, indices_or_sections=2); %x * %0.1"), "multiply");
  EXPECT_EQ(folded("x:2x3", R"(if (sum(shape_of(%x, dtype="int32")) > 4) { exp(%x) } else { tanh(%x) })"), "exp");
}

TEST(FoldConstants, ReshapesShareData) {
  const Module module = graph("c:40x50", "reshape(%c, newshape=[-1])");
  const Module after = checked(foldConstants, module);
  EXPECT_EQ(after.entry()->nodes().back().constant.data(), module.entry()->nodes().front().constant.data());
}

TEST(FoldConstants, LeavesWhatIsBetterAsAFormula) {
  EXPECT_EQ(folded("x:100x100 c:100", "%x + broadcast_to(exp(%c), shape=[100, 100])"), "broadcast_to add");
  EXPECT_EQ(folded("x: c:100", "%x + sum(broadcast_to(%c, shape=[100, 100]))"), "add");
  EXPECT_EQ(folded("x:2x80 c:80x90", "nn.dense(%x, transpose(%c))"), "transpose nn.dense");
  EXPECT_EQ(folded("x:90x80 c:80x90", "%x + transpose(%c)"), "add");
  EXPECT_EQ(folded("x:2x3 c:4x3:int8", "nn.dense(%x, qnn.dequantize(%c, 0.5f, 0))"), "qnn.dequantize nn.dense");
}

TEST(FoldConstants, RefusesToGrowPastItsLimit) {
  const Module module = graph("x:", R"(%x + sum(ones(shape=[100000, 100000], dtype="float32")))");
  EXPECT_EQ(outline(*foldConstants(module, {}).entry()), "ones sum add");
  EXPECT_NE(remarksOf(foldConstants, module).find("memory"), std::string::npos);
}

TEST(FoldConstants, HandsAllHeavyWorkOverAtOnce) {
  std::vector<std::string> batches;
  const Evaluator evaluate = [&](const Function& fn, std::span<const Tensor> inputs) {
    batches.push_back(outline(fn));
    return interpret(fn, inputs);
  };
  const Module module = graph("ca:300x300 cb:300x300 cc:3", "(exp(%ca), tanh(%cb), sqrt(%cc))");
  EXPECT_EQ(outline(*checked(foldConstants, module, {.evaluateLarge = evaluate}).entry()), "");
  EXPECT_EQ(batches, std::vector<std::string>{"[exp] [tanh]"});
}

}  // namespace
}  // namespace irc::testing_passes
