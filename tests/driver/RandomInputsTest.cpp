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

}  // namespace
}  // namespace irc
