#include <cmath>

#include "OpenModel.h"

namespace irc::testing {
namespace {

constexpr int64_t kColumns = 160;
constexpr int64_t kTerms = 256;
constexpr int64_t kWeights = kColumns * kTerms;

/// The bits that calls read for each of so many weights.
double bitsPerWeight(const Lowered& lowered, int64_t weights = kWeights) {
  std::set<int> read;
  for (const loop::Launch& launch : lowered.program.launches) read.insert(launch.buffers.begin(), launch.buffers.end());
  int64_t bytes = 0;
  for (const int id : read) {
    const loop::Buffer& buffer = lowered.program.buffers[id];
    if (buffer.kind == loop::Buffer::Kind::Prepared || buffer.kind == loop::Buffer::Kind::Constant)
      bytes += buffer.bytes.value();
  }
  return 8 * static_cast<double>(bytes) / static_cast<double>(weights);
}

Tensor asFloats(const Tensor& data) {
  return tabulate(DType::F32, data.shape(), [&](int64_t i) { return data.real(i); });
}

Tensor bytes(const Shape& shape, double most = 255) { return randomTensor(DType::U8, shape, shape[1], 0, most); }
Tensor scales(const Shape& shape, DType dtype = DType::F32) { return randomTensor(dtype, shape, 3, 0.002, 0.01); }

/// A product with weights that `decode` gives for column `n` and term `k`, from %w, %s, %z and %table.
Model decodedProduct(int64_t rows, const std::string& decode, const NamedTensors& constants, int64_t terms = kTerms) {
  std::string params;
  std::string operands;
  for (const auto& [name, data] : constants) {
    params += fmt::format(", %{}: {}", name, Type::of(data));
    operands += ", %" + name;
  }
  return Model({fmt::format("my.product(%x{})", operands),
                {{"x", random({rows, terms})}},
                constants,
                fmt::format(R"(op my.product(%x: Tensor[(M, K), float32]{0}) -> Tensor[(M, {1}), float32] {{
                                 compute [m, n] {{ sum(k < K) {{ %x[m, k] * ({2}) }} }} }})",
                            params, kColumns, decode)});
}

/// The code of that many bits in %w.
std::string field(int bits) {
  return fmt::format(
      "bitwise_and(right_shift(cast(%w[n, floor_divide(k, {0})], dtype=int32), cast(floor_mod(k, {0}) * {1}, "
      "dtype=int32)), {2})",
      8 / bits, bits, (1 << bits) - 1);
}

TEST(NarrowWeights, FloatsThatAreHalvesTakeSixteenBitsAndChangeNoBit) {
  for (const DType half : {DType::BF16, DType::F16}) {
    // With the denormals, the largest value and the infinities of float16.
    const Tensor weights = asFloats(random({kColumns, kTerms}, half));
    std::ranges::copy(std::vector{0x1p-24F, -0x3p-23F, -0.0F, INFINITY, half == DType::F16 ? 65504.0F : 0x1p100F},
                      weights.elements<float>().begin());
    Model model({"nn.dense(%x, %w)", {{"x", random({2, kTerms})}}, {{"w", weights}}});
    model.l2Bytes = 32 << 10;
    const Lowered chosen = model.lower(kAvx2);
    EXPECT_EQ(bitsPerWeight(chosen), 16);
    const std::string& question = chosen.program.decisions[0].question;
    for (const char* cpu : kAllCpus) {
      model.choices = {{question, "widened in registers"}};
      const Lowered narrow = model.check(cpu);
      EXPECT_EQ(bitsPerWeight(narrow), 16) << fmt::format("{} on {}", half, cpu);
      model.choices = {{question, "widened ahead"}};
      const Lowered wide = model.lower(cpu);
      EXPECT_GE(bitsPerWeight(wide), 32);
      EXPECT_TRUE(model.run(narrow, cpu)[0].identical(model.run(wide, cpu)[0])) << fmt::format("{} on {}", half, cpu);
    }
  }
}

