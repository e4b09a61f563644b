#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

#include "codegen/KernelBuilder.h"
#include "irc/interp/Interpreter.h"
#include "te/Print.h"

namespace irc::testing {
namespace {

using te::Op;

constexpr DType kAllTypes[] = {DType::Bool, DType::I8,  DType::I16, DType::I32,  DType::I64, DType::U8, DType::U16,
                               DType::U32,  DType::U64, DType::F16, DType::BF16, DType::F32, DType::F64};
constexpr int kEdgeCases = 48;
constexpr int kCount = kEdgeCases * kEdgeCases;

/// Values on which operations go wrong, then random ones.
Tensor edgeCases(DType dtype) {
  std::mt19937_64 random(static_cast<int>(dtype));
  if (isFloat(dtype)) {
    std::vector<double> values = {0,
                                  -0.0,
                                  1,
                                  -1,
                                  0.5,
                                  -0.5,
                                  1.5,
                                  -2.5,
                                  INFINITY,
                                  -INFINITY,
                                  NAN,
                                  127.5,
                                  -128.5,
                                  255.5,
                                  256,
                                  65504,
                                  65520,
                                  0x1p31,
                                  -0x1p31,
                                  0x1p32,
                                  0x1p63,
                                  -0x1p63,
                                  0x1p64,
                                  0x1p-24,
                                  0x1p-25,
                                  3e-8,
                                  1e-40,
                                  3e38,
                                  -32768.5,
                                  0.49999997,
                                  8388609,
                                  0x1p52 + 1,
                                  1e300,
                                  1e-320,
                                  0x1.0020000001p0,
                                  0x1.0100000001p0,
                                  2147483520,
                                  0.49999999999999994};
    while (values.size() < kEdgeCases) values.push_back(std::normal_distribution<>(0, 30)(random));
    return Tensor::fromReals(dtype, {kEdgeCases}, values);
  }
  std::vector<int64_t> values = {0, 1, -1, 2, -2, 3, -7, 7, 8, 15, 16, 31, 32, 63, 64, 2049, 0x1010001, 65520};
  for (const int bit : {7, 15, 31, 63}) {
    for (const uint64_t offset : {-1, 0, 1}) values.push_back(static_cast<int64_t>((uint64_t{1} << bit) + offset));
  }
  while (values.size() < kEdgeCases) values.push_back(static_cast<int64_t>(random()) >> random() % 64);
  return Tensor::fromIntegers(dtype, {kEdgeCases}, values);
}

/// Two tensors that hold every pair of edge cases.
std::vector<Tensor> allPairs(DType dtype) {
  const Tensor cases = edgeCases(dtype);
  std::vector<Tensor> pairs = {Tensor(dtype, {kCount}), Tensor(dtype, {kCount})};
  const int size = byteSize(dtype);
  for (int i = 0; i < kCount; ++i) {
    std::memcpy(&pairs[0].elements<char>()[i * size], &cases.elements<char>()[i / kEdgeCases * size], size);
    std::memcpy(&pairs[1].elements<char>()[i * size], &cases.elements<char>()[i % kEdgeCases * size], size);
  }
  return pairs;
}

/// Each operation that `x` and `y` accept, also with constant second operands, which take other paths.
te::Exprs exactOperations(const te::Expr& x, const te::Expr& y) {
  const DType dtype = x.dtype();
  te::Exprs all;
  const auto add = [&](std::initializer_list<Op> ops, const te::Expr& second) {
    for (const Op op : ops) all.push_back(second.defined() ? te::apply(op, x, second) : te::apply(op, x));
  };
  for (const DType to : kAllTypes) all.push_back(te::cast(to, x));
  add({Op::Min, Op::Max, Op::Eq, Op::Ne, Op::Lt, Op::Le}, y);
  if (isFloat(dtype)) {
    add({Op::Sqrt, Op::Floor, Op::Ceil, Op::Trunc, Op::Round, Op::RoundEven}, {});
    add({Op::Min, Op::Max}, te::constant(dtype, 1.5));
  } else {
    add({Op::And, Op::Or, Op::Xor}, y);
    add({Op::Not}, {});
  }
  if (dtype == DType::Bool) return all;
  add({Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Mod, Op::FloorDiv, Op::FloorMod}, y);
  add({Op::Neg, Op::Abs}, {});
  if (isFloat(dtype)) return all;
  add({Op::ShiftLeft, Op::ShiftRight}, y);
  for (const int divisor : {0, -1, 8, 7}) add({Op::Div, Op::FloorDiv, Op::FloorMod}, te::integer(dtype, divisor));
  return all;
}

/// One output for each of `results`, which are single operations on constants and on the elements of `inputs`.
loop::Kernel elementwise(const te::Exprs& inputs, const te::Exprs& results, int lanes, int64_t count) {
  KernelBuilder b(static_cast<int>(inputs.size()), static_cast<int>(results.size()));
  b.tasks(count / lanes, [&](loop::Id task) {
    const auto offset = [&](const te::Expr& e) { return b.scaled(task, lanes * byteSize(e.dtype())); };
    const auto operand = [&](const te::Expr& e) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (e.same(inputs[i])) return b.load(static_cast<int>(i), {e.dtype(), lanes}, offset(e));
      }
      if (isFloat(e.dtype())) return b.constant({e.dtype(), lanes}, e.real());
      return b.add({.opcode = loop::Opcode::Const, .type = {e.dtype(), lanes}, .bits = e.integer()});
    };
    int output = static_cast<int>(inputs.size());
    for (const te::Expr& result : results) {
      std::vector<loop::Id> args;
      if (result.op() != Op::Load) {
        for (const te::Expr& arg : result.args()) args.push_back(operand(arg));
      }
      b.store(output++, offset(result), args.empty() ? operand(result) : b.apply(result.op(), result.dtype(), args));
    }
  });
  return b.finish();
}

