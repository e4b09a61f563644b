#include <cmath>
#include <set>

#include "OpenModelTest.h"

namespace irc {
namespace {

using testing::IsSubstring;

class RandomNodes : public OpenModelTest {
 protected:
  Executable compile(int threads = 1) const { return Compiler({.threads = threads}).compile(general); }
};

/// The mean of the elements' powers.
double moment(const Tensor& x, int power) {
  double sum = 0;
  for (int64_t i = 0; i < x.size(); ++i) sum += std::pow(x.real(i), power);
  return sum / static_cast<double>(x.size());
}

int64_t distinctValues(const std::vector<Tensor>& tensors) {
  std::set<double> values;
  for (const Tensor& x : tensors) {
    for (int64_t i = 0; i < x.size(); ++i) values.insert(x.real(i));
  }
  return std::ssize(values);
}

TEST_F(RandomNodes, HaveTheirDistributions) {
  open(R"(g () => (float u, float n, float b, int32 m) {
    u = RandomUniform<shape = [40000], low = 2.0, high = 5.0>()
    n = RandomNormalLike<mean = 1.0, scale = 2.0>(u)
    chances = Expand($0.25, $[40000])
    b = Bernoulli(chances)
    weights = Unsqueeze($[1.0, 0.0, 3.0], $[0])
    logits = Log(weights)
    m = Multinomial<sample_size = 40000>(logits)
  })");
  const Tensors draws = compile().run(Tensors());
  EXPECT_NEAR(moment(draws[0], 1), 3.5, 0.02);
  EXPECT_NEAR(moment(draws[0], 2), 13, 0.15);
  EXPECT_NEAR(moment(draws[1], 1), 1, 0.04);
  EXPECT_NEAR(moment(draws[1], 2), 5, 0.15);
  EXPECT_NEAR(moment(draws[1], 4), 73, 5);
  EXPECT_NEAR(moment(draws[2], 1), 0.25, 0.01);
  EXPECT_NEAR(moment(draws[3], 1), 1.5, 0.02);
  EXPECT_EQ(distinctValues({draws[3]}), 2);
}

TEST_F(RandomNodes, AreNewInEachCallAndAlikeInEachModel) {
  open("g (double[N] x) => (double y) { y = RandomUniformLike<seed = 3.0>(x) }");
  const Tensors x{Tensor(DType::F64, {20'000})};
  const Executable model = compile(), other = compile(2);
  const Tensor first = model.run(x)[0], second = model.run(x)[0];
  EXPECT_EQ(distinctValues({first, second}), 40'000);
  EXPECT_TRUE(other.run(x)[0].identical(first));
  EXPECT_TRUE(other.run(x)[0].identical(second));
  EXPECT_TRUE(interpret(*Compiler().parse(text).entry(), x)[0].identical(first));

  open("g (double[N] x) => (double y) { y = RandomUniformLike<seed = 4.0>(x) }");
  EXPECT_EQ(distinctValues({first, compile().run(x)[0]}), 40'000);
}

TEST_F(RandomNodes, DifferBetweenNodesStepsAndCallsOfAFunction) {
  open(R"(g (double[4] x) => (double a, double b, double c, double steps) {
    a = RandomUniformLike(x)
    b = local.Noise(x)
    c = local.Noise(x)
    steps = Loop<body = step (int64 i, bool go) => (bool on, double row) { on = Identity(go) row = local.Noise(x) }>($5)
  }
  <domain: "local", opset_import: ["" : 17]> Noise (v) => (w) { w = RandomUniformLike(v) })");
  EXPECT_EQ(distinctValues(compile().run(Tensors{Tensor(DType::F64, {4})})), 8 * 4);
}

TEST_F(RandomNodes, AreNeverComputedWhileTheModelIsRead) {
  parse(R"(g (float[2, 2] x) => (float y) {
    r = RandomUniform<shape = [1]>()
    axes = Cast<to = 7>(r)
    y = Unsqueeze(x, axes)
  })");
  EXPECT_PRED_FORMAT2(IsSubstring, "depends on random numbers", refusal());
}

}  // namespace
}  // namespace irc