TEST(NarrowWeights, OneValueThatNeedsMoreKeepsAllWide) {
  for (const float stray : {1.0F / 3, 0x1.004p-20F, 0x1.004p16F}) {
    const Tensor weights = asFloats(random({kColumns, kTerms}, DType::F16));
    weights.elements<float>().back() = stray;
    Model model({"nn.dense(%x, %w)", {{"x", random({1, kTerms})}}, {{"w", weights}}});
    model.l2Bytes = 32 << 10;
    EXPECT_GE(bitsPerWeight(model.check(kAvx2)), 32) << stray;
  }
}

TEST(NarrowWeights, CastsOfHalvesAreNotFolded) {
  for (const int64_t rows : {1, 50}) {
    Model model({R"(nn.matmul(%x, cast(%w, dtype="float32")))",
                 {{"x", random({rows, kTerms})}},
                 {{"w", random({kTerms, kColumns}, DType::F16)}}});
    EXPECT_EQ(bitsPerWeight(model.check(kAvx2)), 16) << rows;
  }
}

TEST(NarrowWeights, HalvesCrossTheirPairsToo) {
  Model model({R"(nn.matmul(%x, cast(%w, dtype="float32")))",
               {{"x", random({96, 512})}},
               {{"w", random({512, 1024}, DType::F16)}}});
  const Lowered lowered = model.check(kZen3);
  EXPECT_TRUE(lowered.says("crosses pairs"));
  EXPECT_LT(bitsPerWeight(lowered, 512 * 1024), 17);
}

TEST(NarrowWeights, BlocksOfAnySizeKeepTheirBitsScalesAndZeroPoints) {
  const std::pair<int, int64_t> formats[] = {{2, 16}, {4, 32}, {4, 24}, {4, 7}, {8, 128}};
  for (const auto& [bits, block] : formats) {
    const int64_t blocks = (kTerms + block - 1) / block;
    const std::string decode = fmt::format(
        "cast({0} - cast(%z[n, floor_divide(k, {1})], dtype=int32), dtype=float32) * cast(%s[n, floor_divide(k, {1})], "
        "dtype=float32)",
        field(bits), block);
    for (const int64_t rows : {1, 3, 37}) {
      SCOPED_TRACE(fmt::format("{} bits in blocks of {}, {} rows", bits, block, rows));
      Model model = decodedProduct(rows, decode,
                                   {{"w", bytes({kColumns, kTerms * bits / 8})},
                                    {"z", bytes({kColumns, blocks}, (1 << bits) - 1)},
                                    {"s", scales({kColumns, blocks}, DType::F16)}});
      const Lowered lowered = model.check(kAvx2);
      EXPECT_LE(bitsPerWeight(lowered), bits + 24.0 * static_cast<double>(blocks) / kTerms);
      EXPECT_TRUE(lowered.says(rows > 8 ? "once for each task" : "in registers"));
      EXPECT_FALSE(lowered.uses(loop::Opcode::Gather));
      if (block == 24) model.check(kAllCpus);
    }
  }
}

TEST(NarrowWeights, ATableOfSixteenIsLookedUpInRegisters) {
  for (const int64_t rows : {1, 20}) {
    Model model = decodedProduct(
        rows, fmt::format("cast(%table[{}], dtype=float32) * %s[n, floor_divide(k, 64)]", field(4)),
        {{"w", bytes({kColumns, kTerms / 2})}, {"s", scales({kColumns, 4})}, {"table", random({16}, DType::BF16)}});
    const Lowered lowered = model.check(kAvx2);
    EXPECT_LT(bitsPerWeight(lowered), 4.6);
    EXPECT_TRUE(lowered.uses(loop::Opcode::Lookup));
    EXPECT_FALSE(lowered.uses(loop::Opcode::Gather));
  }
}

