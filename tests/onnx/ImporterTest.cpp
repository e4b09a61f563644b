#include <set>

#include "Errors.h"
#include "OnnxModelTest.h"

namespace irc {
namespace {

namespace fs = std::filesystem;
using ::testing::IsNotSubstring;
using ::testing::IsSubstring;

class Onnx : public OnnxModelTest {
 protected:
  /// y = x + w, with the two floats of w at offset 3 of another file.
  void parseWithExternalWeight(const std::string& location, const std::string& offset = "3") {
    parse("g (float[2] x) => (float[2] y) { y = Add(x, w) }");
    ::onnx::TensorProto& weight = *proto.mutable_graph()->add_initializer();
    weight.set_name("w");
    weight.set_data_type(::onnx::TensorProto::FLOAT);
    weight.add_dims(2);
    weight.set_data_location(::onnx::TensorProto::EXTERNAL);
    for (const auto& [key, value] : {std::pair("location", location), std::pair("offset", offset)}) {
      auto& entry = *weight.add_external_data();
      entry.set_key(key);
      entry.set_value(value);
    }
    const float values[] = {10, 20};
    const std::string bytes = "pad" + std::string(reinterpret_cast<const char*>(values), sizeof values);
    writeFile(root / "model" / "w.bin", bytes);
    writeFile(root / "secret.bin", bytes);
  }
};

TEST_F(Onnx, ShapeArithmeticFoldsAway) {
  parse(R"(g (float[N, 2, 3] x) => (float[N, 6] y) {
    shape = Shape(x)
    zero = Constant<value = int64[1] {0}>()
    batch = Gather(shape, zero)
    rest = Constant<value = int64[1] {-1}>()
    wanted = Concat<axis = 0>(batch, rest)
    y = Reshape(x, wanted)
  })");
  options.shapes["x"] = {5, 2, 3};
  const FunctionRef main = import().entry();
  EXPECT_EQ(main->nodes().size(), 2);
  EXPECT_EQ(main->resultType(), Type(DType::F32, {5, 6}));
  EXPECT_EQ((*main)[main->result()].loc.str(), path + ":Reshape#5");
}

TEST_F(Onnx, NamedExtentsComeFromAnyInput) {
  parse("g (float[N, 3] a, float[N, 1] b) => (float[N, 3] y) { y = Add(a, b) }");
  EXPECT_EQ(import().entry()->resultType().str(), "Tensor[(N, 3), float32]");
  options.inputs["b"] = Tensor(DType::F32, {4, 1});
  EXPECT_EQ(import().entry()->resultType(), Type(DType::F32, {4, 3}));
  options.shapes["a"] = {4, 5};
  EXPECT_PRED_FORMAT2(IsSubstring, "has the shape (N, 3), but (4, 5) was given", refusal());
  options.shapes = {{"c", {4, 3}}};
  EXPECT_PRED_FORMAT2(IsSubstring, "a shape is given for 'c', which is no input", refusal());
}

TEST_F(Onnx, AGivenShapeIsSpecialisedOn) {
  parse("g (float[6] x, int64[2] s) => (float[A, B] y) { y = Reshape(x, s) }");
  options.inputs["s"] = integers({2}, {3, -1});
  const FunctionRef main = import().entry();
  EXPECT_EQ(main->resultType(), Type(DType::F32, {3, 2}));
  EXPECT_EQ(main->params().size(), 2);

  const Module reread = readRelay(std::make_shared<const Source>(Source{"m.relay", printed()}), options);
  for (const FunctionRef& fn : {main, reread.entry()}) {
    const auto runWith = [&](const Shape& s) {
      return interpret(*fn, std::vector{Tensor(DType::F32, {6}), integers({2}, s)});
    };
    EXPECT_EQ(runWith({3, -1}).at(0).shape(), (Shape{3, 2}));
    EXPECT_REFUSED(runWith({2, -1}), "specialised on another value of the input 's'");
  }
}

TEST_F(Onnx, ACustomNodeIsOneCall) {
  parse(
      R"(g (float[4] x, float[3] a, float[1] s) => (float[4] y) { y = custom_ops.LTQ<num_bits = 2>(x, a, s, s, s) })");
  EXPECT_PRED_FORMAT2(IsSubstring, "ltq(%x, %a, %s, %s, %s, num_bits=2", printed());
}

TEST_F(Onnx, AForeignNodeThatBindsToABuiltInIsNotedOnce) {
  std::vector<Note> notes;
  options.notes = &notes;
  parse("g (float[2] x) => (float[2] y) { a = Round(x)  b = mylib.Round(a)  y = mylib.Round(b) }");
  import();
  ASSERT_EQ(notes.size(), 1);
  EXPECT_PRED_FORMAT2(IsSubstring, "m.onnx:Round#1: note: mylib::Round is read as the built-in operator round",
                      notes[0].render());

  notes.clear();
  addLibrary("op mylib.Round(%x: Tensor[S, T]) -> Tensor[S, T] { floor(%x + 0.5f) }");
  EXPECT_PRED_FORMAT2(IsSubstring, "mylib.Round(", printed());
  EXPECT_TRUE(notes.empty());
}

TEST_F(Onnx, OnlyQuantizingRefusesAScaleOfZero) {
  const Tensor steps = integers({2, 2}, {3, 4, 5, 6}, DType::I8);
  const auto parseWithScales = [&](const std::string& type, const std::string& scales, const std::string& node) {
    parse(fmt::format("g ({}[2, 2] x) => (float y) {{ s = Constant<value = {}>()  y = {}(x, s) }}", type, scales, node),
          21);
  };
  options.inputs["x"] = steps;
  parseWithScales("int8", "float[2] {0.0, -0.5}", "DequantizeLinear");
  expectResult(floats({2, 2}, {0, -2, 0, -3}));

  options.inputs["x"] = floats({2, 2}, {-1, -2, -3, 4});
  parseWithScales("float", "float[2] {-0.25, -0.5}", "QuantizeLinear");
  expectResult(integers({2, 2}, {4, 4, 12, 0}, DType::U8));
  parseWithScales("float", "float[2] {0.0, 0.5}", "QuantizeLinear");
  EXPECT_PRED_FORMAT2(IsSubstring, "holds a scale of 0", refusal());
  parseWithScales("float", "float[2, 1] {0.5, 0.0}", "QuantizeLinear<block_size = 2>");
  EXPECT_PRED_FORMAT2(IsSubstring, "holds a scale of 0", refusal());
}

TEST_F(Onnx, TheQualifiedNameWinsAndAttributesAreAdapted) {
  addLibrary(R"(
    op scale(%x: Tensor[S, T], by: float, flip: bool) -> Tensor[S, T] { negative(%x) }
    op My.Scale(%x: Tensor[S, T], by: float, flip: bool) -> Tensor[S, T] { %x * by })");
  parse("g (float[2] x) => (float[2] y) { y = my.SCALE<by = 1.5, flip = 1>(x) }");
  EXPECT_PRED_FORMAT2(IsSubstring, "My.Scale(%x, by=1.5f, flip=True)", printed());
  options.inputs["x"] = floats({2}, {2, 4});
  expectResult(floats({2}, {3, 6}));
}

TEST_F(Onnx, AllThatIsUnsupportedIsListedWithDefinitionsThatWork) {
  parse(R"(g (float[2, 2] x, int64[3] k) => (float y) {
    a = my.Blend<alpha = 0.5, taps = [1, 2], mode = "soft">(x, k)
    b = my.Blend<alpha = 0.5, taps = [1, 2], mode = "soft">(a, k)
    c, d = my.Fork(b)
    y = Spin(d)
  })");
  const std::string text = refusal();
  EXPECT_PRED_FORMAT2(IsSubstring, "unsupported operators: my::Blend, my::Fork, Spin", text);
  EXPECT_PRED_FORMAT2(IsSubstring, "m.onnx:Blend#0: note: my::Blend: 2 nodes", text);
  EXPECT_PRED_FORMAT2(IsSubstring, "m.onnx:Spin#3: note: Spin: 1 node", text);

