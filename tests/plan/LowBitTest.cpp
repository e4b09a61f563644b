#include <cmath>

#include "Lowering.h"

namespace irc::testing {
namespace {

constexpr Tolerance kExact{0, 0};

/// Expects the interpreter's results from integer dot products on each CPU.
void checkInIntegers(Model model) {
  for (const char* cpu : kAllCpus) EXPECT_TRUE(model.check(cpu).usesIntegerDots()) << cpu;
}

int64_t weightBytes(const Lowered& lowered) {
  std::set<int> read;
  int64_t bytes = 0;
  for (const loop::Launch& launch : lowered.program.launches) {
    for (const int position : launch.buffers) {
      const loop::Buffer& buffer = lowered.program.buffers[position];
      const bool isWeight = buffer.kind == loop::Buffer::Kind::Constant || buffer.kind == loop::Buffer::Kind::Prepared;
      if (isWeight && read.insert(position).second) bytes += buffer.bytes.value();
    }
  }
  return bytes;
}

/// `%q`, `%scale` and `%zero` from `%x`, as ONNX's DynamicQuantizeLinear finds them.
const std::string kDynamic = R"(%low = minimum(min(%x), 0f);
                                %scale = (maximum(max(%x), 0f) - %low) / 255f;
                                %zero = cast(qnn.quantize(0f - %low, %scale, 0, out_dtype="uint8"), dtype="int32");
                                %q = qnn.quantize(%x, %scale, %zero, out_dtype="uint8");)";

TEST(RunTimeZeroPoints, LeaveTheWeightsInBytes) {
  for (const DType dtype : {DType::I8, DType::U8}) {
    Model model({kDynamic + R"(qnn.dense(%q, %w, %zero, %weight_zeros, 1f, 1f, units=256, out_dtype="int32"))",
                 {{"x", random({5, 300})}},
                 {{"w", random({256, 300}, dtype)}, {"weight_zeros", randomTensor(DType::I32, {256}, 1, 0, 99)}}});
    for (const char* cpu : kAllCpus) {
      const Lowered lowered = model.check(cpu);
      EXPECT_TRUE(lowered.usesIntegerDots()) << cpu;
      EXPECT_LT(weightBytes(lowered), 1.15 * 256 * 300) << cpu;
    }
  }
}

TEST(RunTimeZeroPoints, StandForPadding) {
  for (const int stride : {1, 2}) {
    checkInIntegers(
        Model({kDynamic + fmt::format(R"(qnn.conv2d(%q, %w, %zero, 5, 1f, 1f, padding=[1, 2], strides=[{0}, {0}],
                                                                out_dtype="int32"))",
                                      stride),
               {{"x", random({2, 18, 9, 10})}},
               {{"w", random({20, 18, 3, 3}, DType::I8)}}}));
  }
}

TEST(RunTimeScales, MoveOutOfAFloatContraction) {
  checkInIntegers(Model({kDynamic + "nn.dense(qnn.dequantize(%q, %scale, %zero), qnn.dequantize(%w, 0.001f, 3))",
                         {{"x", random({7, 150})}},
                         {{"w", random({21, 150}, DType::I8)}}}));
}

TEST(QuantizedTables, AreGatheredFromBytes) {
  const NamedTensors constants{{"table", random({5000, 64}, DType::U8)}, {"scales", random({5000, 2})}};
  for (const char* body : {"take(qnn.dequantize(%table, 0.5f, 100), %ids, axis=0)",
                           "qnn.gather_blocks(qnn.unpack(%table, bits=4), %ids, %scales, 8, block_size=64)"}) {
    Model model({body, {{"ids", randomTensor(DType::I64, {2, 9}, 1, 0, 5000)}}, constants});
    EXPECT_LT(weightBytes(model.check(kAvx2)), 1.15 * 5000 * 64) << body;
  }
}

TEST(BlockSums, RunInIntegersOnlyWhereTheDataIsRounded) {
  struct Layer {
    int bits;
    int64_t block;
    int64_t blocks;
    int64_t rows;
    const char* zero;
  };
  for (const auto& [bits, block, blocks, rows, zero] : {Layer{4, 32, 3, 1, "8"}, Layer{4, 128, 2, 7, "%zeros"},
                                                        Layer{2, 16, 5, 3, "2"}, Layer{8, 32, 8, 5, "%zeros"}}) {
    SCOPED_TRACE(fmt::format("{} bits in blocks of {}", bits, block));
    const auto model = [&](const std::string& data) {
      return Model({fmt::format("qnn.dense_blocks({}, %w, %scales, {}, bits={})", data, zero, bits),
                    {{"x", random({rows, block * blocks})}},
                    {{"w", random({301, blocks, block * bits / 8}, DType::U8)},
                     {"scales", randomTensor(DType::F32, {301, blocks}, 2, -0.01, 0.01)},
                     {"zeros", randomTensor(DType::U8, {301, blocks}, 1, 0, 1 << bits)}}});
    };
    checkInIntegers(model(fmt::format("qnn.round_blocks(%x, block_size={})", block)));
    EXPECT_FALSE(model("%x").check(kAvx2).usesIntegerDots());
  }
}