TEST(NarrowWeights, AUsersSumMayUnpackAndScaleWhereItLikes) {
  const char* sums[] = {R"(sum(g < 8, p < 16) {
                             let low = cast(bitwise_and(%w[n, g, p], 15), dtype=float32) - 8;
                             let high = cast(right_shift(%w[n, g, p], 4), dtype=float32) - 8;
                             (%x[m, g * 32 + p] * low + %x[m, g * 32 + p + 16] * high) * %s[n, g] })",
                        R"(sum(g < 8) { %s[n, g] * sum(p < 16, h < 2) {
                             %x[m, g * 32 + p * 2 + h] *
                             cast(bitwise_and(right_shift(%w[n, g, p], cast(h * 4, dtype=uint8)), 15), dtype=float32) } })"};
  for (const char* sum : sums) {
    for (const int64_t rows : {1, 13}) {
      Model model({"my.product(%x, %w, %s)",
                   {{"x", random({rows, kTerms})}},
                   {{"w", bytes({kColumns, 8, 16})}, {"s", scales({kColumns, 8})}},
                   fmt::format(R"(op my.product(%x: Tensor[(M, 256), float32], %w: Tensor[(N, 8, 16), uint8],
                                                %s: Tensor[(N, 8), float32]) -> Tensor[(M, N), float32] {{
                                    compute [m, n] {{ {} }} }})",
                               sum)});
      EXPECT_EQ(bitsPerWeight(model.check(kAvx2)), 5) << sum;
    }
  }
}

TEST(NarrowWeights, BothProductsOfAGateStayNarrow) {
  for (const int64_t rows : {1, 40}) {
    Model model({"my.gate(%x, %w, %s)",
                 {{"x", random({rows, kTerms})}},
                 {{"w", bytes({2, kColumns, kTerms})}, {"s", scales({kColumns, 8})}},
                 R"(op my.gate(%x: Tensor[(M, K), float32], %w: Tensor[(2, N, K), uint8], %s: Tensor[(N, 8), float32])
                        -> Tensor[(M, N), float32] {
                      compute [m, n] {
                        sum(k < K) { %x[m, k] * (cast(%w[0, n, k], dtype=float32) * %s[n, floor_divide(k, 32)]) } *
                        sum(k < K) { %x[m, k] * (cast(%w[1, n, k], dtype=float32) * %s[n, floor_divide(k, 32)]) } } })"});
    EXPECT_LE(bitsPerWeight(model.check(kAvx2), 2 * kWeights), 9) << rows;
  }
}

TEST(NarrowWeights, LayersThatDifferInTheirScaleShareAKernel) {
  Model model({R"(%first = nn.dense(%x, cast(%v, dtype="float32") * 0.003f);
                  nn.dense(%first, cast(%w, dtype="float32") * 0.005f))",
               {{"x", random({2, kTerms})}},
               {{"v", random({kTerms, kTerms}, DType::I8)}, {"w", random({kTerms, kTerms}, DType::I8, 1)}}});
  const Lowered lowered = model.check(kAvx2);
  ASSERT_EQ(lowered.launches(), 2);
  EXPECT_EQ(lowered.program.launches[0].kernel, lowered.program.launches[1].kernel);
}

TEST(NarrowWeights, TheFiltersOfAnImageAreWidenedAhead) {
  Model model({"nn.conv2d(%x, %w)",
               {{"x", random({1, kTerms, 7, 7}, DType::F16)}},
               {{"w", random({kColumns, kTerms, 1, 1}, DType::F16)}}});
  EXPECT_GE(bitsPerWeight(model.lower(kAvx2)), 32);
}

TEST(NarrowWeights, ColumnsNeedNotFillTheirPanelsAndMayBeHeads) {
  for (const int64_t columns : {9, 101, 250}) {
    Model model({R"(nn.dense(%x, cast(%w, dtype="float32") * %s))",
                 {{"x", random({7, 2048})}},
                 {{"w", randomTensor(DType::I8, {columns, 2048}, 1, -8, 7)}, {"s", scales({columns, 1})}}});
    EXPECT_TRUE(model.check(kAvx2).says("4.02 bits")) << columns;
  }
  Model heads({R"(transpose(reshape(nn.dense(%x, cast(%w, dtype="float32")), newshape=[3, 2, 80]), axes=[1, 0, 2]))",
               {{"x", random({3, kTerms})}},
               {{"w", random({kColumns, kTerms}, DType::BF16)}}});
  EXPECT_EQ(bitsPerWeight(heads.check(kAvx2)), 16);
}

