#include "Lowering.h"
#include "loop/Print.h"

namespace irc::testing {
namespace {

/// Enough to keep two multiply-add units busy.
constexpr int kTile = 6;

TEST(RegisterTiles, APaddedStridedConvolution) {
  Model model({"my.conv(%x, %w)",
               {{"x", random({10, 21, 27})}},
               {{"w", random({35, 10, 3, 3})}},
               R"(op my.conv(%x: Tensor[(C, H, W), T], %w: Tensor[(N, C, 3, 3), T])
                      -> Tensor[(N, (H + 1) / 2, (W + 1) / 2), T] {
                    compute [n, i, j] {
                      sum(c < C, r < 3, s < 3) {
                        let y = 2 * i + r - 1;
                        let x = 2 * j + s - 1;
                        where(y >= 0 && y < H && x >= 0 && x < W, %x[c, y, x], 0) * %w[n, c, r, s]
                      }
                    }
                  })"});
  for (const char* cpu : kAllCpus) EXPECT_GE(model.check(cpu).accumulators(floatLanes(cpu)), kTile) << cpu;
}

TEST(RegisterTiles, AUint8ByInt8Matmul) {
  Model model({"my.matmul(%x, %w)",
               {{"x", random({29, 130}, DType::U8)}},
               {{"w", random({130, 75}, DType::I8)}},
               R"(op my.matmul(%x: Tensor[(M, K), uint8], %w: Tensor[(K, N), int8]) -> Tensor[(M, N), int32] {
                    compute [m, n] { sum(k < K) { cast(%x[m, k], dtype=int32) * cast(%w[k, n], dtype=int32) } }
                  })"});
  for (const char* cpu : kAllCpus) {
    const Lowered lowered = model.check(cpu);
    EXPECT_TRUE(lowered.usesIntegerDots()) << cpu;
    EXPECT_GE(lowered.accumulators(floatLanes(cpu)), kTile) << cpu;
  }
}

TEST(RegisterTiles, TwoChainedMatmulsInOneKernel) {
  Model model(
      {"my.chain(%x, %a, %b)",
       {{"x", random({301, 40})}},
       {{"a", random({40, 70})}, {"b", random({70, 50})}},
       R"(op my.chain(%x: Tensor[(M, K), T], %a: Tensor[(K, H), T], %b: Tensor[(H, N), T]) -> Tensor[(M, N), T] {
                    compute [m, n] { sum(h < H) { sum(k < K) { %x[m, k] * %a[k, h] } * %b[h, n] } }
                  })"});
  for (const char* cpu : kAllCpus) {
    const Lowered lowered = model.check(cpu);
    EXPECT_EQ(lowered.launches(), 1) << cpu;
    EXPECT_EQ(lowered.temporaries(), 0) << cpu;
    EXPECT_GE(lowered.accumulators(floatLanes(cpu), "x"), kTile) << cpu;
    EXPECT_GE(lowered.accumulators(floatLanes(cpu), "shared"), kTile) << cpu;
  }
}

TEST(RegisterTiles, UseTheRegistersThatATargetHas) {
  const Model model({"nn.dense(%x, %w)", {{"x", random({96, 256})}}, {{"w", random({384, 256})}}});
  EXPECT_LT(model.lower(kAvx2).accumulators(8), 16);
  EXPECT_GE(model.lower(kAvx512).accumulators(16), 16);
  EXPECT_LT(model.lower(kAvx512).accumulators(16), 32);
}

TEST(Projection, TheFourOperatorsGiveTheKernelOfMultiheadQ) {
  const auto kernelOf = [](const char* body) {
    Model model({body, {{"x", random({1, 14, 96})}}, {{"w", random({1, 96, 192})}, {"bias", random({192})}}});
    const Lowered lowered = model.check(kAvx2);
    EXPECT_EQ(lowered.launches(), 1) << body;
    EXPECT_EQ(lowered.temporaries(), 0) << body;
    EXPECT_GE(lowered.accumulators(8), kTile) << body;
    loop::Kernel kernel = lowered.program.kernels[lowered.program.launches[0].kernel];
    kernel.name = {};
    for (loop::Kernel::Param& param : kernel.params) param.name = {};
    for (loop::Instr& instr : kernel.instrs) instr.name = {};
    return loop::print(kernel);
  };
  EXPECT_EQ(kernelOf("nn.multihead_q(%x, %w, %bias, heads=3)"),
            kernelOf(R"(%y = nn.batch_matmul(%x, %w, transpose_b=False) + %bias;
                        transpose(reshape(%y, newshape=[1, 14, 3, 64]), axes=[0, 2, 1, 3]))"));
}

TEST(Contractions, AreRightOnSizesThatNoTileDivides) {
  for (const Shape& size : {Shape{1, 203, 77}, Shape{7, 33, 1}, Shape{13, 1, 19}, Shape{101, 67, 35}}) {
    SCOPED_TRACE(shapeText(size));
    const Tensor x = random({size[0], size[1]});
    const Tensor w = random({size[2], size[1]}, DType::F32, 1);
    Model({"nn.dense(%x, %w)", {{"x", x}}, {{"w", w}}}).check(kWideCpus);
    Model({"nn.dense(%x, %w)", {{"x", x}, {"w", w}}}).check(kWideCpus);
  }
}

TEST(Contractions, BlockTheirRowsAndPrefetchWeightsThatOutgrowTheCache) {
  Model model({"nn.dense(%x, %w)", {{"x", random({53, 301})}}, {{"w", random({75, 301})}}});
  // Small caches stand for large operands.
  model.l2Bytes = 16 << 10;
  for (const int threads : {1, 3}) {
    model.threads = threads;
    EXPECT_TRUE(model.check(kAvx2).uses(loop::Opcode::Prefetch));
    model.check(kAvx512);
  }
}

TEST(Projection, RunTimeWeightsArePackedInsideTheOneKernel) {
  for (const int64_t tokens : {1, 7, 77, 800}) {
    Model model({"nn.multihead_q(%x, %w, %bias, heads=10)",
                 {{"x", random({1, tokens, 70})}, {"w", random({70, 1000})}, {"bias", random({1000})}}});
    for (const char* cpu : kWideCpus) {
      const Lowered lowered = model.check(cpu);
      EXPECT_EQ(lowered.launches(), 1) << tokens << " tokens for " << cpu;
      EXPECT_EQ(lowered.temporaries(), 0) << tokens << " tokens for " << cpu;
    }
  }
}

TEST(Transposes, GoThroughRegisters) {
  for (const DType dtype : {DType::U8, DType::F32, DType::I64}) {
    Model model({"transpose(%x, axes=[0, 2, 1])", {{"x", random({2, 64, 48}, dtype)}}});
    Model ragged({"transpose(%x, axes=[0, 2, 1])", {{"x", random({2, 67, 45}, dtype)}}});
    for (const char* cpu : kWideCpus) {
      const Lowered lowered = model.check(cpu);
      EXPECT_FALSE(lowered.uses(loop::Opcode::Gather) || lowered.uses(loop::Opcode::Scatter)) << cpu;
      ragged.check(cpu);
    }
  }
}

TEST(Threads, ShareLargeKernelsOnly) {
  const auto tasks = [](int64_t size, int threads) {
    Model model({"exp(%x)", {{"x", random({size})}}});
    model.threads = threads;
    return model.check(kAvx2).program.kernels[0].tasks.value();
  };
  EXPECT_EQ(tasks(100, 2), 1);
  EXPECT_EQ(tasks(100'003, 1), 1);
  EXPECT_GE(tasks(100'003, 3), 6);
}

TEST(Runs, AGroupNormBetweenConvolutionsWorksOnWholePixels) {
  for (const int64_t channels : {32, 40}) {
    Model model({R"(%0 = nn.group_norm(nn.conv2d(%x, %w, padding=[1, 1]), %gain, %gain, num_groups=8);
                    nn.conv2d(nn.relu(%0), %w, padding=[1, 1]))",
                 {{"x", random({2, channels, 67, 9})}},
                 {{"w", random({channels, channels, 3, 3})}, {"gain", random({channels})}}});
    for (const char* cpu : kWideCpus) {
      const auto readsSpread = [](const loop::Instr& instr) { return instr.name.starts_with("spread"); };
      EXPECT_TRUE(model.check(cpu).any(readsSpread)) << cpu;
    }
  }
}

}  // namespace
}  // namespace irc::testing
