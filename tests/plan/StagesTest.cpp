#include <cmath>

#include "Lowering.h"

namespace irc::testing {
namespace {

TEST(Kernels, SoftmaxAndLayerNormAreOneKernelEach) {
  for (const char* body : {"nn.softmax(%x, axis=-1)", "nn.layer_norm(%x, %gain, %shift)"}) {
    Model model({body, {{"x", random({67, 203})}}, {{"gain", random({203})}, {"shift", random({203}, DType::F32, 1)}}});
    for (const char* cpu : kWideCpus) {
      const Lowered lowered = model.check(cpu);
      EXPECT_EQ(lowered.launches(), 1) << body;
      EXPECT_EQ(lowered.temporaries(), 0) << body;
    }
  }
}

TEST(Kernels, AUsersElementwiseOperatorJoinsTheDenseBeforeIt) {
  Model model({"my.bump(nn.dense(%x, %w))",
               {{"x", random({13, 40})}},
               {{"w", random({37, 40})}},
               "op my.bump(%x: Tensor[S, T]) -> Tensor[S, T] { compute [i...] { %x[i...] * tanh(%x[i...]) + 1 } }"});
  const Lowered lowered = model.check(kAvx2);
  EXPECT_EQ(lowered.launches(), 1);
  EXPECT_EQ(lowered.temporaries(), 0);
  EXPECT_EQ(lowered.program.kernels[lowered.program.launches[0].kernel].scratchBytes, 0);
}

TEST(Kernels, AttentionNeverStoresAllItsScores) {
  Model model({R"(%scores = nn.batch_matmul(%q, %k, transpose_b=True) * 0.25f + %mask;
                  nn.batch_matmul(nn.softmax(%scores), %v, transpose_b=False))",
               {{"q", random({3, 83, 16})},
                {"k", random({3, 77, 16})},
                {"v", random({3, 77, 24})},
                {"mask", tabulate(DType::F32, {77}, [](int64_t i) { return i % 5 == 0 ? -INFINITY : 0; })}}});
  for (const char* cpu : kAllCpus) {
    for (const loop::Buffer& buffer : model.check(cpu).program.buffers) {
      EXPECT_LT(buffer.bytes, 3 * 83 * 77 * 4) << buffer.name << " for " << cpu;
    }
  }
}

TEST(Kernels, BlocksThatDoNotDivideTheRowsStillWriteEveryOutput) {
  Model model({"%e = exp(%x); %s = sum(%e, axis=[1], keepdims=True); (%e, %s, %e / %s)", {{"x", random({211, 97})}}});
  for (const int threads : {1, 2, 3}) {
    model.threads = threads;
    model.check(kAvx2);
  }
}

/// With a small cache, so that small images outgrow it.
Model invertedBottleneck(const Shape& image, const std::string& window, int64_t side) {
  Model model({fmt::format(R"(%wide = nn.relu(nn.conv2d(%x, %expand) + 1f);
                              nn.conv2d(nn.relu(nn.conv2d(%wide, %filter, groups=64, {})), %project))",
                           window),
               {{"x", random(image)}},
               {{"expand", random({64, image[1], 1, 1})},
                {"filter", random({64, 1, side, side})},
                {"project", random({8, 64, 1, 1})}}});
  model.l2Bytes = 128 << 10;
  return model;
}

TEST(Kernels, AProducerUnderAWindowIsComputedBlockByBlock) {
  const std::pair<const char*, int64_t> windows[] = {{"padding=[1, 1]", 3},
                                                     {"padding=[1, 1], strides=[2, 2]", 3},
                                                     {"padding=[0, 0, 1, 1], strides=[2, 2]", 3},
                                                     {"padding=[4, 2], strides=[3, 1]", 5},
                                                     {"strides=[2, 2]", 2}};
  for (const auto& [window, side] : windows) {
    for (const Shape& image : {Shape{1, 4, 131, 23}, Shape{2, 4, 97, 21}}) {
      Model model = invertedBottleneck(image, window, side);
      const Lowered lowered = model.check(kAvx2);
      EXPECT_EQ(lowered.launches(), 1) << window;
      EXPECT_EQ(lowered.temporaries(), 0) << window;
    }
  }
}

TEST(Kernels, AWindowOverGroupsOfChannelsCoversTheirLastWords) {
  Model model({R"(qnn.conv2d(%x, %w, 120, 0, 0.125f, 0.03125f, groups=2, channels=16, kernel_size=[1, 1]))",
               {{"x", random({1, 46, 18, 2}, DType::U8)}},
               {{"w", random({16, 23, 1, 1}, DType::I8)}}});
  model.check(kAllCpus);
}

