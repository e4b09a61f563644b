#include <gtest/gtest.h>

#include <cmath>
#include <string>

#include "irc/driver/Inputs.h"
#include "irc/irc.h"

namespace irc {
namespace {

constexpr const char* kDefinitions = R"(
  op my.entropy(%p: Tensor[S, T]) -> Tensor[S, T] { compute [i...] { %p[i...] * log(%p[i...]) } }
  def @root(%v: Tensor[(16, 16), float32]) { sqrt(%v) })";

/// A formula of `%a` and `%b`, run on made-up inputs.
struct RandomRun {
  explicit RandomRun(const std::string& body) {
    const Compiler compiler;
    const Module module = compiler.parse(
        fmt::format("{0} def @main(%a: {1}, %b: {1}) {{ {2} }}", kDefinitions, "Tensor[(16, 16), float32]", body));
    inputs = Inputs().arguments(*compiler.entry(module), 0);
    result = compiler.interpret(module, inputs).at(0);
  }

  bool isFinite() const {
    for (int64_t i = 0; i < result.size(); ++i) {
      if (!std::isfinite(result.real(i))) return false;
    }
    return true;
  }

  bool isOrdinary(size_t input) const { return inputs[input].identical(randomTensor(DType::F32, {16, 16}, input)); }

  std::vector<Tensor> inputs;
  Tensor result;
};

TEST(RandomInputs, StayInTheDomainsOfRootsAndLogarithms) {
  for (const char* body :
       {"%a / sqrt(%b + 1e-5f)", "%a * rsqrt(transpose(reshape(%b, newshape=[16, 16])))", "power(%a + 1e-3f, -0.5f)",
        "power(%a, %b)", "log(%a) + log(1f - %a)", "log(%a * -2f)", "sqrt(%a - %b)", "log(%a / %b)", "log(2f / %a)",
        "acosh(%a)", "asin(%a * 3f)", "log(sum(%a, axis=[1]))", "log(nn.dense(%a, %b))", "log(maximum(%a, %b))",
        "log(clip(%a, a_min=-5f, a_max=5f))", "log(concatenate((%a, %b)))", R"(sqrt(cast(%a, dtype="float16")))",
        "my.entropy(%a)", "@root(%b)"}) {
    EXPECT_TRUE(RandomRun(body).isFinite()) << body;
  }
}

TEST(RandomInputs, KeepBothSignsWhereTheyCan) {
  for (const char* body : {"%a / sqrt(%b + 1e-5f)", "sqrt(sum(%a * %a) + 1e-5f)", "sqrt(mean(power(%a, 2f)))",
                           "sqrt((%a - mean(%a)) * (%a - mean(%a)))", "log(abs(%a))", "log(%a + 2f)", "log1p(%a)",
                           "sqrt(nn.relu(%a))", "nn.log_softmax(%a)", "nn.softplus(%a)", "asin(%a)",
                           "nn.layer_norm(%a, take(%b, 0, axis=0), take(%b, 1, axis=0))"}) {
    EXPECT_TRUE(RandomRun(body).isOrdinary(0)) << body;
  }
}

std::vector<Shape> madeUpShapes(const std::string& text, const LoadOptions& options = {}, const Inputs& given = {}) {
  std::vector<Shape> shapes;
  for (const Tensor& input : given.arguments(*Compiler().parse(text, options).entry(), 0))
    shapes.push_back(input.shape());
  return shapes;
}

TEST(RandomInputs, HaveTypicalSizesWhereNothingDecidesAnExtent) {
  const std::string text = "def @main(%x: Tensor[(batch, length), float32], %y: Tensor[(length), float32]) { %x + %y }";
  EXPECT_EQ(madeUpShapes(text), (std::vector<Shape>{{1, 128}, {128}}));
  EXPECT_EQ(madeUpShapes(text, {.extents = {{"length", Extent::named("length", 2, 50)}}}),
            (std::vector<Shape>{{1, 50}, {50}}));
  Inputs given;
  given.add("y", Tensor(DType::F32, {7}), "y.npy");
  EXPECT_EQ(madeUpShapes(text, {}, given), (std::vector<Shape>{{1, 7}, {7}}));
}

TEST(RandomInputs, MeetRequirements) {
  Inputs given;
  given.add("y", Tensor(DType::F32, {7}), "y.npy");
  EXPECT_EQ(madeUpShapes("def @main(%x: Tensor[(n), float32], %y: Tensor[(m), float32]) { %x + %y }", {}, given),
            (std::vector<Shape>{{7}, {7}}));
}

TEST(RandomInputs, FollowValuesIntoLoops) {
  const Compiler compiler;
  const Module module = compiler.parse(R"(
    def @step(%i: int64, %total: float32, %v: float32, %row: int64, %table: Tensor[(3), float32]) {
      (%total + log(%v) + take(%table, check_indices(%row, extents=[3])),)
    }
    def @main(%v: Tensor[(n), float32], %rows: Tensor[(n), int64], %table: Tensor[(3), float32]) {
      loop(@step, 0f, %v, %rows, %table, steps=n, carried=1, scanned=2)
    })");
  const std::vector<Tensor> inputs = Inputs().arguments(*module.entry(), 0);
  EXPECT_TRUE(std::isfinite(compiler.interpret(module, inputs).at(0).real(0)));
}

}  // namespace
}  // namespace irc