TEST(BlockSums, KeepANanInItsRowAndTakeBlocksOfZeros) {
  const Tensor x = tabulate(DType::F32, {3, 70}, [](int64_t i) { return i == 5 ? NAN : i < 110 ? 0 : std::sin(i); });
  Model model({"qnn.dense_blocks(qnn.round_blocks(%x, block_size=32), %w, %scales, 8, bits=4)",
               {{"x", x}},
               {{"w", random({300, 3, 16}, DType::U8)}, {"scales", random({300, 3})}}});
  EXPECT_TRUE(std::isnan(model.expected()[0].real(0)));
  EXPECT_TRUE(std::isfinite(model.expected()[0].real(300)));
  model.check(kWideCpus);
}

Model convolutionAfter(const std::string& quantizer, const std::string& definitions = {}, bool hasNan = false) {
  const Tensor x = random({1, 20, 8, 10});
  if (hasNan) x.elements<float>()[33] = NAN;
  return Model({fmt::format("nn.conv2d({}, qonnx.quant(%w, %scales, 0f, bit_width=3), padding=[1, 1])", quantizer),
                {{"x", x}},
                {{"w", random({18, 20, 3, 3})},
                 {"scales", randomTensor(DType::F32, {18, 1, 1, 1}, 1, 0.1, 0.3)},
                 {"t", random({20, 7})}},
                definitions});
}

TEST(Qonnx, QuantizersFeedIntegerContractions) {
  for (const char* quantizer :
       {"qonnx.quant(%x, 0.11f, 0f, bit_width=4)", "qonnx.bipolar_quant(%x, 0.3f)",
        "ltq(%x, %t, 2f, inclusive=True, bias=-7f)",
        R"(qonnx.quant(%x, 0.01f, 77f, bit_width=8, signed=False, rounding_mode="HALF_DOWN"))",
        "qonnx.trunc(%x, 0.01f, 0f, 0.08f, bit_width=4)",
        "nn.max_pool2d(qonnx.quant(%x, 0.11f, 0f, bit_width=4), pool_size=[2, 2], strides=[2, 2])"}) {
    SCOPED_TRACE(quantizer);
    checkInIntegers(convolutionAfter(quantizer));
  }
}

const char* const kUsersQuantizers = R"(
  op my.clamped(%x: Tensor[S, T]) -> Tensor[S, T] { compute [i...] { minimum(maximum(round(%x[i...] * 9), -8), 7) / 9 } }
  op my.picked(%x: Tensor[S, T]) -> Tensor[S, T] {
    let %whole = round(%x * 9f);
    let %capped = where(%whole > 7f, 7f, %whole);
    where(%capped < -8f, -8f, %capped)
  }
  op my.unclamped(%x: Tensor[S, T]) -> Tensor[S, T] { compute [i...] { round(%x[i...] * 9) / 9 } }
  op my.count(%x: Tensor[(N, C, H, W), T], %t: Tensor[(C, K), T]) -> Tensor[(N, C, H, W), T] {
    compute [n, c, h, w] { sum(k < K) { where(%x[n, c, h, w] > %t[c, k], 0.25, 0) } }
  })";

TEST(UsersQuantizers, AreRecognisedByTheirStructure) {
  for (const char* quantizer : {"my.clamped(%x)", "my.picked(%x)", "my.count(%x, %t)", "sign(%x)",
                                "nn.relu(my.clamped(%x))", "clip(floor(%x * 5f), a_min=0, a_max=3) * 0.2f"}) {
    SCOPED_TRACE(quantizer);
    checkInIntegers(convolutionAfter(quantizer, kUsersQuantizers));
  }
  EXPECT_FALSE(convolutionAfter("my.unclamped(%x)", kUsersQuantizers).check(kAvx2).usesIntegerDots());
}

TEST(UsersQuantizers, PassANanOnToJustItsWindows) {
  checkInIntegers(convolutionAfter("my.clamped(%x)", kUsersQuantizers, true));
  Model eightBits = convolutionAfter("clip(round(%x * 200f), a_min=-128, a_max=127) / 200f", {}, true);
  EXPECT_TRUE(eightBits.check(kAvx512).uses(Intrinsic::DotBytes));
  EXPECT_TRUE(eightBits.check(kAvx2).uses(Intrinsic::PairBytes));
}

