#include <cmath>

#include "Lowering.h"

namespace irc::testing {
namespace {

using loop::Opcode;

constexpr Tolerance kExact{0, 0};

Tensor everyByte(DType dtype) {
  return tabulate(dtype, {3, 333},
                  [&](int64_t i) { return static_cast<double>(i % 256 - (isSigned(dtype) ? 128 : 0)); });
}

bool computesFloats(const Lowered& lowered) {
  return lowered.any([](const loop::Instr& instr) { return isFloat(instr.type.dtype); });
}

TEST(ByteTables, ReplaceBuiltInAndUsersFunctions) {
  const char* definitions = R"(
    op my.curve(%q: Tensor[S, T]) -> Tensor[S, T] {
      compute [i...] { cast(round(100 * tanh(cast(%q[i...], dtype=float32) / 50)), dtype=T) }
    })";
  for (const char* body : {"qnn.rsqrt(%q, 0.125f, 3, 0.015625f, 7)", "my.curve(%q)"}) {
    for (const DType dtype : {DType::I8, DType::U8}) {
      Model model({body, {{"q", everyByte(dtype)}}, {}, definitions});
      EXPECT_FALSE(computesFloats(model.check(kSse2))) << body;
      for (const char* cpu : {kAvx2, kAvx512, kNeon}) {
        const Lowered lowered = model.check(cpu);
        EXPECT_TRUE(lowered.uses(Opcode::Lookup) && !lowered.uses(Opcode::Gather)) << body << " for " << cpu;
        EXPECT_FALSE(computesFloats(lowered)) << body << " for " << cpu;
      }
    }
  }
}

TEST(ByteTables, AreBuiltOnEachCallFromRunTimeScales) {
  Model model({"qnn.rsqrt(%q, %scale, 3, 0.015625f, 7)",
               {{"q", random({5000}, DType::I8)}, {"scale", Tensor::scalar(DType::F32, 0.11)}}});
  EXPECT_TRUE(model.check(kAvx2).uses(Opcode::Lookup));
}

/// Values on each threshold and on both sides of it, and those that are not finite.
Tensor around(const Tensor& thresholds) {
  return tabulate(DType::F32, {4 * thresholds.size() + 37}, [&](int64_t i) -> double {
    if (i < 3) return i == 0 ? NAN : i == 1 ? INFINITY : -INFINITY;
    const auto at = static_cast<float>(thresholds.real(i / 3 % thresholds.size()));
    return i % 3 == 0 ? at : std::nextafter(at, i % 3 == 1 ? INFINITY : -INFINITY);
  });
}

TEST(Thresholds, AreSearchedForOneToEightBits) {
  for (int bits = 1; bits <= 8; ++bits) {
    const Tensor thresholds =
        tabulate(DType::F32, {(1 << bits) - 1}, [](int64_t i) { return std::sqrt(static_cast<double>(i)) - 1.5; });
    const Tensor x = around(thresholds);
    Model constant({"ltq(%x, %t, 0.25f)", {{"x", x}}, {{"t", thresholds}}});
    Model given({"ltq(%x, %t, 0.25f)", {{"x", x}, {"t", thresholds}}});
    constant.tolerance = given.tolerance = kExact;
    for (const char* cpu : kAllCpus) EXPECT_FALSE(constant.check(cpu).uses(Opcode::Variable)) << bits << " bits";
    EXPECT_EQ(given.check(kAvx2).says("by a search"), bits > 1) << bits << " bits";
  }
}

TEST(Thresholds, MayBeUnsortedRepeatedOrNaN) {
  const std::vector<double> values = {0.5, NAN, -1, 0.5, INFINITY, 0, -0.0, -INFINITY, 2, NAN, 0.25};
  const Tensor thresholds = Tensor::fromReals(DType::F32, {std::ssize(values)}, values);
  for (const char* order : {"<", "<=", ">", ">="}) {
    const std::string definitions = fmt::format(
        "op my.count(%x: Tensor[S, T], %t: Tensor[(N), T]) -> Tensor[S, int32] {{"
        "  compute [i...] {{ sum(k < N) {{ cast(%t[k] {} %x[i...], dtype=int32) }} }} }}",
        order);
    const Tensor x = around(thresholds);
    EXPECT_TRUE(
        Model({"my.count(%x, %t)", {{"x", x}}, {{"t", thresholds}}, definitions}).check(kAvx2).says("by a search"));
    EXPECT_TRUE(
        Model({"my.count(%x, %t)", {{"x", x}, {"t", thresholds}}, {}, definitions}).check(kAvx2).says("by a search"));
  }
}

TEST(IntegerDots, AreExactAtTheEndsOfTheRange) {
  for (const double weight : {127, -128}) {
    // One other value keeps the constant from being folded into a scalar.
    const Tensor w = tabulate(DType::I8, {19, 515}, [&](int64_t i) { return i == 0 ? 1 : weight; });
    const Tensor x = filled(DType::U8, {7, 515}, 255);
    const char* body = R"(qnn.dense(%x, %w, 0, 0, 1f, 1f, units=19, out_dtype="int32"))";
    Model constant({body, {{"x", x}}, {{"w", w}}});
    Model given({body, {{"x", x}, {"w", filled(DType::I8, {19, 515}, weight)}}});
    EXPECT_EQ(given.expected()[0].real(0), 255 * weight * 515);
    for (const char* cpu : kAllCpus) {
      EXPECT_TRUE(constant.check(cpu).usesIntegerDots()) << cpu;
      EXPECT_TRUE(given.check(cpu).usesIntegerDots()) << cpu;
    }
    EXPECT_TRUE(constant.lower(kAvx512).uses(Intrinsic::DotBytes));
  }
}

TEST(IntegerDots, AreExactThroughWinogradsTransforms) {
  // The sums of the wider layer are too large for the larger tiles.
  for (const int64_t channels : {49, 120}) {
    const Tensor noise = random({1, channels, 13, 15}, DType::U8);
    // The upper rows give the largest sums, and the lower ones the largest differences.
    const Tensor x =
        tabulate(DType::U8, noise.shape(), [&](int64_t i) { return i % 195 < 90 || noise.real(i) > 127 ? 255 : 0; });
    const Tensor others = random({32, channels, 3, 3}, DType::I8);
    const Tensor w = tabulate(DType::I8, others.shape(), [&](int64_t i) {
      const int64_t filter = i / (9 * channels);
      return filter == 0 ? -128 : filter == 1 ? 127 : others.real(i);
    });
    Model model(
        {R"(qnn.conv2d(%x, %w, 0, 0, 1f, 1f, padding=[1, 1], channels=32, kernel_size=[3, 3], out_dtype="int32"))",
         {{"x", x}},
         {{"w", w}}});
    EXPECT_TRUE(model.check(kAvx2).says("uses Winograd")) << channels;
  }
}

TEST(IntegerDots, WidenSixteenBitSumsBeforeTheyOverflow) {
  const Tensor w = tabulate(DType::I8, {16, 1100}, [](int64_t i) { return i < 8800 ? -15 : 15; });
  Model model({R"(nn.dense(clip(%x, a_min=0, a_max=15), %w, out_dtype="int32"))",
               {{"x", filled(DType::I8, {5, 1100}, 99)}},
               {{"w", w}}});
  EXPECT_TRUE(model.check(kAvx2).uses(Intrinsic::PairBytes));
}

TEST(IntegerDots, TakeSevenBitWeightsInPairsWithoutSaturating) {
  const Tensor weights = tabulate(DType::I8, {24, 70}, [](int64_t i) { return i / 70 % 2 == 0 ? -64 : 63; });
  Model model({R"(nn.dense(cast(%x, dtype="int32"), cast(%w, dtype="int32"), units=24))",
               {{"x", filled(DType::U8, {9, 70}, 255)}},
               {{"w", weights}}});
  EXPECT_TRUE(model.check(kAvx2).uses(Intrinsic::PairBytes));
  EXPECT_EQ(model.expected()[0].integer(0), 255 * -64 * 70);
}

TEST(IntegerDots, ServeADepthwiseConvolutionFromBytes) {
  Model model(
      {R"(qnn.conv2d(%x, %w, -7, 3, 1f, 1f, padding=[1, 1], groups=21, channels=21, kernel_size=[3, 3], out_dtype="int32"))",
       {{"x", random({2, 21, 13, 11}, DType::I8)}},
       {{"w", random({21, 1, 3, 3}, DType::I8)}}});
  for (const char* cpu : kAllCpus) EXPECT_TRUE(model.check(cpu).uses(Intrinsic::DotShorts)) << cpu;
}

TEST(Grids, KeepABiasThatAddsUpOverPositiveInputs) {
  // Whole steps that cancel in every row, all a little too high.
  const Tensor weights = tabulate(DType::F32, {16, 2048}, [](int64_t i) { return (i % 2 == 0 ? 1 : -1) + 0x1p-20; });
  Model model({"nn.dense(qnn.dequantize(%x, 1f, 0), %w, units=16)",
               {{"x", filled(DType::U8, {5, 2048}, 64)}},
               {{"w", weights}}});
  const Lowered lowered = model.lower(kAvx2);
  EXPECT_TRUE(lowered.usesIntegerDots());
  EXPECT_NEAR(model.run(lowered, kAvx2)[0].real(0), 2048 * 64 * 0x1p-20, 1e-6);
}

TEST(IntegerDots, ReadPaddingWithoutABorder) {
  // One word leaves no reduction, and a border as wide as the second would dwarf its tensor.
  for (const auto& [size, spacing] : {std::pair(1, 1), std::pair(3, 300)}) {
    Model({fmt::format(R"(qnn.conv2d(%x, %w, 9, 0, 1f, 1f, padding=[{1}, {1}], dilation=[{1}, {1}], channels=7,
                                     kernel_size=[{0}, {0}], out_dtype="int32"))",
                       size, spacing),
           {{"x", random({1, 3, 5, 6}, DType::U8)}},
           {{"w", random({7, 3, size, size}, DType::I8)}}})
        .check(kWideCpus);
  }
}

