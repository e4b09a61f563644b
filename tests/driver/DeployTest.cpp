#include <gtest/gtest.h>

#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "Errors.h"
#include "Scratch.h"
#include "irc/irc.h"
#include "irc/support/DLPack.h"
#include "support/Files.h"

namespace irc {
namespace {

namespace fs = std::filesystem;

constexpr const char* kOpenModel =
    "def @main(%x: Tensor[(B, 2), float32], %y: Tensor[(B, 1), float32]) {"
    "  nn.dense(%x, const([[1f, 2f], [3f, 4f]])) + %y }";

std::vector<Tensor> batchOf(int64_t size) {
  return {randomTensor(DType::F32, {size, 2}, 1), randomTensor(DType::F32, {size, 1}, 2)};
}

void expectRight(const Executable& model, int64_t batch) {
  const std::vector<Tensor> inputs = batchOf(batch);
  const Compiler compiler;
  const Module fixed = compiler.parse(kOpenModel, {.shapes = {{"x", {batch, 2}}}});
  EXPECT_EQ(difference(model.run(inputs).at(0), compiler.interpret(fixed, inputs).at(0)), "");
}

using Deploy = testing::Scratch;

TEST_F(Deploy, CompilesOnceForManyThreads) {
  const Executable model = counting({}).compileText(kOpenModel);
  std::vector<std::jthread> callers;
  for (int i = 0; i < 8; ++i) callers.emplace_back([&model, i] { expectRight(model, 1 + i % 3); });
  callers.clear();
  EXPECT_EQ(compiles, 1);
}

TEST_F(Deploy, CompilesAndRunsOnManyThreadsAtOnce) {
  const Compiler compiler;
  const Executable shared = compiler.compileText(kOpenModel);
  std::vector<std::jthread> callers;
  for (int i = 0; i < 8; ++i) {
    callers.emplace_back([&, i] {
      expectRight(compiler.compileText(kOpenModel), 1 + i);
      for (int call = 0; call < 4; ++call) expectRight(shared, 20'000);
    });
  }
}

TEST_F(Deploy, RefusesShapesThatDoNotFit) {
  const Executable model = Compiler().compileText(kOpenModel);
  EXPECT_REFUSED(model.run(std::vector{batchOf(2)[0], batchOf(3)[1]}), "the shape given for %y is (3, 1)");
  EXPECT_REFUSED(model.run(std::vector{batchOf(2)[0]}), "the call gives 1");
  EXPECT_REFUSED(model.allocateOutputs(), "open extents");
  EXPECT_FALSE(Compiler().compileText(kOpenModel, {.shapes = {{"x", {4, 2}}}}).isOpen());
}

TEST_F(Deploy, BindsParametersOfAnOpenModelAndNeedsItsFilesNoMore) {
  fs::create_directories(folder);
  const std::string path = folder + "/model.relay";
  writeFile(path, "def @main(%w: Tensor[(1), float32], %x: Tensor[(?), float32]) { %w * %x }");
  writeNpz(folder + "/w.npz", {{"w", Tensor::scalar(DType::F32, 3).reshaped({1})}});
  const Executable model = Compiler().compileFile(path, {.params = {folder + "/w.npz"}});
  fs::remove_all(folder);
  EXPECT_EQ(model.run(std::vector{Tensor::scalar(DType::F32, 2).reshaped({1})}).at(0).real(0), 6);
}

TEST_F(Deploy, WidensTheRangesOfALargeModelFromItsOwnCopy) {
  fs::create_directories(folder);
  const std::string path = folder + "/model.relay";
  writeFile(path, "def @main(%w: Tensor[(4200000), float32], %at: Tensor[(n), int32]) { take(%w, %at) }");
  const Tensor table(DType::F32, {4'200'000});
  table.elements<float>().front() = 7;
  writeNpz(folder + "/w.npz", {{"w", table}});
  const Executable model = Compiler().compileFile(path, {.params = {folder + "/w.npz"}});
  fs::remove_all(folder);
  for (const int64_t size : {3, 40'000, 5}) {
    EXPECT_EQ(model.run({{"at", Tensor(DType::I32, {size})}}).at(0).real(size - 1), 7);
  }
  EXPECT_EQ(model.compileCount(), 2);
}

TEST_F(Deploy, TakesAnOnnxNameThatStandsForTwoExtents) {
  // Protocol buffers, for fields and lengths below 128.
  const auto number = [](int tag, int value) { return fmt::format("{:c}{:c}", tag << 3, value); };
  const auto field = [](int tag, const std::string& bytes) {
    return fmt::format("{:c}{:c}{}", tag << 3 | 2, bytes.size(), bytes);
  };
  const auto vectorOfN = [&](const std::string& name) {
    return field(1, name) + field(2, field(1, number(1, 1) + field(2, field(1, field(2, "n")))));
  };
  const std::string add = field(1, "x") + field(1, "y") + field(2, "sum") + field(4, "Add");
  const std::string graph =
      field(1, add) + field(11, vectorOfN("x")) + field(11, vectorOfN("y")) + field(12, vectorOfN("sum"));
  fs::create_directories(folder);
  writeFile(folder + "/add.onnx", number(1, 8) + field(7, graph) + field(8, number(2, 17)));

  const Executable model = Compiler().compileFile(folder + "/add.onnx");
  EXPECT_EQ(model.outputs().at(0).name, "sum");
  const auto sumOf = [&](int64_t first, int64_t second) {
    return model.run(std::vector{Tensor(DType::F32, {first}), Tensor(DType::F32, {second})}).at(0).shape();
  };
  EXPECT_EQ(sumOf(1, 4), Shape{4});
  EXPECT_EQ(sumOf(3, 3), Shape{3});
  EXPECT_EQ(sumOf(5, 5), Shape{5});
  EXPECT_EQ(model.compileCount(), 2);
  EXPECT_REFUSED(sumOf(2, 4), "broadcast");
}

TEST_F(Deploy, CachesByContentAndOptions) {
  const auto first = [&](const std::string& factor, int threads) {
    const std::string text = fmt::format(
        "op scaled(%a: Tensor[S, T]) -> Tensor[S, T] {{ compute [i...] {{ %a[i...] * {} }} }}"
        "def @main(%x: float32) {{ scaled(%x) }}",
        factor);
    const Executable model = counting({.threads = threads, .cacheDir = folder}).compileText(text);
    return model.run({{"x", Tensor::scalar(DType::F32, 5)}}).at(0).real(0);
  };
  EXPECT_EQ(first("2", 1), 10);
  EXPECT_EQ(first("2", 1), 10);
  EXPECT_EQ(compiles, 1);
  EXPECT_EQ(first("3", 1), 15);
  EXPECT_EQ(first("3", 2), 15);
  EXPECT_EQ(compiles, 3);
}

TEST_F(Deploy, CacheSeesEveryWeightAndRebuildsDamagedEntries) {
  const Compiler compiler = counting({.cacheDir = folder});
  const auto last = [&](float value) {
    const Tensor weight(DType::F32, {5000});
    weight.elements<float>().back() = value;
    Builder b(compiler.registry(), "main");
    const Value sum = b.call("add", {b.param("x", Type::of(weight)), b.constant(weight)});
    return compiler.compile(compiler.moduleOf(b.finish(sum))).run({{"x", weight}}).at(0).real(4999);
  };
  EXPECT_EQ(last(1), 2);
  const std::string entry = fs::directory_iterator(folder)->path();
  const std::string whole(readFile(entry).bytes);
  std::string flipped = whole;
  flipped[whole.size() / 2] ^= 1;
  for (const std::string& damaged : {flipped, whole.substr(0, whole.size() / 2), std::string()}) {
    writeFile(entry, damaged);
    EXPECT_EQ(last(1), 2);
  }
  EXPECT_EQ(last(1), 2);
  EXPECT_EQ(compiles, 4);
  EXPECT_EQ(last(2), 4);
}

TEST_F(Deploy, CacheIsNotUsedWithPassesInCpp) {
  Compiler compiler = counting({.cacheDir = folder});
  compiler.insertPass({"mine", [](const Module& module, const PassContext&) { return module; }});
  compiler.compileText("def @main(%x: float32) { %x + %x }");
  EXPECT_FALSE(fs::exists(folder));
}

TEST(DLPack, SharesMemoryBothWays) {
  for (const DType dtype : {DType::Bool, DType::I16, DType::U64, DType::BF16, DType::F16}) {
    const Tensor original = randomTensor(dtype, {2, 3}, 0);
    const Tensor back = fromDLPack(toDLPack(original));
    EXPECT_EQ(back.data(), original.data());
    EXPECT_TRUE(back.identical(original));
  }
}

TEST(DLPack, RefusesWhatIsNotADenseCpuTensor) {
  float data[7] = {};
  int64_t shape[] = {2, 3};
  int64_t transposed[] = {1, 2};
  DLTensor tensor{data, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape, nullptr, sizeof(float)};
  EXPECT_EQ(fromDLPack(tensor).data(), data + 1);
  tensor.strides = transposed;
  EXPECT_REFUSED(fromDLPack(tensor), "has the strides (1, 2), not the row-major (3, 1)");
  tensor.dtype.code = kDLComplex;
  EXPECT_REFUSED(fromDLPack(tensor), "unsupported dtype");
  tensor.device.device_type = kDLCUDA;
  EXPECT_REFUSED(fromDLPack(tensor), "not in the CPU's memory");
}

}  // namespace
}  // namespace irc