TEST(Kernels, APoolsBorderInScratchHoldsItsOwnFill) {
  Model model({"nn.max_pool2d(nn.conv2d(%x, %w) - 100f, pool_size=[3, 3], strides=[2, 2], padding=[1, 1])",
               {{"x", random({1, 4, 131, 23})}},
               {{"w", random({64, 4, 1, 1})}}});
  model.l2Bytes = 128 << 10;
  for (const char* cpu : kWideCpus) EXPECT_EQ(model.check(cpu).temporaries(), 0) << cpu;
}

TEST(Kernels, EqualLayersShareTheirCode) {
  NamedTensors weights;
  for (int i = 0; i < 4; ++i) weights[fmt::format("w{}", i)] = random({48, 48}, DType::F32, i);
  Model model({"tanh(nn.dense(tanh(nn.dense(tanh(nn.dense(tanh(nn.dense(%x, %w0)), %w1)), %w2)), %w3))",
               {{"x", random({5, 48})}},
               weights});
  const loop::Program program = model.check(kAvx2).program;
  ASSERT_EQ(program.launches.size(), 4);
  for (const loop::Launch& launch : program.launches) EXPECT_EQ(launch.kernel, program.launches[0].kernel);
}

TEST(Kernels, StepsOverSlicesShareTheirCode) {
  std::string body = "%h = %start;";
  for (int step = 0; step < 6; ++step) body += fmt::format("%h = tanh(nn.dense(%h, %w) + take(%x, {}, axis=0));", step);
  Model model({body + "%h", {{"start", random({3, 40})}, {"x", random({7, 3, 40})}}, {{"w", random({40, 40})}}});
  const loop::Program program = model.check(kAvx2).program;
  ASSERT_EQ(program.launches.size(), 6);
  for (const loop::Launch& launch : program.launches) EXPECT_EQ(launch.kernel, program.launches[0].kernel);
}

TEST(Kernels, LayersThatShareWeightsPackThemOnce) {
  const auto packedBytes = [](const std::string& layer, const Shape& data, const Shape& weights, int layers) {
    std::string body = "%x";
    for (int i = 0; i < layers; ++i) body = fmt::format(fmt::runtime(layer), body);
    int64_t bytes = 0;
    for (const loop::Buffer& buffer :
         Model({body, {{"x", random(data)}}, {{"w", random(weights)}}}).check(kAvx2).program.buffers) {
      if (buffer.name.starts_with("packed")) bytes += buffer.bytes.value();
    }
    return bytes;
  };
  EXPECT_EQ(packedBytes("nn.dense({}, %w) * 0.1f", {6, 512}, {512, 512}, 3), 512 * 512 * 4);
  const std::string convolution = "nn.conv2d({}, %w, padding=[1, 1]) * 0.1f";
  EXPECT_EQ(packedBytes(convolution, {1, 32, 16, 16}, {32, 32, 3, 3}, 3),
            packedBytes(convolution, {1, 32, 16, 16}, {32, 32, 3, 3}, 1));
}

TEST(Merging, AReaderOfAsManyElementsInAnotherShapeKeepsItsOwnLoops) {
  Model model({"my.reframe(%x, %w)",
               {{"x", random({8, 16})}},
               {{"w", random({4, 16})}},
               R"(op my.reframe(%x: Tensor[(8, 16), T], %w: Tensor[(4, 16), T]) -> Tensor[(4, 8), T] {
                    %y = nn.dense(%x, %w);
                    compute [i < 4, j < 8] { where(j < 4, %y[i, j], 7) }
                  })"});
  model.check(kAvx2);
}

/// Expects each element within 1e-5 of the largest, which is the default's absolute part.
Model convolutionLayer(const Shape& image, int64_t filters, const std::string& body) {
  Model model({body, {{"x", random(image)}}, {{"w", random({filters, image[1], 3, 3})}, {"bias", random({filters})}}});
  model.tolerance.relative = 0;
  return model;
}

TEST(Winograd, StaysWithinItsBoundOnSizesThatTilesDoNotDivide) {
  Model padded =
      convolutionLayer({1, 35, 15, 18}, 37, "nn.relu(nn.bias_add(nn.conv2d(%x, %w, padding=[1, 1]), %bias))");
  EXPECT_TRUE(padded.check(kAvx2).says("uses Winograd"));
  padded.check({kAvx512, kNeon});
  Model uneven = convolutionLayer({2, 32, 13, 16}, 32, "nn.conv2d(%x, %w, padding=[0, 2, 1, 0])");
  EXPECT_TRUE(uneven.check(kAvx2).says("uses Winograd"));
}

