#include <gtest/gtest.h>

#include <cmath>

#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"
#include "irc/support/Compare.h"
#include "ops/Builtins.h"

namespace irc {
namespace {

/// `einsum` gets its operands as one tuple.
Tensor resultOf(const std::string& op, const std::vector<Tensor>& inputs, const Attrs& attrs = {}) {
  static const RegistryRef kOps = std::make_shared<const Registry>(builtinOps());
  Builder b(kOps);
  Values operands;
  for (const Tensor& input : inputs) operands.push_back(b.constant(input));
  if (op == "einsum") operands = {b.tuple(operands)};
  return interpret(*b.finish(b.call(op, operands, attrs)), {}).front();
}

Tensor integers(const Shape& shape, const Shape& values) { return Tensor::fromIntegers(DType::I64, shape, values); }

TEST(DerivedMath, AgreesWithTheCLibraryAtEveryScale) {
  const std::vector<std::pair<std::string, double (*)(double)>> functions{
      {"tan", std::tan},
      {"asin", std::asin},
      {"acos", std::acos},
      {"atan", std::atan},
      {"sinh", std::sinh},
      {"cosh", std::cosh},
      {"asinh", std::asinh},
      {"acosh", std::acosh},
      {"atanh", std::atanh},
      {"log1p", std::log1p},
      {"expm1", std::expm1},
      {"nn.elu", [](double x) { return x > 0 ? x : std::expm1(x); }},
      {"nn.softplus", [](double x) { return x > 40 ? x : std::log1p(std::exp(x)); }}};
  std::vector<double> points{std::nan("")};
  for (const double size :
       {0.0, 1e-30, 1e-8, 1e-3, 0.3, 0.6, 0.9999, 1.0, 1.0001, 2.5, 20.0, 89.0, 1e10, 3e38, HUGE_VAL}) {
    points.insert(points.end(), {size, -size});
  }
  for (const DType dtype : {DType::F32, DType::F64}) {
    const Tensor x = Tensor::fromReals(dtype, {std::ssize(points)}, points);
    const Tolerance tolerance{.relative = dtype == DType::F32 ? 1e-6 : 2e-15, .absolute = 1e-44};
    for (const auto& [name, exact] : functions) {
      std::vector<double> want;
      for (int64_t i = 0; i < x.size(); ++i) want.push_back(exact(x.real(i)));
      EXPECT_EQ(difference(resultOf(name, {x}), Tensor::fromReals(dtype, x.shape(), want), tolerance), "") << name;
    }
  }
}

TEST(DerivedMath, Atan2AgreesWithTheCLibraryInEveryQuadrant) {
  std::vector<double> points{std::nan("")};
  for (const double size : {0.0, 1e-30, 0.3, 1.0, 1.5, 3e38, HUGE_VAL}) points.insert(points.end(), {size, -size});
  const int64_t count = std::ssize(points);
  for (const DType dtype : {DType::F32, DType::F64}) {
    const Tensor x = Tensor::fromReals(dtype, {count}, points);
    std::vector<double> want;
    for (int64_t i = 0; i < count * count; ++i) want.push_back(std::atan2(x.real(i / count), x.real(i % count)));
    EXPECT_EQ(difference(resultOf("atan2", {x.reshaped({count, 1}), x}), Tensor::fromReals(dtype, {count, count}, want),
                         {.relative = dtype == DType::F32 ? 1e-6 : 2e-15, .absolute = 1e-44}),
              "");
  }
}

TEST(DerivedMath, PopcountCountsTheBitsOfEachWidth) {
  for (const DType dtype : {DType::I8, DType::U16, DType::I32, DType::I64}) {
    const Tensor got = resultOf("popcount", {Tensor::fromIntegers(dtype, {4}, Shape{0, 0x5a, -1, -128})});
    const int64_t bits = int64_t{8} * byteSize(dtype);
    EXPECT_EQ(difference(got, Tensor::fromIntegers(dtype, {4}, Shape{0, 4, bits, bits - 7})), "");
  }
}

TEST(DerivedMath, IntegerPowersAreExact) {
  const Tensor got =
      resultOf("integer_power", {integers({6}, {3, -3, 0, 2, -1, 2}), integers({6}, {39, 3, 0, -1, -3, 64})});
  EXPECT_EQ(difference(got, integers({6}, {4052555153018976267, -27, 1, 0, -1, 0})), "");
}

TEST(Einsum, BroadcastsTheEllipsisAndSortsAnImplicitResult) {
  const Tensor batch = integers({2, 1, 2}, {1, 2, 3, 4});
  const Tensor shared = integers({1, 2, 1}, {10, 100});
  EXPECT_EQ(difference(resultOf("einsum", {batch, shared}, {{"equation", "...mk, ...kn -> ...mn"}}),
                       integers({2, 1, 1}, {210, 430})),
            "");
  const Tensor square = integers({2, 2}, {1, 2, 3, 4});
  EXPECT_EQ(difference(resultOf("einsum", {square}, {{"equation", "ba"}}), integers({2, 2}, {1, 3, 2, 4})), "");
  EXPECT_EQ(resultOf("einsum", {square}, {{"equation", "ii"}}).integer(0), 5);
}

TEST(Einsum, RefusesAnEquationThatDoesNotFit) {
  const Tensor matrix(DType::F32, {2, 3});
  for (const char* equation : {"ij", "ij,jk", "ijk,ij", "ij,ij->k", "ij,ij->ii", "i.,ij", "......,ij", "...ijk,ij"}) {
    EXPECT_THROW(resultOf("einsum", {matrix, matrix}, {{"equation", equation}}), Error) << equation;
  }
}

}  // namespace
}  // namespace irc
