#include <algorithm>
#include <array>
#include <cmath>

#include "irc/support/Random.h"
#include "ops/Harness.h"

namespace irc::test {
namespace {

TEST(Quantize, RoundsThenShiftsThenSaturates) {
  const Tensors x{vec(F32, {-1.25, 0.25, 1.25, 100, -kInf, kNaN})};
  EXPECT_TRUE(gives("qnn.quantize(%a, 0.5f, 5, out_dtype=\"int8\")", x, {vec(I8, {2, 6, 8, 127, -128, 127})}));
  EXPECT_TRUE(gives("qnn.quantize(%a, 0.5f, 5, out_dtype=\"uint8\", rounding=\"TOEVEN\")", x,
                    {vec(U8, {3, 5, 7, 205, 0, 255})}));
  EXPECT_TRUE(
      gives("qnn.quantize(%a, 0.25f, 0, out_dtype=\"int32\")", x, {vec(I32, {-5, 1, 5, 400, INT32_MIN, INT32_MAX})}));
}

TEST(Quantize, TakesParametersAlongAnAxis) {
  const Tensor real = tensor(F32, {2, 2}, {1, 2, 4, 8});
  const Tensor q = tensor(U8, {2, 2}, {5, 7, 11, 12});
  const Tensor scales = vec(F32, {0.5, 4});
  const Tensor zeros = vec(I32, {3, 10});
  EXPECT_TRUE(gives("qnn.quantize(%a, %b, %c, axis=0, out_dtype=\"uint8\")", {real, scales, zeros}, {q}));
  EXPECT_TRUE(gives("qnn.dequantize(%a, %b, %c, axis=-2)", {q, scales, zeros}, {real}));
  EXPECT_TRUE(gives("qnn.requantize(%a, %b, %c, 0.25f, 7, axis=0)", {q, scales, zeros},
                    {tensor(U8, {2, 2}, {11, 15, 23, 39})}));
  EXPECT_TRUE(
      gives("qnn.dequantize(%a, 1000f, 1, out_dtype=\"float16\")", {vec(U8, {0, 255})}, {vec(F16, {-1000, 65504})}));
  EXPECT_TRUE(refuses("qnn.dequantize(%a, %b, 0)", {q, ramp(F32, {3})}, "each of 2 channels"));
}

TEST(Quantize, RefusesBadParameters) {
  const Tensors q{ramp(I8, {1, 2})};
  const auto with = [](const char* call, const char* scale) { return fmt::format(fmt::runtime(call), scale); };
  for (const char* call : {"qnn.dequantize(%a, {}, 0)", "qnn.requantize(%a, 1f, 0, {}, 0)", "qnn.exp(%a, {}, 0, 1f, 0)",
                           "qnn.add(%a, %a, 1f, 0, {}, 0, 1f, 0)"}) {
    for (const char* scale : {"inff", "nanf"}) EXPECT_TRUE(refuses(with(call, scale), q, "must be finite")) << call;
  }
  for (const char* call :
       {R"(qnn.quantize(1f, {}, 0, out_dtype="int8"))", "qnn.requantize(%a, 1f, 0, {}, 0)", "qnn.exp(%a, 1f, 0, {}, 0)",
        "qnn.mul(%a, %a, 1f, 0, 1f, 0, {}, 0)", "qnn.concatenate((%a,), (1f,), (0,), {}, 0)"}) {
    for (const char* scale : {"0f", "-0f"}) {
      EXPECT_TRUE(refuses(with(call, scale), q, "is 0, and quantizing divides by it")) << call;
    }
  }
  EXPECT_TRUE(refuses("qnn.dense(%a, %a, 1f, 1f, 0, 0)", q, "input_zero_point must be int32"));
  EXPECT_TRUE(refuses("qnn.rsqrt(%a, 1f, 0, 1f, 0)", {ramp(F32, {2})}, "int8 or uint8"));
}

TEST(Quantize, TakesZeroAndNegativeScales) {
  const Tensors q{vec(I8, {-3, 5, 9})};
  EXPECT_TRUE(gives("qnn.dequantize(%a, const([-0.5f, 0f, 2f]), 1)", q, {vec(F32, {2, 0, 16})}));
  EXPECT_TRUE(
      gives(R"(qnn.quantize(%a, -0.5f, 3, out_dtype="int8"))", {vec(F32, {1.25, -2, 99})}, {vec(I8, {0, 7, -128})}));
  EXPECT_TRUE(gives("qnn.requantize(%a, const([-0.75f, 0f, 3f]), 1, 2f, 10)", q, {vec(I8, {12, 10, 22})}));
  // Here the steps are (1.5, -1.5, -3).
  EXPECT_TRUE(gives("qnn.requantize(%a, 0.75f, 1, -2f, 10)", q, {vec(I8, {12, 9, 7})}));
  EXPECT_TRUE(gives(R"(qnn.requantize(%a, 0.75f, 1, -2f, 10, rounding="TONEAREST"))", q, {vec(I8, {12, 8, 7})}));
  EXPECT_TRUE(gives("qnn.add(%a, %a, -1f, 1, 0f, 2, 0.5f, 3)", q, {vec(I8, {11, -5, -13})}));
  EXPECT_TRUE(gives("qnn.mul(%a, %a, -1f, 1, 0.5f, 3, -2f, 4)", q, {vec(I8, {10, 6, 16})}));
  EXPECT_TRUE(gives("qnn.concatenate((%a, %a), (0f, -1f), (7, 1), 2f, 7)", q, {vec(I8, {7, 7, 7, 9, 5, 3})}));
}

TEST(QuantizedOps, ContractionsIgnoreTheirScales) {
  for (const char* scale : {"-12f", "0f", "nanf"}) {
    EXPECT_TRUE(gives(fmt::format("qnn.conv2d(%a, %a, 1, 2, {0}, {0})", scale), {tensor(I8, {1, 1, 1, 1}, {5})},
                      {tensor(I32, {1, 1, 1, 1}, {12})}));
  }
}

TEST(Requantize, RoundsOnce) {
  const Tensors q{vec(I32, {4, -2, 1000})};
  const auto requantizes = [&](const char* attrs, const std::vector<double>& expected) {
    return gives(fmt::format("qnn.requantize(%a, 1.5f, 1, 3f, 10, out_dtype=\"int8\", {})", attrs), q,
                 {vec(I8, expected)});
  };
  EXPECT_TRUE(requantizes("", {12, 9, 127}));
  EXPECT_TRUE(requantizes("rounding=\"TONEAREST\"", {12, 8, 127}));
  // In floats the zero point is added first, so that -1.5 has become 8.5.
  EXPECT_TRUE(requantizes("rounding=\"TONEAREST\", compute_dtype=\"float32\"", {12, 9, 127}));
  EXPECT_TRUE(gives("qnn.requantize(%a, 1e-20f, 0, 1e10f, 3)", q, {vec(I32, {3, 3, 3})}));
  EXPECT_TRUE(gives("fixed_point_multiply(%a, multiplier=1610612736, shift=1)", q, {vec(I32, {6, -3, 1500})}));
}

TEST(Requantize, RunTimeScalesGiveTheSameBits) {
  const Tensor q = randomTensor(I32, {500}, 1, -3e5, 3e5);
  for (const float from :
       {1e-30F, 1e-5F, 0.0123F, 0.0517F, 0.1034F, 0.051699996F, 7.3F, 0.0F, -0.0123F, -0.02585F, -7.3F}) {
    for (const char* rounding : {"UPWARD", "TONEAREST"}) {
      const auto call = [&](const std::string& scale) {
        return fmt::format("qnn.requantize(%a, {}, -3, 0.0517f, 8, rounding=\"{}\")", scale, rounding);
      };
      EXPECT_TRUE(gives(call("%b"), {q, Tensor::scalar(F32, from)}, run(call(fmt::format("{}f", from)), {q}))) << from;
    }
  }
}

TEST(QuantizedOps, RsqrtOfEveryByte) {
  std::vector<double> expected;
  for (int q = 0; q < 256; ++q) {
    const float level = std::round(1 / std::sqrt(static_cast<float>(q - 9) * 0.0791F) / 0.0158F) + 40;
    expected.push_back(q <= 9 ? 255 : std::min(level, 255.0F));
  }
  EXPECT_TRUE(gives("qnn.rsqrt(%a, 0.0791f, 9, 0.0158f, 40)", {ramp(U8, {256})}, {vec(U8, expected)}));
  EXPECT_TRUE(gives("qnn.hardswish(%a, 0.5f, 1, 0.125f, -2)", {vec(I8, {-9, -2, 9})}, {vec(I8, {-2, -5, 30})}));
}

TEST(QuantizedOps, BinaryOperatorsRoundEachSide) {
  // The sides are (0.5, 25) and (0.5, -30) steps of the output.
  const Tensors inputs{vec(I8, {3, 52}), vec(I8, {-1, -123})};
  const std::string operands = "(%a, %b, 1f, 2, 0.5f, -3, 2f, 100)";
  EXPECT_TRUE(gives("qnn.add" + operands, inputs, {vec(I8, {102, 95})}));
  EXPECT_TRUE(gives("qnn.subtract" + operands, inputs, {vec(I8, {100, 127})}));
  EXPECT_TRUE(gives("qnn.mul" + operands, inputs, {vec(I8, {101, -128})}));
  EXPECT_TRUE(gives("qnn.concatenate((%a, %b), (2f, 0.5f), (7, -3), 2f, 7)", inputs, {vec(I8, {3, 52, 8, -23})}));
  EXPECT_TRUE(
      refuses("qnn.concatenate((%a, %b), (2f, inff), (7, -3), 2f, 7)", inputs, "input_scales[1] must be finite"));
  EXPECT_TRUE(gives("qnn.avg_pool2d(%a, 2f, 1, 4f, 50, pool_size=[1, 2])", {tensor(U8, {1, 1, 1, 2}, {201, 255})},
                    {tensor(U8, {1, 1, 1, 1}, {163})}));
}

TEST(QuantizedOps, SumsRoundedOnceMatchTheFloatFormulaOnEveryPair) {
  const Tensor scales = randomTensor(F32, {8, 3}, 1, 0.004, 0.1);
  std::vector<std::array<double, 3>> cases = {
      {0.25, 0.5, 1},           {0.03, 0.01, 0.02},         {1, 1, 1e-4},      {1e-9, 1, 1}, {-0.0313, 0.0171, 0.043},
      {0.0313, 0.0171, -0.043}, {-0.0313, -0.0171, -0.043}, {0, 0.0171, 0.043}};
  for (int64_t k = 0; k < scales.size(); k += 3)
    cases.push_back({scales.real(k), scales.real(k + 1), scales.real(k + 2)});
  for (size_t k = 0; k < cases.size(); ++k) {
    const auto [a, b, result] = cases[k];
    const DType dtype = k % 3 == 0 ? I8 : U8;
    const Tensors inputs{ramp(U8, {256, 1}), ramp(U8, {256})};
    const std::string lhs = fmt::format("reinterpret(%a, dtype=\"{}\")", dtype);
    const char* op = k % 2 == 0 ? "add" : "subtract";
    const char* rounding = k % 4 < 2 ? "TOEVEN" : "TONEAREST";
    const Tensors expected =
        run(fmt::format("qnn.quantize({}(qnn.dequantize({}, {}f, 101), qnn.dequantize(%b, {}f, 7)), "
                        "{}f, 90, out_dtype=\"{}\", rounding=\"{}\")",
                        op, lhs, a, b, result, dtype, rounding),
            inputs);
    EXPECT_TRUE(gives(
        fmt::format("qnn.{}({}, %b, {}f, 101, {}f, 7, {}f, 90, rounding=\"{}\")", op, lhs, a, b, result, rounding),
        inputs, expected))
        << k;
  }
}

TEST(QuantizedOps, ContractionsSubtractZeroPoints) {
  const Tensors inputs{tensor(U8, {1, 2}, {255, 7}), tensor(I8, {2, 2}, {-128, 1, 2, 3}), vec(I32, {4, -6})};
  EXPECT_TRUE(gives("qnn.dense(%a, %b, 5, %c, 0.5f, 0.25f)", inputs, {tensor(I32, {1, 2}, {-33006, 2018})}));
  EXPECT_TRUE(
      gives("qnn.batch_matmul(expand_dims(%a, axis=0), expand_dims(%b, axis=0), 5, 4, 0.5f, 0.25f, transpose_b=True)",
            inputs, {tensor(I32, {1, 1, 2}, {-33006, -502})}));
  // Padding stands for the zero point, so it adds nothing.
  EXPECT_TRUE(gives(R"(qnn.conv2d(reshape(%a, newshape=[1, 1, 1, 2]), reshape(transpose(%b), newshape=[1, 1, 2, 2]),
                                  5, %c, 0.5f, 0.25f, padding=[0, 1, 0, 0], data_layout="NHWC", kernel_layout="HWIO"))",
                    inputs, {tensor(I32, {1, 1, 2, 2}, {0, 0, -33006, 2018})}));
}