TEST(NarrowWeights, FewAndManyOpenRowsShareOneCopy) {
  const OpenModel model(R"(extent b = 1..3; extent n = 0..300;
      def @main(%x: Tensor[(b, n, 384), float32], %w: Tensor[(768, 384), float32]) { nn.relu(nn.dense(%x, %w)) })",
                        {{"w", asFloats(random({768, 384}, DType::BF16))}});
  for (const char* cpu : {kAvx2, kZen3}) {
    const Lowered lowered = model.check(cpu, each("n", {0, 1, 2, 3, 30}, {{"b", 2}}));
    EXPECT_LT(bitsPerWeight(lowered, 768 * 384), 17) << cpu;
    EXPECT_EQ(lowered.says("crosses pairs"), cpu == kZen3);
  }
}

TEST(NarrowWeights, BlocksOfDotProductsKeepTheirBitsForAnyRows) {
  const std::pair<int, int64_t> formats[] = {{2, 32}, {4, 16}, {4, 128}, {8, 32}};
  for (const auto& [bits, block] : formats) {
    const int64_t blocks = 512 / block;
    const OpenModel model(fmt::format(R"(extent n = 0..300;
            def @main(%x: Tensor[(n, 512), float32], %w: Tensor[(192, {0}, {1}), uint8],
                      %s: Tensor[(192, {0}), float16], %z: Tensor[(192, {0}), uint8]) {{
              qnn.dense_blocks(qnn.round_blocks(%x, block_size={2}), %w, %s, %z, bits={3}) }})",
                                      blocks, block * bits / 8, block, bits),
                          {{"w", bytes({192, blocks, block * bits / 8})},
                           {"s", scales({192, blocks}, DType::F16)},
                           {"z", bytes({192, blocks}, (1 << bits) - 1)}});
    for (const char* cpu : {kAvx2, kAvx512, kNeon}) {
      SCOPED_TRACE(fmt::format("{} bits in blocks of {} on {}", bits, block, cpu));
      const Lowered lowered = model.check(cpu, each("n", {0, 1, 3, 29}));
      EXPECT_TRUE(lowered.usesIntegerDots());
      EXPECT_LE(bitsPerWeight(lowered, 192 * 512), bits + 24.0 / static_cast<double>(block));
    }
  }
}

TEST(NarrowWeights, WideOnesFromMemoryAreReadInStreamsOnlyByFewRows) {
  const NamedTensors weights{{"w", random({2600, 1024})}};
  Model one({"nn.dense(%x, %w)", {{"x", random({1, 1024})}}, weights});
  EXPECT_EQ(one.check(kZen3).accumulators(8, "narrow"), 4);
  const Model many({"nn.dense(%x, %w)", {{"x", random({20, 1024})}}, weights});
  EXPECT_EQ(many.lower(kZen3).accumulators(8, "narrow"), 0);
}

TEST(NarrowWeights, RowsAreTakenFromANarrowTable) {
  const Tensor ids = randomTensor(DType::I64, {5}, 1, 0, 1023);
  const Tensor halves = random({1024, 256}, DType::BF16);
  Model exact({"take(%w, %ids, axis=0)", {{"ids", ids}}, {{"w", asFloats(halves)}}});
  EXPECT_EQ(bitsPerWeight(exact.check(kAvx2), halves.size()), 16);
  Model coded({R"(take(cast(%w, dtype="float32") * %s, %ids, axis=0))",
               {{"ids", ids}},
               {{"w", bytes({1024, 256})}, {"s", scales({1024, 1})}}});
  EXPECT_LT(bitsPerWeight(coded.check(kAvx2), halves.size()), 8.2);
}

}  // namespace
}  // namespace irc::testing
