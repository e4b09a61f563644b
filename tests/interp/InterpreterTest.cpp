#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "irc/interp/Interpreter.h"
#include "irc/ir/Builder.h"
#include "irc/support/Compare.h"
#include "irc/support/Random.h"
#include "ops/Builtins.h"

namespace irc {
namespace {

using te::Expr;
using te::Op;
using enum DType;

Tensor valueOf(const Expr& e) { return evaluate({{}, {}, e}, {}); }

int64_t onIntegers(Op op, DType dtype, int64_t a, int64_t b) {
  return valueOf(te::apply(op, te::integer(dtype, a), te::integer(dtype, b))).integer(0);
}

double onFloats(Op op, DType dtype, double a, double b) {
  return valueOf(te::apply(op, te::constant(dtype, a), te::constant(dtype, b))).real(0);
}

TEST(Scalars, IntegersWrapAndNeverTrap) {
  struct Case {
    Op op;
    DType dtype;
    int64_t a, b, expected;
  };
  // clang-format off
  const Case cases[] = {
      {Op::Add, I8, 127, 1, -128},                  {Op::Sub, U16, 0, 1, 65535},
      {Op::Mul, I64, INT64_MAX, 2, -2},             {Op::Max, U64, -1, 5, -1},
      {Op::Div, I32, -7, 2, -3},                    {Op::Mod, I32, -7, 2, -1},
      {Op::FloorDiv, I32, -7, 2, -4},               {Op::FloorMod, I32, -7, 2, 1},
      {Op::FloorDiv, I32, 7, -2, -4},               {Op::FloorMod, I32, 7, -2, -1},
      {Op::Div, I32, -7, 0, 0},                     {Op::Mod, I32, -7, 0, -7},
      {Op::FloorDiv, U8, 7, 0, 0},                  {Op::FloorMod, U8, 7, 0, 7},
      {Op::Div, I64, INT64_MIN, -1, INT64_MIN},     {Op::Mod, I64, INT64_MIN, -1, 0},
      {Op::FloorDiv, I8, -128, -1, -128},           {Op::Div, U64, -1, 2, INT64_MAX},
      {Op::ShiftLeft, I8, 3, 7, -128},              {Op::ShiftLeft, I32, 1, 32, 0},
      {Op::ShiftLeft, I64, 1, -1, 0},               {Op::ShiftRight, I16, -5, 1, -3},
      {Op::ShiftRight, I16, -5, 16, -1},            {Op::ShiftRight, I64, 5, -1, 0},
      {Op::ShiftRight, U64, -1, 63, 1},             {Op::ShiftRight, U64, -1, 64, 0},
      {Op::Lt, U64, 1, -1, 1},                      {Op::Xor, Bool, 1, 1, 0},
  };
  // clang-format on
  for (const Case& c : cases) EXPECT_EQ(onIntegers(c.op, c.dtype, c.a, c.b), c.expected) << "case " << &c - cases;
  EXPECT_EQ(valueOf(te::apply(Op::Abs, te::lowest(I32))).integer(0), INT32_MIN);
  EXPECT_EQ(valueOf(!te::integer(Bool, 1)).integer(0), 0);
}

TEST(Scalars, FloatsFollowNumPy) {
  for (const DType dtype : {F16, BF16, F32, F64}) {
    for (const Op op : {Op::Min, Op::Max}) {
      EXPECT_TRUE(std::isnan(onFloats(op, dtype, NAN, 1)));
      EXPECT_TRUE(std::isnan(onFloats(op, dtype, 1, NAN)));
    }
    EXPECT_EQ(onFloats(Op::Ne, dtype, NAN, NAN), 1);
    EXPECT_EQ(onFloats(Op::Le, dtype, NAN, NAN), 0);
    EXPECT_EQ(onFloats(Op::Mod, dtype, -7.5, 2), -1.5);
    EXPECT_EQ(onFloats(Op::FloorDiv, dtype, -7.5, 2), -4);
    EXPECT_EQ(onFloats(Op::FloorMod, dtype, -7.5, 2), 0.5);
    EXPECT_EQ(valueOf(te::apply(Op::Sigmoid, te::constant(dtype, -INFINITY))).real(0), 0);
  }
  EXPECT_EQ(valueOf(te::constant(F16, 2048) + 1 + 1).real(0), 2048);
}

TEST(Scalars, CastsSaturateFromFloatsAndWrapFromIntegers) {
  const auto converted = [](double value, DType to) {
    return valueOf(te::cast(to, te::constant(F32, value))).integer(0);
  };
  EXPECT_EQ(converted(-1.9, I8), -1);
  EXPECT_EQ(converted(-1.9, U8), 0);
  EXPECT_EQ(converted(300, I8), 127);
  EXPECT_EQ(converted(NAN, I32), 0);
  EXPECT_EQ(converted(NAN, Bool), 1);
  EXPECT_EQ(converted(0x1p63, I64), INT64_MAX);
  EXPECT_EQ(converted(-INFINITY, I64), INT64_MIN);
  EXPECT_EQ(converted(0x1p63, U64), INT64_MIN);
  EXPECT_EQ(valueOf(te::cast(I8, te::integer(I32, 300))).integer(0), 44);
  EXPECT_EQ(valueOf(te::cast(F32, te::highest(U64))).real(0), 0x1p64);
  // Rounding to float32 first would make this a tie.
  EXPECT_EQ(valueOf(te::cast(F16, te::constant(F64, 2049 + 1e-9))).real(0), 2050);
}

TEST(Scalars, ReinterpretKeepsSignallingNaNs) {
  EXPECT_EQ(valueOf(te::reinterpret(I32, te::reinterpret(F32, te::integer(I32, 0x7f800001)))).integer(0), 0x7f800001);
  EXPECT_EQ(valueOf(te::reinterpret(I16, te::reinterpret(F16, te::integer(I16, -1023)))).integer(0), -1023);
}

TEST(Computes, ReductionsMayNestAndShareAnAxis) {
  const te::Tensor x("x", I32, {300, 3});
  const Tensor data = randomTensor(I32, x.shape(), 1);
  const Expr i = te::axis("i", 300);
  const Expr k = te::axis("k", 3);
  const Expr spread = te::sum({k}, x({i, k}) * te::reduce(Op::Max, {k}, x({i, k})) + te::cast(I32, k));
  const Tensor result = evaluate({{x}, {i}, spread}, {&data, 1});
  for (int row = 0; row < 300; ++row) {
    const auto v = data.elements<int32_t>().subspan(3 * row, 3);
    EXPECT_EQ(result.integer(row), (v[0] + v[1] + v[2]) * std::max({v[0], v[1], v[2]}) + 3);
  }
}

TEST(Computes, LongSumsStayAccurate) {
  const Expr k = te::axis("k", 100'000);
  EXPECT_EQ(valueOf(te::sum({k}, te::constant(F32, 0.1))).real(0), 10'000);
  EXPECT_EQ(valueOf(te::reduce(Op::Mul, {te::axis("none", 0)}, te::constant(F32, 3))).real(0), 1);
}

TEST(Computes, ReadOnlyThePickedSideAndAtAnyAlignment) {
  const te::Tensor x("x", F64, {1});
  char bytes[sizeof(double) + 1];
  const double value = 2.5;
  std::memcpy(bytes + 1, &value, sizeof(value));
  const Tensor data = Tensor::view(F64, {1}, bytes + 1);
  const Expr i = te::axis("i", 3);
  const Expr far = (i - 1) * (int64_t{1} << 40);
  const Tensor result = evaluate({{x}, {i}, te::padded(x, {far}, te::constant(F64, -1))}, {&data, 1});
  EXPECT_EQ(difference(result, Tensor::fromReals(F64, {3}, std::vector{-1.0, 2.5, -1.0})), "");
}

TEST(Computes, SharedSubexpressionsAreEvaluatedOnce) {
  const Expr i = te::axis("i", 2);
  Expr e = i + 1;
  for (int level = 0; level < 60; ++level) e = te::select(i < 1, e + e, e + 1);
  const Tensor result = evaluate({{}, {i}, e}, {});
  EXPECT_EQ(result.integer(0), int64_t{1} << 60);
  EXPECT_EQ(result.integer(1), 62);
}

RegistryRef registry() {
  static const RegistryRef ops = std::make_shared<const Registry>(builtinOps());
  return ops;
}

TEST(Graphs, HaveCallsTuplesAndBranches) {
  Builder inner(registry());
  const Value x = inner.param("x", {I32, {}});
  const FunctionRef both = inner.finish(inner.tuple({inner.tuple({x, x}), inner.call("negative", {x})}));

  Builder b(registry());
  const Value pair = b.param("pair", Type::tuple({{Bool, {}}, {I32, {}}}));
  const Value results = b.call(both, {b.field(pair, 1)});
  const FunctionRef fn = b.finish(b.ifElse(b.field(pair, 0), b.field(results, 1), b.field(b.field(results, 0), 1)));
  for (const bool negate : {false, true}) {
    const std::vector<Tensor> inputs{Tensor::scalar(Bool, negate ? 1 : 0), Tensor::scalar(I32, 7)};
    std::vector<Type> seen;
    const auto observe = [&](Value value, std::span<const Tensor> tensors) {
      EXPECT_EQ(tensors.size(), (*fn)[value].type.leaves().size());
      seen.push_back((*fn)[value].type);
    };
    EXPECT_EQ(interpret(*fn, inputs, observe).at(0).integer(0), negate ? -7 : 7);
    // The side that is not taken has one node or two.
    EXPECT_EQ(seen.size(), fn->nodes().size() - (negate ? 2 : 1));
  }
}

TEST(Graphs, CallExternalKernels) {
  Registry ops = builtinOps();
  ops.add({.name = "my.twice",
           .inputs = {"x"},
           .infer = [](const Call& c) { return c.type(0); },
           .external = [](const Call&) -> ExternalKernel {
             return [](const void* const* in, void* const* out) {
               *static_cast<int32_t*>(out[0]) = 2 * *static_cast<const int32_t*>(in[0]);
             };
           }});
  Builder b(std::make_shared<const Registry>(std::move(ops)));
  EXPECT_EQ(interpret(*b.finish(b.call("my.twice", {b.scalar(I32, 21)})), {}).at(0).integer(0), 42);
}

TEST(Graphs, NameWhatIsMissing) {
  const auto message = [](const Function& fn, const std::vector<Tensor>& inputs) -> std::string {
    try {
      interpret(fn, inputs);
    } catch (const Error& failure) {
      return failure.diagnostic().message;
    }
    return "";
  };
  Builder b(registry());
  const FunctionRef identity = b.finish(b.param("x", {F32, {2}}));
  EXPECT_EQ(message(*identity, {}), "got 0 input tensors, but the function takes 1");
  EXPECT_EQ(message(*identity, {Tensor(F32, {3})}),
            "%x is Tensor[(2), float32], but its input is Tensor[(3), float32]");

  Builder dump(registry());
  const Values weights{dump.missingConstant("w", {F32, {2}}), dump.missingConstant("b", {F32, {2}})};
  EXPECT_EQ(message(*dump.finish(dump.call("add", weights)), {}), "cannot run without the data of w, b");
}

TEST(Interpreter, GivesTheSameBitsOnAnyNumberOfThreads) {
  const te::Tensor x("x", DType::F32, {7, 191, 3});
  const te::Exprs i = te::axes("i", {7, 191});
  const te::Expr k = te::axis("k", 3);
  const te::Compute sums{{x}, i, te::sum({k}, x({i[0], i[1], k}))};
  const Tensor inputs[] = {randomTensor(DType::F32, x.shape(), 0)};
  for (const int threads : {2, 3, 64}) EXPECT_TRUE(evaluate(sums, inputs, threads).identical(evaluate(sums, inputs)));
}

}  // namespace
}  // namespace irc
