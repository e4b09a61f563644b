// Nodes on 16-bit floats, and on operands of several dtypes, lose nothing but the last rounding.

#include <cmath>

#include "OnnxModelTest.h"
#include "irc/support/Random.h"

namespace irc {
namespace {

using enum DType;

Tensor filled(DType dtype, const Shape& shape, double value) {
  return Tensor::fromReals(dtype, shape, std::vector(elementCount(shape), value));
}

Tensor converted(const Tensor& tensor, DType dtype) {
  std::vector<double> values(tensor.size());
  for (int64_t i = 0; i < tensor.size(); ++i) values[i] = tensor.real(i);
  return Tensor::fromReals(dtype, tensor.shape(), values);
}

class OnnxPrecision : public OnnxModelTest {};

class OnnxHalves : public OnnxModelTest, public testing::WithParamInterface<DType> {
 protected:
  Tensor between(double low, double high, const Shape& shape) {
    return randomTensor(GetParam(), shape, ++seed_, low, high);
  }
  Tensor within(double bound, const Shape& shape) { return between(-bound, bound, shape); }

  /// Expects what the node gives on float32 copies of the inputs, rounded.
  void expectRoundedOnce(const std::string& node, std::vector<Tensor> inputs) {
    const Tensor got = resultOf(node, inputs);
    for (Tensor& input : inputs) {
      if (isHalf(input.dtype())) input = converted(input, F32);
    }
    const Tensor want = converted(resultOf(node, inputs), GetParam());
    EXPECT_EQ(difference(got, want, {.relative = 0, .absolute = 0}), "") << node;
    for (int64_t i = 0; i < want.size(); ++i) ASSERT_TRUE(std::isfinite(want.real(i))) << node;
  }