bool sameResult(Op op, const Tensor& got, const Tensor& want, int i) {
  const int size = byteSize(got.dtype());
  if (std::memcmp(&got.elements<char>()[i * size], &want.elements<char>()[i * size], size) == 0) return true;
  if (!isFloat(got.dtype())) return false;
  const bool signIsFree = op == Op::Min || op == Op::Max;
  return (std::isnan(got.real(i)) && std::isnan(want.real(i))) || (signIsFree && got.real(i) == want.real(i));
}

class ExactOperations : public ::testing::TestWithParam<DType> {};

TEST_P(ExactOperations, MatchTheInterpreter) {
  const std::vector<Tensor> inputs = allPairs(GetParam());
  const te::Tensor x("x", GetParam(), {kCount});
  const te::Tensor y("y", GetParam(), {kCount});
  const te::Expr i = te::axis("i", kCount);
  const te::Exprs operations = exactOperations(x({i}), y({i}));
  std::vector<Tensor> wanted;
  for (const te::Expr& e : operations) wanted.push_back(evaluate({{x, y}, {i}, e}, inputs));

  const std::vector<Machine> targets = runnableTargets();
  for (size_t t = 0; t < targets.size(); ++t) {
    for (const int lanes : t == 0 ? std::vector{1, 16} : std::vector{t % 2 == 0 ? 3 : 8}) {
      std::vector<Tensor> got;
      for (const te::Expr& e : operations) got.emplace_back(e.dtype(), Shape{kCount});
      runKernel(elementwise({x({i}), y({i})}, operations, lanes, kCount), targets[t], inputs, got);
      for (size_t k = 0; k < operations.size(); ++k) {
        int at = 0;
        while (at < kCount && sameResult(operations[k].op(), got[k], wanted[k], at)) ++at;
        EXPECT_EQ(at, kCount) << fmt::format("{} on {}, {} lanes: x = {}, y = {} gives {}, not {}",
                                             te::print(operations[k]), targets[t].cpu, lanes, inputs[0].real(at),
                                             inputs[1].real(at), got[k].real(at), wanted[k].real(at));
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(AllTypes, ExactOperations, ::testing::ValuesIn(kAllTypes),
                         [](const auto& info) { return std::string(dtypeName(info.param)); });

/// The end of a quantizer, which becomes one conversion: `round(x) + offset`, with or without NaN sent to the top.
struct Quantizer {
  DType dtype;
  Op rounding;
  double offset;
  bool nanIsHighest;

  loop::Id emit(KernelBuilder& b, loop::Id x) const {
    loop::Id level = b.apply(rounding, DType::F32, {x});
    if (offset != 0) level = b.apply(Op::Add, DType::F32, {level, b.constant(b.type(x), offset)});
    if (nanIsHighest) {
      const loop::Id top = b.constant(b.type(x), te::highest(dtype).real());
      level = b.apply(Op::Select, DType::F32, {b.apply(Op::Lt, DType::Bool, {level, top}), level, top});
    }
    return b.apply(Op::Cast, dtype, {level});
  }

  double expected(double x) const {
    const double top = te::highest(dtype).real();
    if (std::isnan(x)) return nanIsHighest ? top : 0;
    const double level = (rounding == Op::Round ? std::round(x) : std::nearbyint(x)) + offset;
    return std::clamp(std::trunc(level), te::lowest(dtype).real(), top);
  }
};

TEST(Quantizers, RoundShiftAndSaturateOnEveryTarget) {
  std::vector<Quantizer> quantizers;
  for (const DType dtype : {DType::I8, DType::U8, DType::I16, DType::U16}) {
    for (const double offset : {0.0, 7.0, -128.0, 0.5, 40000.0}) {
      quantizers.push_back({dtype, Op::RoundEven, offset, true});
      quantizers.push_back({dtype, Op::RoundEven, offset, false});
      quantizers.push_back({dtype, Op::Round, offset, true});
    }
  }
  const Tensor input(DType::F32, {1280});
  const std::span<float> x = input.elements<float>();
  for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i) / 2 - 320;
  std::memcpy(input.data(), edgeCases(DType::F32).data(), kEdgeCases * sizeof(float));

  const std::vector<Machine> targets = runnableTargets();
  for (size_t t = 0; t < targets.size(); ++t) {
    for (const int lanes : t == 0 ? std::vector{2, 8, 32} : std::vector{16}) {
      KernelBuilder b(1, static_cast<int>(quantizers.size()));
      std::vector<Tensor> got;
      b.tasks(input.size() / lanes, [&](loop::Id task) {
        const loop::Id real = b.load(0, {DType::F32, lanes}, b.scaled(task, int64_t{4} * lanes));
        for (const Quantizer& q : quantizers) {
          got.emplace_back(q.dtype, input.shape());
          b.store(static_cast<int>(got.size()), b.scaled(task, int64_t{lanes} * byteSize(q.dtype)), q.emit(b, real));
        }
      });
      runKernel(b.finish(), targets[t], {input}, got);
      for (size_t k = 0; k < got.size(); ++k) {
        for (int64_t i = 0; i < input.size(); ++i) {
          ASSERT_EQ(got[k].real(i), quantizers[k].expected(x[i]))
              << fmt::format("quantizer {} of {} on {}, {} lanes", k, x[i], targets[t].cpu, lanes);
        }
      }
    }
  }
}

TEST(Selects, ALeakyRectifierKeepsItsBitsForEverySlope) {
  const Tensor input = edgeCases(DType::F32);
  for (const float slope : {0.25F, 1.0F, 0.0F, 1.5F, -0.5F}) {
    KernelBuilder b(1, 1);
    const loop::Id x = b.load(0, {DType::F32, kEdgeCases}, b.index(0));
    const loop::Id positive = b.apply(Op::Lt, DType::Bool, {b.constant(b.type(x), 0), x});
    const loop::Id leaked = b.apply(Op::Mul, DType::F32, {b.constant(b.type(x), slope), x});
    b.store(1, b.index(0), b.apply(Op::Select, DType::F32, {positive, x, leaked}));
    const Tensor got(DType::F32, {kEdgeCases});
    runKernel(b.finish(), codegen::describeTarget(), {input}, {got});
    const Tensor want(DType::F32, {kEdgeCases});
    for (int i = 0; i < kEdgeCases; ++i) {
      const float value = input.elements<float>()[i];
      want.elements<float>()[i] = value > 0 ? value : slope * value;
      EXPECT_TRUE(sameResult(Op::Select, got, want, i)) << slope << " " << value;
    }
  }
}

TEST(Casts, ACountOfFlagsWrapsOnlyPastAByte) {
  const Tensor input = Tensor::fromIntegers(DType::I32, {8}, std::vector<int64_t>{0, 1, 2, 4, 7, 8, 9, 10});
  for (const int levels : {8, 9}) {
    KernelBuilder b(1, 1);
    const loop::Id x = b.load(0, {DType::I32, 8}, b.index(0));
    const auto flag = [&](int level) {
      return b.apply(Op::Cast, DType::I32, {b.apply(Op::Lt, DType::Bool, {b.constant(b.type(x), level), x})});
    };
    loop::Id count = flag(0);
    for (int level = 1; level < levels; ++level) {
      count =
          b.apply(Op::Add, DType::I32, {b.apply(Op::Mul, DType::I32, {count, b.constant(b.type(x), 2)}), flag(level)});
    }
    b.store(1, b.index(0), b.apply(Op::Cast, DType::U8, {count}));
    const Tensor got(DType::U8, {8});
    runKernel(b.finish(), codegen::describeTarget(), {input}, {got});
    for (int i = 0; i < 8; ++i) {
      const int unset = std::max(levels - static_cast<int>(input.real(i)), 0);
      EXPECT_EQ(got.real(i), ((1 << levels) - (1 << unset)) % 256);
    }
  }
}

/// The distance from the exact result, in steps between the float32 values there.
double ulps(float got, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(exact)) return std::isnan(got) ? 0 : INFINITY;
  if (std::isinf(rounded) || exact == 0)
    return got == rounded && std::signbit(got) == std::signbit(exact) ? 0 : INFINITY;
  return std::isnan(got) ? INFINITY : std::abs(got - exact) / std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
}

void expectWithinFourUlps(Op op, const std::vector<Tensor>& inputs, const std::function<double(double, double)>& exact,
                          const te::Expr& constant = {}) {
  const int64_t count = inputs[0].size();
  const te::Expr i = te::axis("i", count);
  te::Exprs elements;
  while (elements.size() < inputs.size()) elements.push_back(te::Tensor("x", DType::F32, {count})({i}));
  const te::Expr result = op == Op::Pow ? te::apply(op, elements[0], constant.defined() ? constant : elements.back())
                                        : te::apply(op, elements[0]);
  const std::span<float> x = inputs.front().elements<float>();
  const std::span<float> y = inputs.back().elements<float>();
  for (const Machine& target : runnableTargets()) {
    const Tensor output(DType::F32, {count});
    runKernel(elementwise(elements, {result}, 16, count), target, inputs, {output});
    const std::span<float> got = output.elements<float>();
    std::pair<double, int64_t> worst;
    for (int64_t k = 0; k < count; ++k) worst = std::max(worst, {ulps(got[k], exact(x[k], y[k])), k});
    const int64_t at = worst.second;
    EXPECT_LE(worst.first, 4) << fmt::format("{} on {} at {}, {} gives {}", te::print(result), target.cpu, x[at], y[at],
                                             got[at]);
  }
}

/// Edge cases, then in turn any bit pattern and a number around `spread`.
Tensor mathInputs(const Tensor& edges, double spread, int seed) {
  const Tensor values(DType::F32, {1 << 16});
  std::mt19937 random(seed);
  bool anyBits = false;
  for (float& value : values.elements<float>()) {
    anyBits = !anyBits;
    value = anyBits ? std::bit_cast<float>(static_cast<uint32_t>(random()))
                    : static_cast<float>(std::normal_distribution<>(0, spread)(random));
  }
  std::memcpy(values.data(), edges.data(), edges.bytes());
  return values;
}

TEST(MathFunctions, AreWithinFourUlps) {
  const auto check = [](Op op, double spread, double (*exact)(double)) {
    expectWithinFourUlps(op, {mathInputs(edgeCases(DType::F32), spread, 1)},
                         [&](double x, double) { return exact(x); });
  };
  check(Op::Exp, 50, [](double x) { return std::exp(x); });
  check(Op::Log, 2, [](double x) { return std::log(x); });
  check(Op::Tanh, 2, [](double x) { return std::tanh(x); });
  check(Op::Erf, 1.5, [](double x) { return std::erf(x); });
  check(Op::Sigmoid, 30, [](double x) { return 1 / (1 + std::exp(-x)); });
  check(Op::Sin, 1000, [](double x) { return std::sin(x); });
  check(Op::Cos, 1000, [](double x) { return std::cos(x); });
}

TEST(MathFunctions, ExpOfANegatedMagnitudeIsWithinFourUlps) {
  const Tensor input = mathInputs(edgeCases(DType::F32), 50, 1);
  const std::span<float> x = input.elements<float>();
  KernelBuilder b(1, 1);
  b.tasks(input.size() / 16, [&](loop::Id task) {
    loop::Id value = b.load(0, {DType::F32, 16}, b.scaled(task, 64));
    for (const Op op : {Op::Abs, Op::Neg, Op::Exp}) value = b.apply(op, DType::F32, {value});
    b.store(1, b.scaled(task, 64), value);
  });
  for (const Machine& target : runnableTargets()) {
    const Tensor output(DType::F32, input.shape());
    runKernel(b.finish(), target, {input}, {output});
    const std::span<float> got = output.elements<float>();
    for (size_t i = 0; i < x.size(); ++i) ASSERT_LE(ulps(got[i], std::exp(-std::abs(double{x[i]}))), 4) << x[i];
  }
}

TEST(MathFunctions, ReachTheirLimitsAndNeverPassThem) {
  const Tensor input(DType::F32, {1 << 15});
  const std::span<float> x = input.elements<float>();
  for (size_t i = 0; i < x.size(); ++i) x[i] = static_cast<float>(i) / 800 - 20;
  x.front() = -INFINITY;
  x.back() = INFINITY;
  const te::Expr element = te::Tensor("x", DType::F32, input.shape())({te::axis("i", input.size())});
  for (const Machine& target : runnableTargets()) {
    for (const Op op : {Op::Tanh, Op::Erf, Op::Sigmoid}) {
      const Tensor output(DType::F32, input.shape());
      runKernel(elementwise({element}, {te::apply(op, element)}, 16, input.size()), target, {input}, {output});
      const std::span<float> got = output.elements<float>();
      EXPECT_EQ(got.front(), op == Op::Sigmoid ? 0 : -1);
      EXPECT_EQ(got.back(), 1);
      EXPECT_EQ(*std::min_element(got.begin(), got.end()), got.front());
      EXPECT_EQ(*std::max_element(got.begin(), got.end()), got.back());
    }
  }
}

TEST(MathFunctions, PowFollowsTheCLibrary) {
  const std::vector<Tensor> edges = allPairs(DType::F32);
  const Tensor bases = mathInputs(edges[0], 2, 1);
  expectWithinFourUlps(Op::Pow, {bases, mathInputs(edges[1], 40, 2)},
                       [](double x, double y) { return std::pow(x, y); });
  for (const double exponent : {2.0, 3.0, 4.0, -1.0, 0.5, -0.5}) {
    expectWithinFourUlps(
        Op::Pow, {bases}, [&](double x, double) { return std::pow(x, exponent); }, te::constant(DType::F32, exponent));
  }
}

TEST(MathFunctions, Float64CallsTheCLibrary) {
  const Tensor input = edgeCases(DType::F64);
  const te::Expr x = te::Tensor("x", DType::F64, {kEdgeCases})({te::axis("i", kEdgeCases)});
  const std::vector<Tensor> got = {Tensor(DType::F64, {kEdgeCases}), Tensor(DType::F64, {kEdgeCases})};
  runKernel(elementwise({x}, {te::apply(Op::Erf, x), te::apply(Op::Sigmoid, x)}, 4, kEdgeCases),
            codegen::describeTarget(), {input}, got);
  for (int i = 0; i < kEdgeCases; ++i) {
    if (std::isnan(input.real(i))) continue;
    EXPECT_EQ(got[0].real(i), std::erf(input.real(i)));
    EXPECT_DOUBLE_EQ(got[1].real(i), 1 / (1 + std::exp(-input.real(i))));
  }
}

}  // namespace
}  // namespace irc::testing
