#include <cstring>
#include <random>

#include "irc/ir/Builder.h"
#include "text/TextTest.h"

namespace irc::testing {
namespace {

/// `meta[relay.Constant][0]` is the int8 vector (1, 2).
std::string withMetadata(
    const std::string& code, const std::string& keys, const std::string& nodes,
    const std::string& data = "P6G0lvBAXt0AAAAAAAAAAAEAAAAAAAAAAQAAAAAIAQACAAAAAAAAAAIAAAAAAAAAAQI=") {
  return code + "\n#[metadata]\n" + R"({"root": 1, "nodes": [{"type_key": ""}, {"type_key": "Map", )" + keys + "}, " +
         nodes + "],\n\"b64ndarrays\": [\"" + data + R"("], "attrs": {"tvm_version": "0.19.0"}})";
}

std::string withConstant(const std::string& code, const std::string& data) {
  return withMetadata(code, R"("keys": ["relay.Constant"], "data": [2])",
                      R"({"type_key": "Array", "data": [3]}, {"type_key": "relay.Constant", "attrs": {"data": "0"}})",
                      data);
}

const char* const kPair = "P6G0lvBAXt0AAAAAAAAAAAEAAAAAAAAAAQAAAAAIAQACAAAAAAAAAAIAAAAAAAAAAQI=";

TEST(Reader, InfixBindsAsInRelay) {
  EXPECT_EQ(run("1 + 2 * 3 - 8 / 2 / 2"), Reals{5});
  EXPECT_EQ(run("(1 < 2 == True, 3 -1, 3 - -1, -(2f))"), (Reals{1, 2, 4, -2}));
  EXPECT_EQ(run("let %a = 5; let %b = 2; %a-%b*%b"), Reals{1});
}

TEST(Reader, TextCopiedFromElsewhere) {
  for (const char* blank : {"\u00a0", "\u202f", "\u200b", "\u3000", "\ufeff"}) {
    EXPECT_EQ(run(fmt::format("{0}let{0}%größe{0}={0}1{0}+{0}2;{0}%größe{0}", blank)), Reals{3});
  }
  EXPECT_EQ(run("1 // caf\xe9, “quoted” – 你好"), Reals{1});
  EXPECT_TRUE(refused("cast(1, dtype=“int8”)", 1, {"“ only looks like \""}));
  EXPECT_TRUE(refused("let %a = 1; %a−1", 1, {"− only looks like -"}));
  EXPECT_TRUE(refused("1 \xa0+ 2", 1, {"save the file as UTF-8"}));
  EXPECT_TRUE(has(printed("fn (%\"a–b\": int8, %\"c\u202f\": int8) { %\"a–b\" }"), "%\"a–b\": int8"));
}

TEST(Reader, LiteralsHaveTheirDTypes) {
  const Module module =
      read("(3, -2147483648, 2147483648, 3i16, 3i32, 2f, 1e-05f, 2f64, 2f16, -inff64, True, 1.5, 7u8)");
  EXPECT_EQ(module.entry()->resultType().str(),
            "(int32, int32, int64, int16, int32, float32, float32, float64, float16, float64, bool, float32, uint8)");
  EXPECT_TRUE(refused("300i8", 1, {"300", "int8"}));
  EXPECT_TRUE(refused("9223372036854775808", 1, {"does not fit"}));
  EXPECT_TRUE(refused("12abc", 1, {"not a number"}));
}

TEST(Reader, TuplesLetAndIf) {
  EXPECT_EQ(run("%0 = ((1, 2), (3,), ()); (%0.0.1, %0.1.0, %0.2)"), (Reals{2, 3}));
  EXPECT_EQ(run("let %x = 1; let %y = (let %x = 10; %x + %x); let %x = %x + %y; %x"), Reals{21});
  EXPECT_EQ(run("if (2 < 1) { %0 = 3 + 4; %0 } else if (True) { %0 * 2 } else { 0 }"), Reals{14});
}

TEST(Reader, InlineConstants) {
  EXPECT_EQ(read("const([[1, 2], [3, 4]], int8)").entry()->resultType().str(), "Tensor[(2, 2), int8]");
  EXPECT_EQ(run("(const([0.5f, 1]), const(7, Tensor[(2), uint8]))"), (Reals{0.5, 1, 7, 7}));
  EXPECT_EQ(run("(const(3, Tensor[(7), int16]), const(4, Tensor[(0), int8]))"), Reals(7, 3));
  EXPECT_TRUE(refused("const([[1, 2], [3]])", 1, {"one length"}));
  EXPECT_TRUE(refused("const([1, 2], Tensor[(3), int8])", 1, {"2 values"}));
  EXPECT_TRUE(refused("const([-1], uint8)", 1, {"-1", "uint8"}));
}