TEST(Thresholds, MayDifferBetweenChannels) {
  for (const int64_t count : {3, 15, 40, 255}) {
    Model model({"ltq(%x, %t, 1f, inclusive=True)",
                 {{"x", tabulate(DType::F32, {2, 19, 5, 7}, [](int64_t i) { return i % 97 == 0 ? NAN : i * 7 % 61; })}},
                 {{"t", tabulate(DType::F32, {19, count}, [](int64_t i) { return i * 13 % 59; })}}});
    model.tolerance = kExact;
    for (const char* cpu : kWideCpus) EXPECT_EQ(model.check(cpu).says("by a search"), count > 15) << cpu;
  }
}

/// Filters that are all at one end of their range, or that alternate between the ends, give the largest transformed
/// weights. Data of only the lowest and the highest level gives the largest transformed inputs.
Model extremeConvolution(int low, int high, int lowWeight, int highWeight, int weightStep, int64_t side) {
  constexpr int64_t kChannels = 66;
  const Tensor noise = random({64, kChannels, 3, 3}, DType::U8);
  const Tensor w = tabulate(DType::I8, noise.shape(), [&](int64_t i) -> double {
    const int64_t filter = i / (9 * kChannels);
    if (filter < 4) return (filter < 2 ? filter : filter + i % 9) % 2 == 0 ? lowWeight : highWeight;
    return lowWeight + noise.integer(i) % ((highWeight - lowWeight) / weightStep + 1) * weightStep;
  });
  return Model(
      {fmt::format(R"(nn.conv2d(clip(%x, a_min={}, a_max={}), %w, padding=[1, 1], out_dtype="int32"))", low, high),
       {{"x", random({1, kChannels, side, side}, DType::I8)}},
       {{"w", w}}});
}

TEST(IntegerWinograd, StaysInBytesForOperandsOfAFewBits) {
  struct Layer {
    int low, high, lowWeight, highWeight, weightStep;
    const char* tiles;
    int64_t side = 17;
  };
  for (const Layer& layer : {Layer{0, 15, -15, 15, 2, "2x2 tiles"}, Layer{-31, 32, -14, 14, 1, "2x2 tiles"},
                             Layer{0, 3, -3, 3, 2, "3x3 tiles"}, Layer{-1, 1, -1, 1, 1, "4x4 tiles", 19}}) {
    SCOPED_TRACE(fmt::format("data from {} to {}", layer.low, layer.high));
    Model model =
        extremeConvolution(layer.low, layer.high, layer.lowWeight, layer.highWeight, layer.weightStep, layer.side);
    const Lowered lowered = model.check(kAvx512);
    EXPECT_TRUE(lowered.says(layer.tiles));
    EXPECT_TRUE(lowered.uses(Intrinsic::DotBytes) && !lowered.uses(Intrinsic::DotShorts));
    model.check(kAvx2);
  }
}

TEST(IntegerWinograd, SumsAsManyPairsOfBytesAsItsWeightsAllow) {
  // The first filters add up to 546 in the low halves of 16 words, which just holds 60 times that, or to one more.
  for (const int excess : {0, 1}) {
    const Tensor w = tabulate(DType::I8, {64, 64, 3, 3}, [&](int64_t i) -> double {
      const int64_t channel = i / 9;
      if (channel >= 64) return i * 7 % 11 - 5 + (i % 97 == 0 ? -3 : 0);
      return channel % 4 >= 2 ? 0 : i % 9 == 0 ? (channel == 0 ? 3 + excess : 1) : 2;
    });
    Model model({R"(nn.conv2d(clip(%x, a_min=0, a_max=15), %w, padding=[1, 1], out_dtype="int32"))",
                 {{"x", filled(DType::I8, {1, 64, 14, 14}, 15)}},
                 {{"w", w}}});
    const Lowered lowered = model.check(kAvx2);
    EXPECT_TRUE(lowered.says("2x2 tiles") && lowered.uses(Intrinsic::PairBytes)) << excess;
  }
}

TEST(IntegerWinograd, IsLeftOutWhereATransformWouldPassAByte) {
  EXPECT_FALSE(extremeConvolution(-32, 32, -14, 14, 1, 12).check(kAvx512).says("uses Winograd"));
  EXPECT_FALSE(extremeConvolution(0, 15, -15, 15, 1, 12).check(kAvx512).says("uses Winograd"));
}

}  // namespace
}  // namespace irc::testing