  const size_t first = text.find("\nop ");
  addLibrary(text.substr(first, text.rfind("\n}") + 2 - first));
  EXPECT_PRED_FORMAT2(IsSubstring, "Spin(", printed());
  EXPECT_PRED_FORMAT2(IsSubstring, "my.Fork(", printed());
}

TEST_F(Onnx, AnUnknownAttributeOrInputIsRefused) {
  parse("g (float[2] x) => (float[2] y) { y = Relu<ceiling = 6.0>(x) }");
  EXPECT_PRED_FORMAT2(IsSubstring, "m.onnx:Relu#0: error: Relu: the attribute 'ceiling' is not supported", refusal());
  parse("g (float[2] x) => (float[2] y) { y = Relu(x, x) }");
  EXPECT_PRED_FORMAT2(IsSubstring, "input 1 ('x') is not supported", refusal());
  parse("g (float[2] x) => (float[2] y) { y = RMSNormalization(x, x, x) }");
  EXPECT_PRED_FORMAT2(IsSubstring, "input 2 ('x') is not supported", refusal());
}

TEST_F(Onnx, ALocalFunctionStaysOneCall) {
  parse(R"(g (float[2] x) => (float[2] y) {
    a = local.Leak<slope = 0.5>(x)
    b = local.Leak<slope = 0.5>(a)
    y = local.Leak<slope = 0.25>(b)
  }
  <domain: "local", opset_import: ["" : 17]> Leak <slope> (v) => (w) { w = LeakyRelu<alpha: float = @slope>(v) })");
  EXPECT_EQ(import().functions.size(), 3);
  EXPECT_PRED_FORMAT2(IsSubstring, "@Leak(%0)", printed());
  options.inputs["x"] = floats({2}, {-16, 3});
  expectResult(floats({2}, {-1, 3}));
}