TEST(Reader, UnquotedNamesOfDumps) {
  const std::string text = printed(
      "def @main(%aten::_conv_0.weight: float32, %input:0: float32, %a/b: (float32, float32), %a/b.1: float32,\n"
      "\t%größe:float32/* ty=float32 span=a;b/c:0:0 */) {\r\n"
      "  (%aten::_conv_0.weight, %input:0, %a/b.0, %a/b.1, %größe)\r\n}");
  EXPECT_TRUE(has(text, R"(%0 = %"a/b".0;)"));
  EXPECT_TRUE(has(text, R"((%"aten::_conv_0.weight", %"input:0", %0, %"a/b.1", %größe))"));
}

TEST(Reader, FunctionsTakeTheirTypesFromTheCall) {
  EXPECT_EQ(run("def @main() { (@twice(2), @twice(1.5f), @twice(3)) }\ndef @twice(%x) { %x + %x }"), (Reals{4, 3, 6}));
  EXPECT_EQ(run("%0 = fn (%p: Tensor[(N), int32], Primitive=1) { sum(%p) }; (%0(const([1, 2])), %0(const([4])))"),
            (Reals{3, 4}));
  EXPECT_EQ(run("fn (%a) { %a * 2 }(4)"), Reals{8});
}

TEST(Reader, ANodeWithoutVariablesMayBeSharedBetweenFunctions) {
  EXPECT_EQ(run("%2 = fn (%p) { %0 = 1 + 2; %p * %0 }; %2(%0)"), Reals{9});
  EXPECT_EQ(run("%0 = 5 + 0; %1 = fn (%p) { %0 = %p + 1; %0 }; %1(%0) * %0"), Reals{30});
}

TEST(Reader, InfersWeightTypesAndKeepsTheParametersInOrder) {
  EXPECT_TRUE(
      has(printed("def @main(%b, %w, %x: Tensor[(2, 8), float32]) { nn.bias_add(nn.dense(%x, %w, units=3), %b) }"),
          "(%b: Tensor[(3), float32], %w: Tensor[(3, 8), float32], %x: "));
  EXPECT_TRUE(has(printed("fn (%x /* ty=int8 */) -> meta[IncompleteType][0] { %x }"), "(%x: int8) -> int8"));
  EXPECT_TRUE(refused("def @main(%x) {\n exp(%x) }", 2, {"%x has no type", "--shape"}));
}

TEST(Reader, ShapesAndInputsDecideOpenExtents) {
  const std::string text = "def @main(%y: Tensor[(B, 1), int8], %x: Tensor[(B, ?), int8]) { %x + %y }";
  EXPECT_EQ(read(text, {.shapes = {{"x", {4, 5}}}}).entry()->resultType().str(), "Tensor[(4, 5), int8]");
  EXPECT_EQ(read(text, {.inputs = {{"x", Tensor(DType::I8, {2, 3})}}}).entry()->resultType().shape(), (Shape{2, 3}));
  EXPECT_EQ(read("fn (%x: Tensor[(B), int8]) { %x }", {.shapes = {{"B", {7}}}}).entry()->resultType().size(), 7);
  EXPECT_TRUE(refused("fn (%y: Tensor[S, int8]) { %y }", 1, {"--shape y="}));
  EXPECT_TRUE(refused(text, 1, {"(4, 5)", "B = 3"}, {.shapes = {{"x", {4, 5}}, {"y", {3, 1}}}}));
  EXPECT_TRUE(refused(text, 1, {"zebra"}, {.shapes = {{"zebra", {1}}}}));
}

TEST(Reader, DumpsOfOneExpressionOrFunction) {
  EXPECT_TRUE(has(printed("free_var %x: float32;\n%0 = exp(%x);\nfree_var %y: float32;\nadd(%0, %y)"),
                  "def @main(%x: float32, %y: float32)"));
  EXPECT_TRUE(has(printed("v0.0.1\n%3 = fn (%x: Tensor[(32,), float32])\n -> (Tensor[(32,), float32],) {\n"
                          "  %0 = exp(%x) # ty=Tensor[(32,), float32]\n  (%0,)\n}\n%3\n# meta data omitted"),
                  "def @main(%x: Tensor[(32), float32])"));
}