TEST(Winograd, WritesOnlyInsideTheBorderOfTheNextLayer) {
  Model model = convolutionLayer({1, 32, 14, 15}, 32, R"(%y = nn.relu(nn.conv2d(%x, %w, padding=[1, 1])) + %x;
                                                         (nn.conv2d(%y, %w, padding=[1, 1]) + %y, %y))");
  EXPECT_TRUE(model.check(kAvx2).says("uses Winograd"));
}

TEST(Winograd, DoesNotReadWhatASliceLeftOut) {
  const Tensor x = random({1, 32, 18, 18});
  for (int64_t i = 0; i < x.size(); ++i) {
    if (i % 18 >= 16 || i / 18 % 18 >= 15) x.elements<float>()[i] = NAN;
  }
  Model model({"nn.conv2d(strided_slice(%x, begin=[0, 0], end=[15, 16], axes=[2, 3]), %w)",
               {{"x", x}},
               {{"w", random({32, 32, 3, 3})}}});
  EXPECT_TRUE(model.check(kAvx2).says("uses Winograd"));
}

TEST(Winograd, TransformsEachPlaneOfAVolumeOnce) {
  const std::pair<const char*, int64_t> layers[] = {{"padding=[1, 1, 1]", 3},
                                                    {"padding=[2, 0, 1], strides=[2, 1, 1]", 5}};
  for (const auto& [attributes, depth] : layers) {
    Model model({fmt::format("nn.conv3d(%x, %w, {})", attributes),
                 {{"x", random({1, 16, 5, 11, 12})}},
                 {{"w", random({24, 16, depth, 3, 3})}}});
    EXPECT_TRUE(model.check(kAvx2).says("uses Winograd")) << attributes;
  }
}

TEST(Contractions, ASumOfMaximaIsNone) {
  const char* definitions = R"(
    op my.best_tap(%x: Tensor[(C, 16, 16), T], %w: Tensor[(N, C, 3, 3), T]) -> Tensor[(N, 14, 14), T] {
      compute [n, y, x] { sum(c < C) { max(r < 3, s < 3) { %x[c, y + r, x + s] * %w[n, c, r, s] } } }
    })";
  for (const DType dtype : {DType::F32, DType::I8}) {
    Model({"my.best_tap(%x, %w)",
           {{"x", random({32, 16, 16}, dtype)}},
           {{"w", random({32, 32, 3, 3}, dtype)}},
           definitions})
        .check(kAvx2);
  }
}

TEST(Borders, ReadersOfOneTensorMayDifferInWidthAndFill) {
  Model model({R"(%y = nn.conv2d(%x, %w1) - 1f;
                  (nn.conv2d(%y, %w3, padding=[1, 1]),
                   nn.conv2d(%y, %w5, padding=[2, 0, 1, 2], strides=[2, 2]),
                   nn.max_pool2d(%y, pool_size=[3, 3], padding=[1, 1]),
                   nn.conv2d(nn.pad(%y, 1f, pad_width=[[0, 0], [0, 0], [1, 1], [1, 1]]), %w3),
                   %y))",
               {{"x", random({2, 5, 9, 11})}},
               {{"w1", random({12, 5, 1, 1})}, {"w3", random({10, 12, 3, 3})}, {"w5", random({7, 12, 5, 5})}}});
  model.check(kWideCpus);
}

TEST(Concatenation, ConvolutionsWriteTheirPartsInPlace) {
  Model model({R"(%a = nn.relu(nn.conv2d(%x, %w1));
                  %b = nn.relu(nn.conv2d(%x, %w3, padding=[1, 1]));
                  nn.conv2d(concatenate((%a, %b, %x), axis=1), %last, padding=[1, 1]))",
               {{"x", random({1, 6, 9, 10})}},
               {{"w1", random({9, 6, 1, 1})}, {"w3", random({17, 6, 3, 3})}, {"last", random({5, 32, 3, 3})}}});
  // The input with its border, and the joined tensor.
  for (const char* cpu : kWideCpus) EXPECT_LE(model.check(cpu).temporaries(), 2);
}

TEST(Concatenation, SeamsAlongTwoAxesDoNotMultiplyTheKernels) {
  constexpr int kParts = 30;
  std::string rows;
  std::string columns;
  for (int i = 0; i < kParts; ++i) {
    rows += fmt::format("%x + {}f, ", i);
    columns += fmt::format("%y * {}f, ", i);
  }
  Model model({fmt::format("concatenate(({}), axis=0) + concatenate(({}), axis=1)", rows, columns),
               {{"x", random({1, kParts})}, {"y", random({kParts, 1})}}});
  EXPECT_LE(model.check(kAvx2).launches(), 2 * kParts);
}