TEST(IntegerDots, SumLongRowsInParts) {
  Model model({R"(qnn.dense(%x, %w, 3, 0, 1f, 1f, units=5, out_dtype="int32"))",
               {{"x", random({1, 40'009}, DType::U8)}},
               {{"w", random({5, 40'009}, DType::I8)}}});
  model.check(kAllCpus);
  Model({R"(qnn.dense(%x, %w, 0, 0, 1f, 1f, units=2, out_dtype="int32"))",
         {{"x", random({4, 40'036}, DType::U8)}, {"w", random({2, 40'036}, DType::I8)}}})
      .check(kWideCpus);
}

TEST(IntegerDots, GiveTheSameBitsForAnyConvolutionOnEveryCpu) {
  struct Layer {
    DType data;
    int dataZero;
    DType weights;
    const char* weightZero;
    int64_t channels;
    int64_t groups;
    int stride;
  };
  for (const Layer& layer :
       {Layer{DType::U8, 131, DType::I8, "0", 7, 1, 1}, Layer{DType::I8, -9, DType::I8, "%zeros", 10, 2, 2},
        Layer{DType::U8, 0, DType::U8, "120", 3, 1, 2}, Layer{DType::I8, 5, DType::I8, "0", 18, 18, 1}}) {
    Model model({fmt::format(R"(%sum = qnn.conv2d(%x, %w, {0}, {1}, 0.1f, %scales, padding=[1, 1], strides=[{2}, {2}],
                                                  groups={3}, channels=18, kernel_size=[3, 3], out_dtype="int32");
                                (%sum, qnn.requantize(nn.bias_add(%sum, %bias), %scales, 0, 2f, 100, axis=1,
                                                      out_dtype="uint8")))",
                             layer.dataZero, layer.weightZero, layer.stride, layer.groups),
                 {{"x", random({1, layer.channels, 9, 10}, layer.data)}},
                 {{"w", random({18, layer.channels / layer.groups, 3, 3}, layer.weights)},
                  {"zeros", randomTensor(DType::I32, {18}, 1, -5, 5)},
                  {"bias", random({18}, DType::I32)},
                  {"scales", randomTensor(DType::F32, {18}, 2, 0.001, 0.004)}}});
    SCOPED_TRACE(fmt::format("{} channels in {} groups", layer.channels, layer.groups));
    for (const char* cpu : kAllCpus) EXPECT_TRUE(model.check(cpu).usesIntegerDots() || layer.groups == 18) << cpu;
  }
}

constexpr int64_t kChannels = 22;

/// 3x3 filters of whole `steps` from -8 to 7, each with a scale of its own.
Tensor filters(const std::function<double(double steps)>& place, uint64_t seed = 0) {
  const Tensor steps = randomTensor(DType::I32, {kChannels, kChannels, 3, 3}, seed, -8, 8);
  return tabulate(DType::F32, steps.shape(), [&](int64_t i) {
    const int64_t filter = i / (kChannels * 9);
    return place(steps.real(i)) * (0.003 + 0.0007 * static_cast<double>(filter));
  });
}

Tensor fourBitThresholds() {
  return tabulate(DType::F32, {15}, [](int64_t i) { return -0.8 + 0.11 * static_cast<double>(i); });
}

Model afterLtq(const Tensor& weights) {
  return Model({"nn.conv2d(ltq(%x, %t, 0.13f), %w, padding=[1, 1])",
                {{"x", random({1, kChannels, 7, 9})}},
                {{"t", fourBitThresholds()}, {"w", weights}}});
}

TEST(Grids, OfWholeOddAndShiftedStepsRunInIntegers) {
  for (const Tensor& weights :
       {filters([](double steps) { return steps; }), filters([](double steps) { return 2 * steps + 1; }),
        filters([](double steps) { return steps + 0.3183; })}) {
    Model model = afterLtq(weights);
    for (const char* cpu : kAllCpus) EXPECT_TRUE(model.check(cpu).usesIntegerDots()) << cpu;
  }
}

TEST(Grids, OneWeightOffItsGridKeepsTheLayerInFloats) {
  for (const float change : {1.003F, NAN, INFINITY}) {
    const Tensor weights = filters([](double steps) { return 2 * steps + 1; });
    weights.elements<float>().back() *= change;
    const Lowered lowered = afterLtq(weights).lower(kAvx2);
    EXPECT_FALSE(lowered.usesIntegerDots()) << change;
    EXPECT_TRUE(lowered.says("not on an even grid")) << change;
    if (std::isfinite(change)) afterLtq(weights).check(kAvx2);
  }
}

TEST(Grids, AreNotFoundInTooFewWeights) {
  Model model({"nn.dense(ltq(%x, %t, 0.13f), %w)",
               {{"x", random({9, 2})}},
               {{"t", fourBitThresholds()}, {"w", random({12, 2})}}});
  EXPECT_FALSE(model.check(kAvx2).usesIntegerDots());
}

TEST(Grids, DoNotQuantizeAFloatInput) {
  Model model({"nn.conv2d(%x, %w)",
               {{"x", random({1, kChannels, 7, 9})}},
               {{"w", filters([](double steps) { return steps; })}}});
  EXPECT_FALSE(model.check(kAvx512).usesIntegerDots());
}

TEST(Grids, AnLtqBlockGivesTheInterpretersLevelsAwayFromThresholds) {
  const Tensor thresholds = fourBitThresholds();
  const auto vector = [](uint64_t seed, double low, double high) {
    return randomTensor(DType::F32, {kChannels}, seed, low, high);
  };
  const std::string block = R"(%conv = nn.conv2d(ltq(%x, %t, 0.13f), %w, padding=[1, 1]);
                               %norm = nn.batch_norm(%conv, %gain, %shift, %mean, %variance).0;
                               %real = nn.bias_add(nn.prelu(%norm + %x, %slope), %shift);)";
  Recipe recipe{block + "ltq(%real, %t, 1f)",
                {{"x", random({1, kChannels, 12, 13})}},
                {{"t", thresholds},
                 {"w", filters([](double steps) { return 2 * steps + 1; })},
                 {"gain", vector(1, -0.5, 0.5)},
                 {"shift", vector(2, -0.2, 0.2)},
                 {"mean", vector(3, -0.5, 0.5)},
                 {"variance", vector(4, 0.5, 2)},
                 {"slope", vector(5, 0.1, 0.9)}}};
  Model model(recipe);
  recipe.body = block + "%real";
  const Tensor real = Model(recipe).expected()[0];
  for (const char* cpu : kAllCpus) {
    const Lowered lowered = model.lower(cpu);
    EXPECT_TRUE(lowered.usesIntegerDots()) << cpu;
    const Tensor levels = model.run(lowered, cpu)[0];
    for (int64_t i = 0; i < levels.size(); ++i) {
      double nearest = INFINITY;
      for (const float threshold : thresholds.elements<float>())
        nearest = std::min(nearest, std::abs(real.real(i) - threshold));
      ASSERT_NEAR(levels.real(i), model.expected()[0].real(i), nearest < 1e-4 ? 1 : 0) << i << " for " << cpu;
    }
  }
}

TEST(Bfloat16, IsUsedOnlyWhereAskedForAndAvailable) {
  // These operands lose nothing in bfloat16, so the usual tolerance holds.
  const auto coarse = [](const Shape& shape) {
    const Tensor data = random(shape, DType::BF16);
    return tabulate(DType::F32, shape, [&](int64_t i) { return data.real(i); });
  };
  Model model({"(nn.conv2d(%x, %w, padding=[1, 1]), nn.dense(%rows, %even), nn.dense(%odd_rows, %odd))",
               {{"x", coarse({1, 6, 9, 10})}, {"rows", coarse({7, 50})}, {"odd_rows", coarse({7, 51})}},
               {{"w", coarse({19, 6, 3, 3})}, {"even", coarse({35, 50})}, {"odd", coarse({35, 51})}}});
  EXPECT_FALSE(model.lower(kAvx512).uses(Intrinsic::DotBfloats));
  model.bfloat16 = true;
  EXPECT_FALSE(model.lower(kAvx2).uses(Intrinsic::DotBfloats));
  EXPECT_TRUE(model.check(kAvx512).uses(Intrinsic::DotBfloats));
}

}  // namespace
}  // namespace irc::testing
