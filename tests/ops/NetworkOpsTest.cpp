#include "irc/support/Random.h"
#include "ops/Harness.h"

namespace irc::test {
namespace {

TEST(Normalization, Softmax) {
  EXPECT_TRUE(approximates("(nn.softmax(%a, axis=0), nn.log_softmax(%a))", {vec(F32, {1000, 1001, -kInf})},
                           {vec(F32, {0.2689414, 0.7310586, 0}), vec(F32, {-1.3132617, -0.3132617, -kInf})}));
  EXPECT_TRUE(gives("nn.cross_entropy_with_logits(%a, %a)", {ramp(F32, {2, 2})}, {Tensor::scalar(F32, -7)}));
}

TEST(Normalization, Norms) {
  // Values far from zero, whose variance a single pass would lose.
  const Tensors x{tensor(F32, {1, 2, 2}, {10000, 10006, 10008, 10014}), vec(F32, {2, 3}), vec(F32, {10, 20})};
  const auto result = [](const std::vector<double>& values) { return Tensors{tensor(F32, {1, 2, 2}, values)}; };
  EXPECT_TRUE(approximates("nn.layer_norm(%a, %b, %c, epsilon=16f)", x, result({8.8, 21.8, 8.8, 21.8})));
  EXPECT_TRUE(approximates("nn.instance_norm(%a, %b, %c, epsilon=16f)", x, result({8.8, 11.2, 18.2, 21.8})));
  EXPECT_TRUE(approximates("nn.group_norm(%a, %b, %c, num_groups=1, epsilon=75f, center=False)", x,
                           result({-1.4, -0.2, 0.3, 2.1})));
  EXPECT_TRUE(refuses("nn.group_norm(%a, %b, %c)", x, "num_groups must be at least 1"));

  const Tensors batch{tensor(F32, {1, 2}, {7, 7}), x[1], x[2], vec(F32, {1, 3}), vec(F32, {3, 15})};
  EXPECT_TRUE(gives("nn.batch_norm(%a, %b, %c, %d, %e, epsilon=1f)", batch,
                    {tensor(F32, {1, 2}, {16, 23}), batch[3], batch[4]}));
  EXPECT_TRUE(gives("nn.batch_norm(%a, %b, %c, %d, %e, epsilon=1f, center=False, scale=False).0", batch,
                    {tensor(F32, {1, 2}, {3, 1})}));
  EXPECT_TRUE(
      approximates("(nn.lrn(%a, size=3, axis=0, bias=1f, alpha=6f, beta=1f), nn.l2_normalize(%a, eps=0.1f, axis=[0]))",
                   {vec(F32, {1, 2, 2})}, {vec(F32, {1. / 11, 2. / 19, 2. / 17}), vec(F32, {1. / 3, 2. / 3, 2. / 3})}));
}

TEST(Matmuls, TransposeAndBroadcast) {
  const Tensors x{ramp(F32, {2, 3})};
  const Tensor outer = tensor(F32, {2, 2}, {5, 14, 14, 50});
  EXPECT_TRUE(gives("(nn.dense(%a, %a), nn.matmul(%a, transpose(%a)))", x, {outer, outer}));
  EXPECT_TRUE(
      gives("nn.matmul(%a, %a, transpose_a=True)", x, {tensor(F32, {3, 3}, {9, 12, 15, 12, 17, 22, 15, 22, 29})}));
  EXPECT_TRUE(gives("nn.batch_matmul(%a, %b)", {ramp(I32, {1, 1, 2}), ramp(I32, {2, 2, 2})},
                    {tensor(I32, {2, 1, 2}, {2, 3, 6, 7})}));
  EXPECT_TRUE(gives("nn.dense(%a, %b, out_dtype=\"int32\")", {vec(U8, {255, 255}), tensor(I8, {1, 2}, {-128, -128})},
                    {vec(I32, {-65280})}));
  EXPECT_TRUE(refuses("nn.dense(%a, transpose(%a))", x, "(units, features)"));
  EXPECT_TRUE(refuses("nn.dense(%a, %a, units=3)", x, "units=3"));
}

TEST(Matmuls, MultiheadQIsItsFourOperators) {
  for (const Shape& weight : {Shape{5, 6}, Shape{1, 5, 6}, Shape{2, 5, 6}}) {
    const Tensors inputs{randomTensor(I32, {2, 4, 5}, 1), randomTensor(I32, weight, 2), randomTensor(I32, {6}, 3)};
    EXPECT_TRUE(
        gives("nn.multihead_q(%a, %b, %c, heads=3)", inputs,
              run("transpose(reshape(nn.matmul(%a, %b) + %c, newshape=[2, 4, 3, 2]), axes=[0, 2, 1, 3])", inputs)));
    EXPECT_TRUE(refuses("nn.multihead_q(%a, %b, %c, heads=4)", inputs, "heads=4"));
    EXPECT_TRUE(refuses("nn.multihead_q(%a, %b, %c, heads=0)", inputs, "at least 1"));
  }
}

constexpr const char* kWindow = "strides=[2, 1], dilation=[1, 2], padding=[0, 1, 2, 1], groups=2";

/// Calls `each` with the flat positions in the image (1, 4, 6, 5), the weight (8, 2, 3, 2) and the result (1, 8, 3, 5)
/// of every product in a convolution with `kWindow`.
template <typename Function>
void forEachProduct(Function each) {
  for (int out = 0; out < 8 * 3 * 5; ++out) {
    const int channel = out / 15;
    for (int tap = 0; tap < 2 * 3 * 2; ++tap) {
      const int y = out / 5 % 3 * 2 + tap / 2 % 3;
      const int x = out % 5 - 1 + tap % 2 * 2;
      if (y < 6 && x >= 0 && x < 5) each(((channel / 4 * 2 + tap / 6) * 6 + y) * 5 + x, channel * 12 + tap, out);
    }
  }
}

std::string inLayout(const std::string& value, const char* from, const char* to) {
  return fmt::format(R"(layout_transform({}, src_layout="{}", dst_layout="{}"))", value, from, to);
}

TEST(Convolutions, MatchPlainLoopsInEveryLayout) {
  const Tensors inputs{randomTensor(I8, {1, 4, 6, 5}, 1), randomTensor(I8, {8, 2, 3, 2}, 2)};
  std::vector<double> sums(120);
  forEachProduct([&](int x, int w, int out) { sums[out] += inputs[0].real(x) * inputs[1].real(w); });
  const char* layouts[][3] = {{"NCHW", "OIHW", "NCHW"}, {"NHWC", "HWIO", "NCHW"}, {"NCHW2c", "OIHW2i4o", "NCHW4c"}};
  for (const auto* layout : layouts) {
    const std::string call = fmt::format(
        R"(nn.conv2d({}, {}, {}, data_layout="{}", kernel_layout="{}", out_layout="{}", out_dtype="int32"))",
        inLayout("%a", "NCHW", layout[0]), inLayout("%b", "OIHW", layout[1]), kWindow, layout[0], layout[1], layout[2]);
    EXPECT_TRUE(gives(inLayout(call, layout[2], "NCHW"), inputs, {tensor(I32, {1, 8, 3, 5}, sums)})) << call;
  }
}

TEST(Convolutions, TransposeSendsEachProductBack) {
  const Tensors inputs{randomTensor(I32, {1, 8, 3, 5}, 1), randomTensor(I32, {8, 2, 3, 2}, 2)};
  std::vector<double> sums(120);
  forEachProduct([&](int x, int w, int out) { sums[x] += inputs[0].real(out) * inputs[1].real(w); });
  EXPECT_TRUE(gives(fmt::format("nn.conv2d_transpose(%a, %b, {}, output_padding=[1, 0])", kWindow), inputs,
                    {tensor(I32, {1, 4, 6, 5}, sums)}));
}

TEST(Convolutions, OtherRanksAndDepthwiseMultiplier) {
  EXPECT_TRUE(gives("nn.conv1d(%a, %b, groups=2, padding=[1, 0])",
                    {tensor(I32, {1, 2, 1}, {10, 100}), ramp(I32, {2, 2, 2})},
                    {tensor(I32, {1, 4, 1}, {10, 30, 500, 700})}));
  EXPECT_TRUE(gives("nn.conv3d(%a, %a)", {ramp(I32, {1, 1, 2, 2, 2})}, {tensor(I32, {1, 1, 1, 1, 1}, {140})}));
}

TEST(Convolutions, NameWhatDoesNotFit) {
  const Tensors inputs{ramp(F32, {1, 4, 5, 5}), ramp(F32, {6, 4, 3, 3})};
  const std::pair<const char*, const char*> cases[] = {
      {"groups=3", "groups=3 does not divide the 4"},
      {"groups=2", "must be 2, not 4"},
      {"strides=[0, 1]", "at least 1"},
      {"padding=[1, 1, 1]", "padding=[1, 1, 1]"},
      {"dilation=[3, 1]", "spans 7"},
      {"channels=5", "channels=5"},
      {"kernel_size=[3, 2]", "kernel_size=[3, 2]"},
      {"data_layout=\"NCHW4c\"", "does not fit the layout"},
      {"out_layout=\"NCHW4c\"", "blocks of 4"},
  };
  for (const auto& [attr, words] : cases)
    EXPECT_TRUE(refuses(fmt::format("nn.conv2d(%a, %b, {})", attr), inputs, words));
}

TEST(OperandTypes, FollowFromTheAttributes) {
  const auto inferred = [](const std::string& call) {
    const FunctionRef fn = function("%x: Tensor[(1, 8, 8, 6), float16], %w", call);
    return (*fn)[fn->params()[1]].type;
  };
  EXPECT_EQ(inferred(R"(nn.conv2d(%x, %w, channels=4, groups=2, kernel_size=[3, 1], data_layout="NHWC",
                                  kernel_layout="HWIO"))"),
            Type(F16, {3, 1, 3, 4}));
  EXPECT_EQ(inferred("nn.conv2d_transpose(%x, %w, channels=3, kernel_size=[2, 2])"), Type(F16, {8, 3, 2, 2}));
  EXPECT_EQ(inferred("nn.dense(%x, %w, units=5)"), Type(F16, {5, 6}));
  EXPECT_EQ(inferred("nn.matmul(%x, %w, units=5)"), Type(F16, {6, 5}));
  EXPECT_EQ(inferred("nn.bias_add(%x, %w)"), Type(F16, {8}));
  EXPECT_EQ(inferred("nn.layer_norm(%x, %w, %w)"), Type(F16, {6}));
}

TEST(Pooling, CountsTheRightCells) {
  const auto pools = [](const std::string& call, const std::vector<double>& expected) {
    return gives(call, {tensor(F32, {1, 1, 5}, {6, -12, 18, 24, 30})},
                 {tensor(F32, {1, 1, std::ssize(expected)}, expected)});
  };
  const std::string window = "(%a, pool_size=[3], strides=[3], padding=[2, 1], ceil_mode=True";
  EXPECT_TRUE(pools("nn.avg_pool1d" + window + ")", {6, 10, 30}));
  EXPECT_TRUE(pools("nn.avg_pool1d" + window + ", count_include_pad=True)", {2, 10, 15}));
  EXPECT_TRUE(pools("nn.avg_pool1d(%a, pool_size=[2], dilation=[3], padding=[1])", {18, 15, 9, 18}));
  EXPECT_TRUE(pools("nn.max_pool1d(%a, pool_size=[1], strides=[3], ceil_mode=True)",
                    {6, 24, std::numeric_limits<float>::lowest()}));
  EXPECT_TRUE(pools("nn.adaptive_avg_pool1d(%a, output_size=[3])", {-3, 10, 27}));
  EXPECT_TRUE(pools("nn.adaptive_max_pool1d(%a, output_size=[2])", {18, 30}));
  EXPECT_TRUE(gives(R"((nn.global_avg_pool2d(%a, layout="NHWC"), nn.max_pool2d(%a, pool_size=[2, 1], layout="NHWC")))",
                    {ramp(I32, {1, 2, 2, 1})}, {tensor(I32, {1, 1, 1, 1}, {1}), tensor(I32, {1, 1, 2, 1}, {2, 3})}));
}

TEST(Image, Resizes) {
  const auto resizes = [](const std::string& attrs, const std::vector<double>& expected) {
    return approximates(fmt::format("image.resize1d(%a, size=[{}], {})", expected.size(), attrs),
                        {tensor(F32, {1, 1, 3}, {0, 4, 16})}, {tensor(F32, {1, 1, std::ssize(expected)}, expected)});
  };
  const std::string corners = R"(coordinate_transformation_mode="align_corners", )";
  EXPECT_TRUE(resizes("", {0, 1, 3, 7, 13, 16}));
  EXPECT_TRUE(resizes(corners, {0, 2, 4, 10, 16}));
  EXPECT_TRUE(resizes(corners + R"(method="cubic")", {0, 1.25, 4, 10.25, 16}));
  EXPECT_TRUE(resizes(corners + R"(method="cubic", cubic_exclude=1)", {0, 20. / 17, 4, 180. / 17, 16}));
  EXPECT_TRUE(resizes(corners + R"(method="nearest_neighbor")", {0, 4, 4, 16, 16}));
  EXPECT_TRUE(
      resizes(corners + R"(method="nearest_neighbor", rounding_method="round_prefer_floor")", {0, 0, 4, 4, 16}));
  EXPECT_TRUE(resizes(R"(coordinate_transformation_mode="pytorch_half_pixel")", {0}));

  const Tensor wide = run("nn.upsampling(%a, scale_h=1f, scale_w=3.2857f)", {ramp(I32, {1, 1, 1, 14})})[0];
  ASSERT_EQ(wide.size(), 46);
  EXPECT_EQ(wide.integer(23), 7);
  EXPECT_TRUE(gives("image.resize(%a, size=[1, 1])", {ramp(F32, {1, 1, 2, 2})}, {tensor(F32, {1, 1, 1, 1}, {1.5})}));
}

TEST(Image, MovesBlocks) {
  const Tensors x{ramp(I32, {1, 8, 1, 1})};
  EXPECT_TRUE(gives("nn.depth_to_space(%a, block_size=2)", x, {tensor(I32, {1, 2, 2, 2}, {0, 2, 4, 6, 1, 3, 5, 7})}));
  EXPECT_TRUE(gives("nn.depth_to_space(%a, block_size=2, mode=\"CRD\")", x, {ramp(I32, {1, 2, 2, 2})}));
  EXPECT_TRUE(gives("nn.space_to_depth(nn.depth_to_space(%a, block_size=2), block_size=2)", x, x));
  EXPECT_TRUE(refuses("nn.depth_to_space(%a, block_size=3)", x, "8 channels"));
}

}  // namespace
}  // namespace irc::test
