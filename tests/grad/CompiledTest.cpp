// The generated code of random backward passes, against the interpreter. IRC_GRADIENT_LAYERS says how many.

#include <fmt/format.h>

#include <array>
#include <cstdlib>
#include <random>
#include <string>
#include <vector>

#include "Lowering.h"
#include "grad/Differences.h"

namespace irc::test {
namespace {

/// Writes a layer on one tensor of rank 3, whose parameters are broadcast along random axes.
class RandomLayer {
 public:
  /// Sizes for its open extents; one call if it has none.
  std::vector<ExtentValues> calls{{}};

  explicit RandomLayer(uint64_t seed) : dice_(seed) {
    for (std::string& extent : shape_) extent = oneOf({"2", "5", "8", "13", "24", "37"});
    for (int axis = 0; axis < 3 && seed % 3 == 0; ++axis) {
      if (below(2) == 0) continue;
      const std::string name = shape_[axis] = fmt::format("n{}", axis);
      calls.resize(4);
      for (size_t call = 0; call < calls.size(); ++call) calls[call][name] = kOpenSizes[(call + axis * seed) % 4];
    }
  }

  std::string text() {
    std::vector<std::string> values{param(kAllAxes)};
    std::string body;
    for (int steps = 2 + below(4); steps > 0; --steps) {
      const std::string call = step(values.back(), oneOf(values));
      body += fmt::format("  let {} = {};\n", values.emplace_back(fmt::format("%v{}", steps)), call);
    }
    return fmt::format("def @main({}) {{\n{}  {}\n}}\n", fmt::join(params_, ", "), body, values.back());
  }

 private:
  static constexpr int kAllAxes = 7;
  static constexpr std::array<int64_t, 4> kOpenSizes = {1, 7, 16, 43};

  int below(int limit) { return static_cast<int>(dice_() % limit); }
  std::string oneOf(const std::vector<std::string>& choices) { return choices[dice_() % choices.size()]; }

  std::string param(const std::string& shape) {
    const std::string name = fmt::format("%p{}", params_.size());
    params_.push_back(fmt::format("{}: Tensor[({}), float64]", name, shape));
    return name;
  }

  /// `axes` has a bit for each that is not broadcast.
  std::string param(int axes) {
    const auto extent = [&](int axis) { return (axes >> axis & 1) != 0 ? shape_[axis] : "1"; };
    return param(fmt::format("{}, {}, {}", extent(0), extent(1), extent(2)));
  }

  std::string step(const std::string& x, const std::string& other) {
    const std::string axes = oneOf({"2", "2", "1", "0", "0, 2", "1, 2", "0, 1"});
    switch (below(10)) {
      case 0: return fmt::format("{}({}) + {}", oneOf({"tanh", "sigmoid", "nn.relu", "sin"}), x, other);
      case 1: return fmt::format("{0} * rsqrt(mean({0} * {0}, axis=[{1}], keepdims=True) + 1f64)", x, axes);
      case 2:
        return fmt::format("{0} - {1}({2}, axis=[{3}], keepdims=True)", x, oneOf({"max", "min", "mean"}), other, axes);
      case 3: return fmt::format("nn.softmax({}, axis={})", x, below(3));
      case 4:
        return fmt::format("{0} * take({1}, cast({0} * {0} * 9f64, dtype=\"int32\"))", x, param(oneOf({"3", "40"})));
      case 5: return fmt::format("{} * reverse({}, axis={})", x, other, below(3));
      default: {
        const std::string name = oneOf({"add", "multiply", "multiply", "maximum"});
        return fmt::format("{}({}, {})", name, x, param(below(kAllAxes + 1)));
      }
    }
  }

  std::mt19937_64 dice_;
  std::array<std::string, 3> shape_;
  std::vector<std::string> params_;
};

/// Gives whether the plan has a sweep.
bool checkLayer(int seed) {
  RandomLayer layer(seed);
  const std::string text = layer.text();
  SCOPED_TRACE(fmt::format("seed {}\n{}", seed, text));
  const Compiler compiler;
  const Module backward = gradientOfAll(moduleOf(text));
  const FunctionRef fn = compiler.optimise(compiler.settleExtents(backward)).entry();
  Machine target = irc::testing::runnableTarget(irc::testing::kAllCpus[seed % 4], 1 + seed / 4 % 3);
  // So that small tensors are cut into blocks as large ones are.
  target.l1Bytes = 1 << 10;
  target.l2Bytes = 8 << 10;
  target.forkJoinCycles = 100;
  irc::testing::Lowered lowered;
  lowered.program = schedule::lower(*fn, {.target = target, .remarks = &lowered.remarks});
  const Signature signature = Signature::of(*fn);
  const Executable code = Executable::compile(lowered.program, signature, target);
  for (const ExtentValues& call : layer.calls) {
    std::vector<Tensor> inputs;
    for (const auto& [name, type] : signature.inputs)
      inputs.push_back(irc::testing::random(type.with(call).shape(), type.dtype(), inputs.size()));
    const std::vector<Tensor> got = code.run(inputs);
    const std::vector<Tensor> wanted = compiler.interpret(backward, inputs);
    for (size_t i = 0; i < got.size(); ++i) EXPECT_EQ(difference(got[i], wanted[i], {1e-9, 1e-9}), "") << i;
  }
  return lowered.says("share one pass");
}

TEST(Compiled, BackwardPassesAreTheInterpretersWhenCutIntoBlocks) {
  const char* asked = std::getenv("IRC_GRADIENT_LAYERS");
  const int count = asked != nullptr ? std::stoi(asked) : 16;
  int swept = 0;
  for (int seed = 0; seed < count; ++seed) EXPECT_NO_THROW(swept += checkLayer(seed) ? 1 : 0) << "seed " << seed;
  EXPECT_GT(swept, count / 2);
}

}  // namespace
}  // namespace irc::test