TEST(Reader, SkipsPreludesTypeArgumentsAndPlacement) {
  const std::string text = printed(R"(#[version = "0.0.5"]
type List[A] { Cons(A, List[A]), Nil, }
def @main(%x {virtual_device=VirtualDevice(target=Target(kind='llvm', keys={'cpu'}, attrs={'a': (bool)0}))}: float32,
          hash="ab", param_se_scopes=[SEScope(device_type=1)], executor=meta[Executor][0], relay.reshape_only=1) {
  %0 = on_device(%x, virtual_device=VirtualDevice(device_type=1), constrain_result=True);
  /* a /* nested */ comment */ rsqrt(%0, float32) /* from_string */ /* ty=float32 */
})");
  EXPECT_TRUE(has(text, R"((%x: float32, hash="ab", relay.reshape_only=1))"));
  EXPECT_TRUE(has(text, "rsqrt(%0)"));
}

TEST(Reader, OldSpellingsOfOperators) {
  EXPECT_EQ(run("nn.pad(const([1f]), pad_value=2.0, pad_width=[[1, 0]])"), (Reals{2, 1}));
  EXPECT_EQ(run("nn.pad(const([1]), pad_width=[[0, 1]])"), (Reals{1, 0}));
  EXPECT_EQ(run("qnn.dequantize(const([3], int8), 0.5f, 1)"), Reals{1});
  EXPECT_EQ(run("reshape(const([1, 2]), const([2, 1]), newshape=[2, 1])"), (Reals{1, 2}));
  EXPECT_EQ(run("arange(0, 3, 1, start=meta[relay.Constant][0], stop=meta[relay.Constant][1], "
                "step=meta[relay.Constant][2], dtype=\"int32\")"),
            (Reals{0, 1, 2}));
  EXPECT_TRUE(has(printed(R"(image.resize(const([[[[1f]]]]), size=[2, 2], method="bilinear"))"), "image.resize2d("));
}

TEST(Reader, Metadata) {
  EXPECT_EQ(run(withConstant("meta[relay.Constant][0] + meta[relay.Constant][0]", kPair)), (Reals{2, 4}));
  EXPECT_EQ(run(withMetadata("split(const([1, 2]), indices_or_sections=meta[runtime.BoxInt][0]).1",
                             R"("keys": ["runtime.BoxInt"], "data": [2])",
                             R"({"type_key": "Array", "data": [3]}, {"type_key": "runtime.BoxInt", "repr_str": "2"})")),
            Reals{2});
  EXPECT_EQ(run(withMetadata("cumsum(const([[1, 2], [3, 4]]), meta[relay.attrs.ScanopAttrs][0])",
                             R"("keys": ["relay.attrs.ScanopAttrs"], "data": [2])",
                             R"({"type_key": "Array", "data": [3]},
                                {"type_key": "relay.attrs.ScanopAttrs", "attrs": {"axis": "4", "dtype": "", "exclusive": "5"}},
                                {"type_key": "IntImm", "attrs": {"dtype": "int32", "value": "1"}},
                                {"type_key": "IntImm", "attrs": {"dtype": "bool", "value": "0"}})")),
            (Reals{1, 3, 3, 7}));
  EXPECT_EQ(run(withMetadata(
                "nn.batch_matmul(const([[[1f, 2f]]]), const([[[3f, 4f]]]), meta[relay.attrs.BatchMatmulAttrs][0])",
                R"("keys": ["relay.attrs.BatchMatmulAttrs"], "data": [2])",
                R"({"type_key": "Array", "data": [3]}, {"type_key": "relay.attrs.BatchMatmulAttrs",
                                 "attrs": {"auto_scheduler_rewritten_layout": "", "out_dtype": ""}})")),
            Reals{11});
}

TEST(Reader, DamagedMetadata) {
  for (const std::string number : {"1e+41", "2.5", "-1"}) {
    const std::string keys = R"("keys": ["relay.Constant"], "data": [)" + number + "]";
    EXPECT_TRUE(refused(withMetadata("meta[relay.Constant][0]", keys, "{}"), 3, {number + " is not a node's number"}));
  }
  EXPECT_TRUE(
      refused(withConstant("meta[relay.Constant][1] /* ty=int8 */", kPair), 1, {"relay.Constant][1]", "lists 1"}));
  EXPECT_TRUE(refused(withConstant("meta[relay.Constant][0]", "P6G0lvB*"), 4, {"base64"}));
  EXPECT_TRUE(refused(withConstant("meta[relay.Constant][0]", "P6G0lvBAXt0A"), 4, {}));
  EXPECT_TRUE(refused(withMetadata("meta[relay.Constant][0]", R"("keys": ["relay.Constant"], "data": [99])", "{}"), 1,
                      {"malformed"}));
  EXPECT_TRUE(refused("1\n#[metadata]\n{\n\"root\": 1,,", 4, {"JSON"}));
}

TEST(Reader, MetadataThatWasLeftOut) {
  const std::string text = printed(R"(def @main(%x: Tensor[(6), float32]) {
  %0 = annotation.compiler_begin(%x, meta[relay.attrs.CompilerAttrs][0]);
  %1 = add(%0, meta[relay.Constant][4] /* ty=Tensor[(6), float32] span=a:0:0 */);
  split(%1, indices_or_sections=[meta[runtime.BoxInt][0]]) /* ty=(Tensor[(2), float32], Tensor[(4), float32]) */
})");
  EXPECT_TRUE(has(text, "meta[relay.Constant][0] /* ty=Tensor[(6), float32] */"));
  EXPECT_TRUE(has(text, "indices_or_sections=[2]"));
  EXPECT_TRUE(has(printed("const([1, 2]) + meta[relay.Constant][0] /* ty=int32 */"), "meta[irc.Missing][0]"));
  EXPECT_TRUE(refused("exp(meta[relay.Constant][0])", 1, {"show_meta_data"}));
}

