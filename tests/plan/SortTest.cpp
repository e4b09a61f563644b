#include <cmath>
#include <limits>

#include "Lowering.h"

namespace irc::testing {
namespace {

constexpr const char* kSorts = "runs as a sort";

/// Of few values, with the dtype's extremes among them, so that ties and the limits of the keys matter.
Tensor tied(const Shape& shape, DType dtype, int64_t values = 40) {
  const double infinity = std::numeric_limits<double>::infinity();
  const double special[] = {infinity, -infinity, -0.0, isFloat(dtype) ? NAN : 1, isFloat(dtype) ? -NAN : 2};
  const Tensor dice = randomTensor(DType::I64, shape, 1, 0, static_cast<double>(values + 5));
  return tabulate(dtype, shape, [&](int64_t i) {
    const int64_t roll = dice.integer(i);
    return roll < 5 ? special[roll] : static_cast<double>(roll - 5 - (isUnsigned(dtype) ? 0 : values / 2));
  });
}

Lowered check(const std::string& call, const Tensor& x, const char* cpu = kAvx2, int threads = 2) {
  SCOPED_TRACE(fmt::format("{} of {}", call, Type::of(x)));
  Model model({call, {{"x", x}}});
  model.threads = threads;
  return model.check(cpu);
}

TEST(Sort, IsOneKernelWhateverItsLength) {
  for (const int64_t length : {17, 100, 385, 3001}) {
    const Lowered lowered = check("argsort(%x)", random({4, length}));
    EXPECT_TRUE(lowered.says(kSorts));
    EXPECT_EQ(lowered.program.launches[0].schedule, "sort") << length;
    EXPECT_LE(lowered.launches(), 2) << length;
  }
  EXPECT_FALSE(check("topk(%x, k=2)", tied({50, 8}, DType::F32)).says(kSorts));
}

TEST(Sort, KeepsTiesInOrderInEveryDType) {
  for (int i = 0; i <= static_cast<int>(DType::F64); ++i) {
    const auto dtype = static_cast<DType>(i);
    check(fmt::format(R"((argsort(%x, is_ascend={0}), topk(%x, k=30, is_ascend={0}, ret_type="indices")))",
                      i % 2 == 0 ? "True" : "False"),
          tied({2, 833}, dtype), kAllCpus[i % 4]);
  }
}

TEST(Sort, SelectsFromDataInAnyOrder) {
  const Shape shape{5, 2503};
  const Tensor noise = random(shape);
  const Tensor x = tabulate(DType::F32, shape, [&](int64_t i) {
    const auto at = static_cast<double>(i);
    const double rows[] = {noise.real(i), at, -at, 7, i % 16 == 3 ? noise.real(i) : -9};
    return rows[i / shape[1]];
  });
  for (const int k : {1, 8, 33, 600, 2000}) check(fmt::format("topk(%x, k={})", k), x, k == 33 ? kAvx512 : kAvx2);
}

TEST(Sort, TakesAnyAxis) {
  check("(sort(%x, axis=0), topk(%x, k=3, axis=1), argsort(reshape(%x, newshape=[3, -1])))",
        tied({21, 70, 3}, DType::F32));
}

TEST(Sort, ThreadsShareALongRow) {
  EXPECT_EQ(check("argsort(%x)", random({40'001})).program.launches.at(3).schedule, "sort the buckets");
  check("argsort(%x, count=9000, is_ascend=False)", tied({2, 33'000}, DType::F64, 5000), kAvx2, 3);
  check("topk(%x, k=40)", tied({40'001}, DType::I16, 3000), kAvx2, 3);
}

TEST(Sort, OfConstantsRunsOnce) {
  Compiler compiler;
  const Module module = compiler.parse(R"(def @main(%x: Tensor[(300), int32]) {
    %x + argsort(cumsum(sin(arange(0f, 300f, 1f)))) + argsort(ones(shape=[300], dtype="float32"))
  })");
  const Machine target = runnableTarget(kAvx2, 2);
  const loop::Program program = schedule::lower(*module.entry(), {.target = target});
  EXPECT_EQ(program.launches.size(), 1);
  const std::vector<Tensor> inputs{filled(DType::I32, {300}, 0)};
  const Executable code = Executable::compile(program, Signature::of(*module.entry()), target);
  const std::vector<Tensor> outputs = code.allocateOutputs();
  code.run(inputs, outputs);
  EXPECT_EQ(difference(outputs[0], compiler.interpret(module, inputs)[0], {}), "");
}

}  // namespace
}  // namespace irc::testing