TEST_F(Onnx, ShapesPassThroughLocalFunctions) {
  parse(R"(g (float[6] x, float[2, 3] like) => (float[2, 3] y) {
    s = local.ShapeOf(like)
    y = local.View(x, s)
  }
  <domain: "local", opset_import: ["" : 17]> ShapeOf (v) => (s) { s = Shape(v) }
  <domain: "local", opset_import: ["" : 17]> View (v, s) => (w) { w = Reshape(v, s) })");
  EXPECT_EQ(import().entry()->resultType(), Type(DType::F32, {2, 3}));
  EXPECT_PRED_FORMAT2(IsNotSubstring, "ShapeOf", printed());
}

TEST_F(Onnx, RecursionAndEndlessLoopsAreRefused) {
  parse(R"(g (float[2] x) => (float[2] y) { y = local.Again(x) }
  <domain: "local", opset_import: ["" : 17]> Again (v) => (w) { w = local.Again(v) })");
  EXPECT_PRED_FORMAT2(IsSubstring, "the function calls itself", refusal());
  parse(R"(g (float[2] x) => (float[2] y) {
    n = Constant<value = int64 {9223372036854775807}>()
    y = Loop<body = b (int64 i, bool c, float[2] v) => (bool c, float[2] w) { w = Neg(v) }>(n, n, x)
  })");
  proto.mutable_graph()->mutable_node(1)->set_input(1, "");
  EXPECT_PRED_FORMAT2(IsSubstring, "it never ends", refusal());
}

TEST_F(Onnx, IfChoosesAtRunTimeUnlessTheRanksDiffer) {
  const auto parseIf = [&](const std::string& otherwise) {
    parse(
        "g (bool c, float[2] x) => (float[N] y) { y = If<then_branch = t () => (float[N] a) { a = Neg(x) }, "
        "else_branch = e () => (float[N] b) { b = " +
        otherwise + " }>(c) }");
  };
  parseIf("Abs(x)");
  EXPECT_PRED_FORMAT2(IsSubstring, "if (%c)", printed());
  parseIf("Flatten<axis = 0>(x)");
  EXPECT_PRED_FORMAT2(IsSubstring, "depends on the input 'c'", refusal());
  options.inputs = {{"c", Tensor::scalar(DType::Bool, 0)}, {"x", floats({2}, {1, 2})}};
  expectResult(floats({1, 2}, {1, 2}));
}