 private:
  uint64_t seed_ = 0;
};

TEST_P(OnnxHalves, Normalizations) {
  const Tensor x = within(9000, {2, 4, 3, 20});
  const Tensor gain = between(0.5, 2, {4});
  const Tensor shift = within(1, {4});
  for (const char* node :
       {"LpNormalization<p = 1>(a)", "LpNormalization(a)", "MeanVarianceNormalization(a)", "LRN<size = 3>(a)"}) {
    expectRoundedOnce(node, {x});
  }
  expectRoundedOnce("LpNormalization(a)", {within(1e-4, {3, 20})});
  expectRoundedOnce("InstanceNormalization(a, b, c)", {x, gain, shift});
  expectRoundedOnce("GroupNormalization<num_groups = 2>(a, b, c)", {x, gain, shift});
  expectRoundedOnce("LayerNormalization(a, b)", {x, within(2, {20})});
  expectRoundedOnce("RMSNormalization(a, b)", {x, within(2, {20})});
  const std::vector<Tensor> batch{x, gain, shift, filled(F32, {4}, 1000.3), filled(F32, {4}, 9e6)};
  expectRoundedOnce("BatchNormalization(a, b, c, d, e)", batch);
  expectRoundedOnce("BatchNormalization<training_mode = 1>(a, b, c, d, e)", batch);
}

TEST_P(OnnxHalves, Reductions) {
  for (const char* node : {"ReduceL2(a)", "ReduceLogSum(a)", "ReduceLogSumExp(a)", "ReduceMean(a)",
                           "GlobalAveragePool(a)", "AveragePool<kernel_shape = [3, 3]>(a)"}) {
    expectRoundedOnce(node, {between(5e3, 1.5e4, {1, 2, 3, 3})});
  }
  expectRoundedOnce("ReduceSumSquare(a)", {within(1e-4, {5000})});
  const auto large = [&] { return between(4e4, 5e4, {50}); };
  expectRoundedOnce("Mean(a, b, c)", {large(), large(), large()});
  expectRoundedOnce("Sum(a, b, c)", {large(), large(), between(-5e4, -4e4, {50})});
}

TEST_P(OnnxHalves, LossesOfManyRows) {
  constexpr int64_t kRows = 30'000;
  const std::vector<Tensor> inputs{between(-5, -2, {kRows, 4}), randomTensor(I64, {kRows}, 0, 0, 4),
                                   between(3, 9, {4})};
  expectRoundedOnce("SoftmaxCrossEntropyLoss(a, b, c)", inputs);
  expectRoundedOnce("NegativeLogLikelihoodLoss<ignore_index = 1>(a, b, c)", inputs);
}

TEST_P(OnnxHalves, ProductsWithScalesAndBiases) {
  const Tensor bias = filled(GetParam(), {4}, -6e4);
  expectRoundedOnce("Gemm<alpha = 0.00001, beta = 0.001>(a, b, c)", {within(900, {5, 16}), within(900, {16, 4}), bias});
  expectRoundedOnce("Gemm<alpha = 1000000.0, transB = 1>(a, b)", {within(1e-3, {5, 16}), within(1e-3, {4, 16})});
  const Tensor image = between(130, 150, {1, 4, 3, 3});
  expectRoundedOnce("Conv(a, b, c)", {image, between(130, 150, {4, 4, 1, 1}), bias});
  expectRoundedOnce("ConvTranspose(a, b, c)", {image, between(130, 150, {4, 4, 1, 1}), bias});
  const Shape heads{1, 2, 5, 8};
  expectRoundedOnce("Attention<scale = 0.00001>(a, b, c)", {within(400, heads), within(400, heads), within(1, heads)});
  expectRoundedOnce("RotaryEmbedding(a, b, c)", {within(400, heads), within(1, {1, 5, 4}), within(1, {1, 5, 4})});
}

TEST_P(OnnxHalves, RecurrentLayersKeepTheirStateWide) {
  for (const auto& [type, gates] : {std::pair("RNN", 1), std::pair("GRU", 3), std::pair("LSTM", 4)}) {
    const int64_t width = int64_t{gates} * 3;
    expectRoundedOnce(fmt::format("{}<hidden_size = 3>(a, b, c)", type),
                      {within(1, {6, 2, 4}), within(1, {1, width, 4}), within(1, {1, width, 3})});
  }
}

TEST_P(OnnxHalves, ActivationsKeepTheirAttributes) {
  for (const char* node :
       {"Celu<alpha = 100000.0>(a)", "Selu(a)", "Elu<alpha = 0.3>(a)", "LeakyRelu<alpha = 0.0000001>(a)",
        "Shrink<bias = 100.03>(a)", "Swish<alpha = 1.702>(a)", "HardSigmoid<alpha = 0.003>(a)"}) {
    expectRoundedOnce(node, {within(200, {500})});
  }
  expectRoundedOnce("ThresholdedRelu<alpha = 0.9999>(a)", {filled(GetParam(), {1}, 1)});
}

INSTANTIATE_TEST_SUITE_P(, OnnxHalves, testing::Values(F16, BF16),
                         [](const auto& info) { return std::string(dtypeName(info.param)); });

TEST_F(OnnxPrecision, PowKeepsItsExponent) {
  const auto power = [&](DType baseType, double base, DType exponentType, double exponent) {
    const Tensor result =
        resultOf("Pow(a, b)", {Tensor::scalar(baseType, base), Tensor::scalar(exponentType, exponent)});
    EXPECT_EQ(result.dtype(), baseType);
    return result.real(0);
  };
  EXPECT_EQ(power(F16, 2, F32, 10.003), 1026);
  EXPECT_EQ(power(F16, -1, I32, 2049), -1);
  EXPECT_EQ(power(BF16, -1, I16, 257), -1);
  EXPECT_EQ(power(F32, -1, I64, 0x1p24 + 1), -1);
  EXPECT_EQ(power(F32, 2, F64, 100.000001), static_cast<float>(std::pow(2, 100.000001)));
  EXPECT_EQ(power(I32, 0, I64, 0x1p32), 0);
  EXPECT_EQ(power(I32, 9, F32, 0.5), 3);
}

TEST_F(OnnxPrecision, PowWidensNothingForAConstantThatFits) {
  parse("g (float[2] x) => (float[2] y) { two = Constant<value = int64 {2}>()  y = Pow(x, two) }");
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "power(%x, 2f)", printed());
}

TEST_F(OnnxPrecision, WiderOperandsAreNotNarrowed) {
  const Tensor one = filled(F32, {1}, 1);
  parseNode("BatchNormalization(a, b, b, c, d)",
            {filled(F32, {1, 1}, 1e30), one, filled(F64, {1}, -1e30), filled(F64, {1}, 1e60)});
  expectResult(filled(F32, {1, 1}, 3));
  parseNode("RMSNormalization<stash_type = 11>(a, b)", {filled(F32, {1, 1}, 1e30), one});
  expectResult(filled(F32, {1, 1}, 1));
  parseNode("GridSample<align_corners = 1>(a, b)",
            {floats({1, 1, 1, 2}, {1e9, 0}), Tensor::fromReals(F64, {1, 1, 1, 2}, std::vector{1 - 2e-9, 0.0})});
  expectResult(filled(F32, {1, 1, 1, 1}, 1));
}

TEST_F(OnnxPrecision, QuantizeLinearDividesAsItsOpsetSays) {
  const std::vector<Tensor> inputs{filled(F16, {1}, 1000), Tensor::scalar(F16, 0.09375), Tensor::scalar(I16, 0)};
  EXPECT_EQ(resultOf("QuantizeLinear(a, b, c)", inputs, 21).integer(0), 10667);
  EXPECT_EQ(resultOf("QuantizeLinear(a, b, c)", inputs, 23).integer(0), 10664);
}

}  // namespace
}  // namespace irc