TEST(Reader, RefusalsNameTheCause) {
  EXPECT_TRUE(refused("def @main(%weight: float32) {\n exp(%wieght) }", 2, {"%wieght", "did you mean %weight"}));
  EXPECT_TRUE(refused("%0 = 1\n%1 = 2;\n%1", 1, {"';'"}));
  EXPECT_TRUE(refused("%0 = 1;\n%0 = 2;\n%0", 2, {"twice"}));
  EXPECT_TRUE(refused("def @f() { 1 }\ndef @f() { 2 }", 2, {"two functions", "@f"}));
  EXPECT_TRUE(refused("def @f() { @g() }\ndef @g() { @f() }", 2, {"recursion", "@f", "@g"}));
  EXPECT_TRUE(refused("let %f = fn (%x) {\n %f(%x) };\n%f(1)", 2, {"recursion"}));
  EXPECT_TRUE(refused("def @main(%x: float32) { %0 = fn (%p) {\n %p + %x }; %0(%x) }", 2, {"%x", "closures"}));
  EXPECT_TRUE(refused("def @main() { %0 = fn () { 1 };\n %0 }", 2, {"only be called"}));
  EXPECT_TRUE(refused("@I.ir_module\nclass Module:", 1, {"Relax", "def @main("}));
  EXPECT_TRUE(refused("def @main() -> int8 { 1 }", 1, {"int8", "int32"}));
  EXPECT_TRUE(refused("def @main(%x: Tensor[(2.5f), float32]) { %x }", 1, {"2.5"}));
  EXPECT_TRUE(refused("def @main(%x: Tensor[(2), float]) { %x }", 1, {"float is not a dtype"}));
  EXPECT_TRUE(refused("def @main(%x: int8,\n %x: int8) { %x }", 2, {"two parameters"}));
  EXPECT_TRUE(refused("// Nothing.\n", 1, {"expected a definition"}));
  EXPECT_TRUE(refused("1 /* open\n\n", 1, {"never closed"}));
  EXPECT_TRUE(refused("exp(1f\n\n", 1, {"file ends"}));
}

TEST(Reader, DeepNestingIsRefusedAndLongChainsAreNot) {
  for (const char* opener : {"(", "exp(", "-", "[", "fn () {", "if (True) { 1 } else ", "fn (%x: (", "f(a=["}) {
    EXPECT_TRUE(refused(repeated(opener, 5000), 1, {}));
  }
  EXPECT_TRUE(refused("()" + repeated(".0", 5000), 1, {"nesting"}));
  std::string untyped = "def @f0(%x) { %x }";
  for (int i = 1; i < 2000; ++i) untyped += fmt::format("def @f{}(%x) {{ @f{}(%x) }}", i, i - 1);
  EXPECT_TRUE(refused(untyped + "def @main() { @f1999(1) }", 1, {"levels deep"}));

  EXPECT_EQ(read("0" + repeated(" + 1", 5000)).entry()->nodes().size(), 10001U);
  EXPECT_EQ(read(printed("let %x = 1f;" + repeated("let %x = exp(%x);", 5000) + "%x")).entry()->nodes().size(), 5001U);
}