TEST_F(Onnx, TiesRoundToEvenAndQuantizedWeightsStay) {
  parse(R"(g (float[4] x) => (int8[4] y) {
    scale = Constant<value = float {2.0}>()
    zero = Constant<value = int8 {1}>()
    stored = Constant<value = int8[4] {1, 1, 1, 2}>()
    weight = DequantizeLinear(stored, scale, zero)
    sum = Add(x, weight)
    y = QuantizeLinear(sum, scale, zero)
  })");
  EXPECT_PRED_FORMAT2(IsSubstring, "qnn.dequantize(", printed());
  options.inputs["x"] = floats({4}, {1, 3, -5, 999});
  expectResult(integers({4}, {1, 3, -1, 127}, DType::I8));
}

TEST_F(Onnx, NegativeIndicesCountFromTheEnd) {
  parse("g (float[3] x, int64[2] i) => (float[2] y) { y = Gather(x, i) }");
  options.inputs = {{"x", floats({3}, {5, 6, 7})}, {"i", integers({2}, {-1, -3})}};
  expectResult(floats({2}, {7, 5}));
  parse("g (float[3] x) => (float y) { i = Constant<value = int64 {3}>()  y = Gather(x, i) }");
  EXPECT_PRED_FORMAT2(IsSubstring, "index 3 is outside an axis of extent 3", refusal());
}

TEST_F(Onnx, SlicesClampAndMayBeEmpty) {
  parse("g (float[4] x, int64[1] a, int64[1] b, int64[1] k, int64[1] s) => (float[N] y) { y = Slice(x, a, b, k, s) }");
  const auto check = [&](int64_t start, int64_t end, int64_t step, const std::vector<double>& want) {
    options.inputs = {{"x", floats({4}, {0, 1, 2, 3})},
                      {"a", integers({1}, {start})},
                      {"b", integers({1}, {end})},
                      {"k", integers({1}, {0})},
                      {"s", integers({1}, {step})}};
    for (const auto& fixed : {std::set<std::string>{}, {"a", "b", "s"}}) {
      options.fixedInputs = fixed;
      expectResult(floats({std::ssize(want)}, want));
    }
  };
  check(3, 1, 1, {});
  check(1, 3, -1, {});
  check(INT64_MAX, INT64_MIN, -1, {3, 2, 1, 0});
  check(-1, INT64_MIN, INT64_MIN, {3});
  check(1, INT64_MAX, 2, {1, 3});
}

TEST_F(Onnx, CeilModeDropsAWindowThatStartsInThePadding) {
  parse(R"(g (float[1, 1, 2, 3] x) => (float[1, 1, 1, 2] y) {
    y = MaxPool<kernel_shape = [1, 2], strides = [2, 2], ceil_mode = 1>(x)
  })");
  options.inputs["x"] = floats({1, 1, 2, 3}, {1, 2, 3, 4, 5, 6});
  expectResult(floats({1, 1, 1, 2}, {2, 3}));
}

TEST_F(Onnx, AnEvenLrnWindowReachesForward) {
  parse(
      "g (float[1, 2, 1, 1] x) => (float[1, 2, 1, 1] y) { y = LRN<size = 2, alpha = 2.0, beta = 1.0, bias = 0.0>(x) }");
  options.inputs["x"] = floats({1, 2, 1, 1}, {1, 2});
  expectResult(floats({1, 2, 1, 1}, {0.2, 0.5}));
}

TEST_F(Onnx, RuntimeExtensionsComputeBetweenQuantizedTensors) {
  parse(R"(g (uint8[2] a, uint8[2] b) => (uint8[2] y) {
    half = Constant<value = float {0.5}>()
    two = Constant<value = float {2.0}>()
    four = Constant<value = float {4.0}>()
    z1 = Constant<value = uint8 {1}>()
    z2 = Constant<value = uint8 {2}>()
    z3 = Constant<value = uint8 {3}>()
    y = com.microsoft.QLinearAdd(a, half, z1, b, two, z2, four, z3)
  })");
  options.inputs = {{"a", integers({2}, {9, 1}, DType::U8)}, {"b", integers({2}, {5, 0}, DType::U8)}};
  expectResult(integers({2}, {5, 2}, DType::U8));
}