TEST(Scans, RunAlongAnyAxisOfAnyLength) {
  for (const Shape& shape : {Shape{2, 2}, Shape{2, 19}, Shape{3, 70}, Shape{300, 41}}) {
    Model model({"(cumsum(%x, axis=0), cumsum(%x, axis=1), cumsum(%x, axis=0, exclusive=True), cumprod(%x, axis=0))",
                 {{"x", random(shape)}}});
    model.tolerance = {0, 1e-30};
    // A reduction for each element would take quadratic time.
    EXPECT_FALSE(model.check(kAvx2).uses(loop::Opcode::Variable)) << shapeText(shape);
  }
}

TEST(Scans, KeepTheirOrderOverConvolutionsAndStencils) {
  const char* definitions = R"(
    op my.running_conv(%x: Tensor[S, T], %w: Tensor[(C, C, 3, 3), T]) -> Tensor[S, T] {
      cumsum(nn.conv2d(%x, %w, padding=[1, 1]), axis=3)
    }
    op my.running_dense(%x: Tensor[(A, B, K), T], %w: Tensor[(N, K), T]) -> Tensor[(A, B, N), T] {
      compute [a, b, n] { sum(j < B) { where(j <= b, sum(k < K) { %x[a, j, k] * %w[n, k] }, 0) } }
    })";
  Model({"my.running_conv(%x, %w)", {{"x", random({1, 32, 14, 14})}}, {{"w", random({32, 32, 3, 3})}}, definitions})
      .check(kAvx2);
  Model({"my.running_dense(%x, %w)", {{"x", random({9, 7, 40})}}, {{"w", random({32, 40})}}, definitions}).check(kAvx2);

  std::string stencil = "%x[j, c]";
  for (int i = 1; i <= 10; ++i) stencil += fmt::format(" + where(c >= {0}, %x[j, c - {0}], 0)", i);
  Model model({"my.running_stencil(%x)",
               {{"x", random({50, 40})}},
               {},
               "op my.running_stencil(%x: Tensor[(R, C), T]) -> Tensor[(R, C), T] {"
               "  compute [r, c] { sum(j < R) { where(j <= r, " +
                   stencil + ", 0) } } }"});
  // One task would be filling a border around the running sums while another reads it.
  for (const loop::Buffer& buffer : model.check(kAvx2).program.buffers)
    EXPECT_LE(buffer.bytes, 50 * 40 * 4) << buffer.name;
}

TEST(LongReductions, AreSharedBetweenThreadsWithTheSameResult) {
  Model model({"(sum(%x), max(%x, axis=[1]))", {{"x", random({3, 40'009})}}});
  const Lowered shared = model.check(kAvx2);
  EXPECT_TRUE(std::any_of(shared.program.kernels.begin(), shared.program.kernels.end(),
                          [](const loop::Kernel& kernel) { return kernel.tasks > 1; }));
  model.threads = 1;
  model.check(kAvx512);
}

TEST(Inlining, ConstantsThatEachReadTheLastTwiceDoNotDoubleTheCode) {
  // Each of a dozen steps adds a value to a shifted copy of it.
  std::string body = "%v0 = %c;\n";
  for (int i = 0; i < 12; ++i)
    body += fmt::format("%v{} = %v{} + nn.pad(%v{}, 0, pad_width=[[{}, {}]]);\n", i + 1, i, i, 1 << i, -(1 << i));
  Model model({body + "%x + %v12", {{"x", random({400'000}, DType::I32)}}, {{"c", random({400'000}, DType::I32, 1)}}});
  const Lowered lowered = model.lower(kAvx2);
  for (const loop::Kernel& kernel : lowered.program.kernels) ASSERT_LT(kernel.instrs.size(), 3000);
  model.check(kAvx2);
}

TEST(Inlining, ALongChainOfViewsIsOneCopy) {
  std::string body = "%v0 = %x;\n";
  constexpr int kLength = 2000;
  for (int i = 0; i < kLength; ++i)
    body += fmt::format("%v{} = strided_slice(%v{}, begin=[1], end=[{}]);\n", i + 1, i, kLength + 9 - i);
  Model model({body + fmt::format("%v{}", kLength), {{"x", random({kLength + 9})}}});
  EXPECT_EQ(model.check(kAvx2).launches(), 1);
}

}  // namespace
}  // namespace irc::testing