TEST(Reader, CopiesOfUntypedFunctionsAreLimited) {
  std::string text = "def @f0(%x) { (" + repeated("(), ", 2000) + ") }";
  for (int i = 1; i <= 30; ++i) {
    text += fmt::format("def @f{0}(%x) {{ %0 = @f{1}((%x, 1)); %1 = @f{1}((%x, 1f)); %x }}", i, i - 1);
  }
  EXPECT_TRUE(refused(text + "def @main() { @f30(1) }", 1, {"the copies are past the limit"}));
}

TEST(Reader, EveryPrefixOfAFileIsReadOrRefused) {
  const std::string text = withConstant(R"(/// Doc.
op f(%x: Tensor[(B..., K), T], n: [int] = [1]) -> Tensor[(B..., K), T] {
  require K > 0, "a\x41{K}"; %t = compute [b... < B] { max(k < K) { %x[b..., k] } };
  compute [b..., k] { %x[b..., k] - %t[b...] * n[0] } }
def @"m n"(%a.b {d=V()}: (int8, bool), P=1) { if (%a.b.1) { f(meta[relay.Constant][0]) } else { const([1, -2], int8) } })",
                                        kPair);
  read(text);
  for (size_t length = 0; length < text.size(); ++length) {
    try {
      read(text.substr(0, length));
    } catch (const Error& failure) {
      EXPECT_TRUE(failure.diagnostic().loc) << failure.what();
    }
  }
}

TEST(Printer, LeavesOutDefaultsAndWritesTheResultInPlace) {
  EXPECT_EQ(printed("fn (%x: Tensor[(2, 3), float32]) { sum(%x * 0.1f, exclude=False, axis=[1i64]) }"),
            "#[version = \"0.0.5\"]\n"
            "def @main(%x: Tensor[(2, 3), float32]) -> Tensor[(2), float32] {\n"
            "  %0 = multiply(%x, 0.1f);\n"
            "  sum(%0, axis=[1])\n"
            "}\n");
  EXPECT_TRUE(has(printed(read("exp(1f)"), {.types = true}), "exp(1f /* ty=float32 */) /* ty=float32 */"));
}

TEST(Printer, NamesStayDistinct) {
  const std::string text = printed(R"(def @"my fn"(%x: int8, %"0": int8, %"a\"\n": (int8,), %t: (int8,), %"t.0": int8) {
    let %f = fn (%x: int8, Composite="be.f") { %x }; (%f(%x), %f(%"0"), (%t).0, %t.0) })");
  EXPECT_TRUE(has(text, R"(%0 = fn (%x_1: int8, Composite="be.f") -> int8 {)"));
  EXPECT_TRUE(has(text, R"(%2 = %0(%"0");)"));
  EXPECT_TRUE(has(text, R"((%1, %2, %3, %"t.0"))"));
}

TEST(Printer, ConstantsOfEveryDTypeKeepTheirBits) {
  std::mt19937_64 random(1);
  Module module = read("()");
  Builder builder(module.registry, "main");
  std::vector<Tensor> tensors;
  Values values;
  for (int dtype = 0; dtype <= static_cast<int>(DType::F64); ++dtype) {
    for (int round = 0; round < 60; ++round) {
      const Tensor tensor(static_cast<DType>(dtype), round % 5 == 4 ? Shape{1, round % 2} : Shape{});
      // All ones is a NaN with a payload; 0x15ae43fd is a float32 whose shortest text rounds twice through a double.
      const uint64_t special[] = {~uint64_t{0}, uint64_t{1} << (8 * byteSize(tensor.dtype()) - 1), 1, 0x15ae43fd};
      const uint64_t bits = (round < 4 ? special[round] : random()) & (dtype == 0 ? 1 : ~uint64_t{0});
      if (tensor.size() > 0) std::memcpy(tensor.data(), &bits, tensor.bytes());
      tensors.push_back(tensor);
      values.push_back(builder.constant(tensor));
    }
  }
  module.functions = {builder.finish(builder.tuple(values))};
  for (const bool summarise : {false, true}) {
    const FunctionRef back = read(printed(module, {.summarise = summarise})).entry();
    for (size_t i = 0; i < tensors.size(); ++i) {
      EXPECT_TRUE((*back)[(*back)[back->result()].operands[i]].constant.identical(tensors[i])) << i;
    }
  }
}

TEST(Printer, ASummaryKeepsSmallConstants) {
  const std::string text =
      printed(read("(const([1, 2], int8), const(0f, Tensor[(100), float32]))"), {.summarise = true});
  EXPECT_TRUE(has(text, "(const([1, 2], int8), meta[relay.Constant][0] /* ty=Tensor[(100), float32] */)"));
  EXPECT_FALSE(has(text, "#[metadata]"));
}

}  // namespace
}  // namespace irc::testing