TEST(Ltq, CountsThresholdsBelow) {
  EXPECT_TRUE(gives("ltq(%a, %b, 0.5f)", {vec(F32, {-kInf, 1, 1.5, 4, kInf, kNaN}), vec(F32, {1, 2, 2, 4})},
                    {vec(F32, {0, 0, 0.5, 1.5, 2, 0})}));
  EXPECT_TRUE(refuses("ltq(%a, %a, 0f, 1f, 1f, num_bits=2)", {ramp(F32, {4})}, "takes 3"));
  EXPECT_TRUE(refuses("ltq(%a, %a, 0f, 1f, 1f, num_bits=9)", {ramp(F32, {511})}, "from 1 to 8"));
}

TEST(Ltq, ThresholdsAreExactInFloat32) {
  for (int bits = 1; bits <= 8; ++bits) {
    const int count = (1 << bits) - 1;
    const Tensor widths = randomTensor(F32, {count}, bits, -0.05, 0.3);
    const float step = 1.7F * static_cast<float>(2.0 / count);
    std::vector<double> x;
    std::vector<double> expected;
    float threshold = 0;
    float previous = -0.3F;
    for (const float width : widths.elements<float>()) {
      const float half = std::max(width, 0.001F) / 2;
      threshold += previous + half;
      previous = half;
      for (const float value : {threshold, std::nextafter(threshold, INFINITY)}) {
        x.push_back(value / 4);
        const size_t below = x.size() / 2;
        expected.push_back(step * static_cast<float>(below));
      }
    }
    EXPECT_TRUE(gives(fmt::format("ltq(%a, %b, -0.3f, 4f, 1.7f, num_bits={})", bits), {vec(F32, x), widths},
                      {vec(F32, expected)}));
  }
}

}  // namespace
}  // namespace irc::test
