#include <gmock/gmock.h>

#include <cmath>

#include "OnnxModelTest.h"

namespace irc {
namespace {

using ::testing::HasSubstr;

/// ONNX's numbers for the element types, which its text syntax does not know yet.
constexpr int kUInt4 = 21;
constexpr int kInt4 = 22;
constexpr int kInt2 = 26;

Tensor bytes(const Shape& shape, const Shape& values) { return integers(shape, values, DType::U8); }
Tensor real(double value) { return floats({}, {value}); }

class LowBit : public OnnxModelTest {
 protected:
  void addPacked(const std::string& name, int type, const Shape& shape, const std::vector<uint8_t>& data) {
    ::onnx::TensorProto& tensor = *proto.mutable_graph()->add_initializer();
    tensor.set_name(name);
    tensor.set_data_type(type);
    for (const int64_t extent : shape) tensor.add_dims(extent);
    tensor.set_raw_data(data.data(), data.size());
  }

  void expectNode(const std::string& node, const std::vector<Tensor>& inputs, const std::vector<double>& want) {
    const Tensor got = resultOf(node, inputs);
    EXPECT_EQ(difference(got.reshaped({got.size()}), floats({std::ssize(want)}, want), {0, 0}), "") << node;
  }
};

TEST_F(LowBit, PackedRowsMayEndInsideAByte) {
  // -8, 7, -1, and 0, 3, -2.
  parseNode("DequantizeLinear<axis = 1, block_size = 2>(w, a, zero)", {floats({2, 2}, {1, 10, 100, 1000})});
  addPacked("w", kInt4, {2, 3}, {0x78, 0x0F, 0xE3});
  addPacked("zero", kInt4, {2, 2}, {0xF0, 0x21});
  expectResult(floats({2, 3}, {-8, 7, 0, -100, 200, -4000}));

  parseNode("DequantizeLinear(w, a)", {real(0.5)});
  addPacked("w", kInt2, {5}, {0b11'10'01'00, 0b01});
  expectResult(floats({5}, {0, 0.5, -1, -0.5, 0.5}));
}

TEST_F(LowBit, QuantizingSaturatesToFourBits) {
  parse(R"(g (float[4] x, float[2] scale) => (float[4] y) {
    q = QuantizeLinear<axis = 0, block_size = 2>(x, scale, zero)
    y = DequantizeLinear<axis = 0, block_size = 2>(q, scale, zero)
  })",
        21);
  addPacked("zero", kUInt4, {2}, {0xC3});
  options.inputs = {{"x", floats({4}, {-9, 2.5, 9, -7})}, {"scale", floats({2}, {1, 2})}};
  expectResult(floats({4}, {-3, 2, 6, -8}));
}

TEST_F(LowBit, CastsWrapIntegersAndZeroFloatsOutsideTheRange) {
  const std::string node = fmt::format("Cast<to = {}>(a)", kInt4);
  EXPECT_EQ(difference(resultOf(node, {integers({3}, {-9, 7, 9})}), integers({3}, {7, 7, -7}, DType::I8)), "");
  EXPECT_EQ(difference(resultOf(node, {floats({3}, {-9, -2.75, 9})}), integers({3}, {0, -2, 0}, DType::I8)), "");
}

TEST_F(LowBit, BadPackedTensorsAreRefused) {
  parseNode("DequantizeLinear(w, a)", {real(1)});
  addPacked("w", kInt4, {5}, {1, 2});
  EXPECT_THAT(refusal(), HasSubstr("bytes"));

  parseNode("Add(w, w)", {});
  addPacked("w", kInt4, {2}, {0x77});
  EXPECT_THAT(refusal(), HasSubstr("has integers of 4 bits"));
}

TEST_F(LowBit, MatMulNBitsTakesEachKindOfZeroPoint) {
  const std::string node = "com.microsoft.MatMulNBits<K = 3, N = 1, bits = 4, block_size = 2>";
  const Tensor x = floats({1, 3}, {1, 10, 100});
  // 9, 11 and 4; the fourth value is past the end.
  const Tensor weight = bytes({1, 2, 1}, {0xB9, 0xF4});
  const Tensor scales = floats({2}, {2, 0.5});
  expectNode(node + "(a, b, c)", {x, weight, scales}, {2 + 60 - 200});
  expectNode(node + "(a, b, c, d)", {x, weight, scales, bytes({1}, {0x2A})}, {-2 + 20 + 100});
  expectNode(node + "(a, b, c, d, none, e)", {x, weight, scales, floats({2}, {8.5, 1}), floats({1}, {7})},
             {1 + 50 + 150 + 7});
  expectNode(node + "(a, b, c, none, d)", {x, weight, scales, integers({3}, {1, 0, 0}, DType::I32)}, {0.5 + 60 - 800});

  parseNode(node + "(a, b, c)", {x, weight, floats({3}, {1, 1, 1})});
  EXPECT_THAT(refusal(), HasSubstr("the attributes call for the shape"));
}

TEST_F(LowBit, MatMulNBitsRoundsItsInputOnlyAtAccuracyLevelFour) {
  const std::vector<Tensor> inputs{floats({1, 2}, {127, 1.25}), bytes({1, 1, 1}, {0x99}), floats({1}, {1})};
  for (int level = 0; level <= 4; ++level) {
    expectNode(
        fmt::format("com.microsoft.MatMulNBits<K = 2, N = 1, block_size = 2, accuracy_level = {}>(a, b, c)", level),
        inputs, {level == 4 ? 128 : 128.25});
  }
}

TEST_F(LowBit, GatherBlockQuantizedReadsBytesAndPackedTensors) {
  const std::string node = "com.microsoft.GatherBlockQuantized<block_size = 2>";
  const Tensor rows = integers({2}, {-1, 0});
  const Tensor scales = floats({2, 2}, {1, 2, 3, 4});
  expectNode(node + "(a, b, c)", {bytes({2, 2}, {0x98, 0xBA, 0x10, 0xF7}), rows, scales},
             {-24, -21, -4, 28, 0, 1, 4, 6});
  parseNode(node + "(table, a, b)", {rows, scales});
  addPacked("table", kInt4, {2, 4}, {0x98, 0xBA, 0x10, 0xF7});
  expectResult(floats({2, 4}, {0, 3, 28, -4, -8, -7, -12, -10}));
}

TEST_F(LowBit, QuantHasEveryRoundingMode) {
  const Tensor x = floats({10}, {5.5, 2.5, 1.6, 1.1, 1, -1, -1.1, -1.6, -2.5, -5.5});
  for (const auto& [mode, want] : std::initializer_list<std::pair<const char*, std::vector<double>>>{
           {"ROUND", {6, 2, 2, 1, 1, -1, -1, -2, -2, -6}},
           {"half_even", {6, 2, 2, 1, 1, -1, -1, -2, -2, -6}},
           {"CEIL", {6, 3, 2, 2, 1, -1, -1, -1, -2, -5}},
           {"FLOOR", {5, 2, 1, 1, 1, -1, -2, -2, -3, -6}},
           {"UP", {6, 3, 2, 2, 1, -1, -2, -2, -3, -6}},
           {"DOWN", {5, 2, 1, 1, 1, -1, -1, -1, -2, -5}},
           {"HALF_UP", {6, 3, 2, 1, 1, -1, -1, -2, -3, -6}},
           {"HALF_DOWN", {5, 2, 2, 1, 1, -1, -1, -2, -2, -5}}}) {
    for (const double bits : {4, 12, 32}) {
      expectNode(fmt::format(R"(qonnx.custom_op.general.IntQuant<rounding_mode = "{}">(a, b, c, d))", mode),
                 {x, real(1), real(0), real(bits)}, want);
    }
  }
}

TEST_F(LowBit, QuantClampsToItsBitsInEachDomain) {
  const Tensor x = floats({3}, {-100, 0, 100});
  for (const std::string domain : {"qonnx.custom_op.general", "onnx.brevitas", "finn.custom_op.general"}) {
    const auto expect = [&](int isSigned, int narrow, double zero, double bits, const std::vector<double>& want) {
      expectNode(fmt::format("{}.Quant<signed = {}, narrow = {}>(a, b, c, d)", domain, isSigned, narrow),
                 {x, real(0.5), real(zero), real(bits)}, want);
    };
    expect(1, 0, 0, 3, {-2, 0, 1.5});
    expect(1, 1, 0, 3, {-1.5, 0, 1.5});
    expect(0, 0, 2, 3, {-1, 0, 2.5});
    expect(0, 1, 0, 3, {0, 0, 3});
    expect(1, 0, 0, 1, {-0.5, 0.5, 0.5});
    EXPECT_THAT(printed(), HasSubstr("qonnx.quant("));
    expectNode(domain + ".BipolarQuant(a, b)", {x, real(3)}, {-3, 3, 3});
  }
  parseNode("onnx.brevitas.Quant(a, b, c, d)", {x, real(1), real(0), real(2.5)});
  EXPECT_THAT(refusal(), HasSubstr("is a bit width"));
  parseNode(R"(onnx.brevitas.Quant<rounding_mode = "DICE">(a, b, c, d))", {x, real(1), real(0), real(2)});
  EXPECT_THAT(refusal(), HasSubstr("HALF_DOWN"));
}

TEST_F(LowBit, TruncHasTwoVersions) {
  const Tensor x = floats({3}, {-2.5, 3.5, 50});
  expectNode("onnx.brevitas.Trunc(a, b, c, d, e)", {x, real(0.5), real(0), real(8), real(6)}, {-1, 0.5, 12.5});
  expectNode("qonnx.custom_op.general.Trunc(a, b, c, d, e, f)", {x, real(0.5), real(0), real(8), real(2), real(4)},
             {-4, 2, 14});
}

TEST_F(LowBit, FloatQuantRoundsToASmallFormat) {
  // Two bits of exponent and one of mantissa hold 0, 0.5, 1, 1.5, 2, 3, 4 and 6.
  const std::vector<Tensor> inputs{
      floats({5}, {0.6, -2.8, 5, 9.8, -99}), real(2), real(2), real(1), real(1), real(100)};
  expectNode("onnx.brevitas.FloatQuant(a, b, c, d, e, f)", inputs, {1, -3, 4, 8, -12});
  expectNode("onnx.brevitas.FloatQuant<saturation = 0, has_inf = 1>(a, b, c, d, e, f)", inputs,
             {1, -3, 4, 8, -INFINITY});
}

TEST_F(LowBit, MultiThresholdIsLtqForEachChannel) {
  const std::vector<Tensor> inputs{floats({1, 2, 1, 2}, {1, 5, 0, 20}), floats({2, 3}, {1, 2, 3, 20, 0, 10})};
  expectNode("finn.custom_op.general.MultiThreshold<out_scale = 2.0, out_bias = -3.0>(a, b)", inputs, {-1, 3, -1, 3});
  EXPECT_THAT(printed(), HasSubstr("ltq("));
  expectNode(R"(qonnx.custom_op.general.MultiThreshold<data_layout = "NHWC">(a, b))", inputs, {1, 1, 0, 3});
}

}  // namespace
}  // namespace irc