TEST_F(Onnx, SoftmaxMergesTrailingAxesBeforeOpset13) {
  options.inputs["x"] = Tensor(DType::F32, {1, 2, 2});
  for (const int opset : {12, 13}) {
    parse("g (float[1, 2, 2] x) => (float[1, 2, 2] y) { y = Softmax<axis = 1>(x) }", opset);
    expectResult(floats({1, 2, 2}, std::vector(4, opset == 12 ? 0.25 : 0.5)));
  }
}

TEST_F(Onnx, ExternalDataIsReadAtAnyOffset) {
  parseWithExternalWeight("w.bin");
  options.inputs["x"] = floats({2}, {1, 2});
  expectResult(floats({2}, {11, 22}));
  parseWithExternalWeight("w.bin", "4");
  EXPECT_PRED_FORMAT2(IsSubstring, "8 bytes from offset 4 of 'w.bin', which has only 11", refusal());
  parseWithExternalWeight("w.bin", "-1");
  EXPECT_PRED_FORMAT2(IsSubstring, "not a count of bytes", refusal());
  parseWithExternalWeight("gone.bin");
  EXPECT_PRED_FORMAT2(IsSubstring, "m.onnx:w: error: the external data file 'gone.bin' is missing", refusal());
}

TEST_F(Onnx, ExternalDataStaysInsideTheFolder) {
  fs::create_symlink(root / "secret.bin", root / "model" / "link.bin");
  for (const std::string& location :
       std::vector<std::string>{"../secret.bin", "a/../../secret.bin", root / "secret.bin", "link.bin"}) {
    parseWithExternalWeight(location);
    EXPECT_PRED_FORMAT2(IsSubstring, "is not inside the model's folder", refusal()) << location;
  }
}

TEST_F(Onnx, AGraphInTwoPartsIsMerged) {
  parse("g (float[2] x, float[2] w) => (float[2] y) { y = Add(x, w) }");
  ::onnx::ModelProto rest;
  ::onnx::TensorProto& weight = *rest.mutable_graph()->add_initializer();
  weight.set_name("w");
  weight.set_data_type(::onnx::TensorProto::FLOAT);
  weight.add_float_data(10);
  writeFile(path, proto.SerializeAsString() + rest.SerializeAsString());
  EXPECT_PRED_FORMAT2(IsSubstring, "add(%x, 10f)", printRelay(readOnnx(path, options)));
}

TEST_F(Onnx, DataMustFitItsShape) {
  parse("g () => (float[2] y) { y = Constant<value = float[1000000000000] {1.0, 2.0}>() }");
  EXPECT_PRED_FORMAT2(IsSubstring, "has 2 values", refusal());
  proto.mutable_graph()->mutable_node(0)->mutable_attribute(0)->mutable_t()->set_raw_data("1234");
  EXPECT_PRED_FORMAT2(IsSubstring, "but 4 are stored", refusal());
}

TEST_F(Onnx, DamagedFilesGiveDiagnostics) {
  parse(R"(g (float[1, 1, 4, 4] x) => (float[N] y) {
    w = Constant<value = float[1, 1, 1, 2] {1.0, 2.0}>()
    c = Conv<strides = [2, 1], pads = [0, 1, 0, 1]>(x, w)
    y = Flatten<axis = 2>(c)
  })");
  const std::string whole = proto.SerializeAsString();
  const auto isRefused = [&](const std::string& bytes) {
    writeFile(path, bytes);
    try {
      readOnnx(path, options);
      return false;
    } catch (const Error&) {
      return true;
    }
  };
  EXPECT_FALSE(isRefused(whole));
  for (size_t i = 0; i < whole.size(); ++i) {
    EXPECT_TRUE(isRefused(whole.substr(0, i))) << i;
    std::string changed = whole;
    changed[i] ^= 0x41;
    EXPECT_NO_THROW(isRefused(changed)) << i;
  }
}

}  // namespace
}  // namespace irc
