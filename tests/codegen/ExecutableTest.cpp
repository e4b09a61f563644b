#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdio>
#include <numeric>
#include <random>
#include <stdexcept>
#include <thread>

#include "Errors.h"
#include "codegen/Emit.h"
#include "codegen/KernelBuilder.h"
#include "program/Layout.h"
#include "support/Files.h"

namespace irc::testing {
namespace {

using Kind = loop::Buffer::Kind;
using loop::Id;

constexpr int64_t kSize = 64;

Tensor ramp(int32_t start) {
  Tensor tensor(DType::I32, {kSize});
  std::iota(tensor.elements<int32_t>().begin(), tensor.elements<int32_t>().end(), start);
  return tensor;
}

/// Adds two tensors by way of the thread's scratch memory.
loop::Kernel addKernel() {
  KernelBuilder b(2, 1);
  const loop::Type type{DType::I32, 4};
  b.tasks(kSize / 4, [&](Id task) {
    const Id offset = b.scaled(task, 16);
    b.store(loop::kScratch, b.index(0), b.load(0, type, offset));
    b.store(2, offset,
            b.apply(te::Op::Add, DType::I32, {b.load(loop::kScratch, type, b.index(0)), b.load(1, type, offset)}));
  });
  loop::Kernel kernel = b.finish();
  kernel.name = "add two";
  kernel.scratchBytes = 16;
  return kernel;
}

/// out = 2 * (x + 4 c) + c, where 4 c is prepared in two steps and `doubler` is external code.
Executable sampleModel(const Tensor& c, ExternalKernel doubler) {
  loop::Program program{.kernels = {addKernel()}};
  for (const Kind kind :
       {Kind::Input, Kind::Output, Kind::Constant, Kind::Prepared, Kind::Prepared, Kind::Temporary, Kind::Temporary}) {
    program.buffers.push_back({.kind = kind, .bytes = 4 * kSize, .data = kind == Kind::Constant ? c : Tensor()});
  }
  program.setup = {{.kernel = 0, .buffers = {2, 2, 3}}, {.kernel = 0, .buffers = {3, 3, 4}}};
  program.launches = {{.kernel = 0, .buffers = {0, 4, 5}, .name = "first", .operations = kSize},
                      {.buffers = {5, 6}, .external = std::move(doubler), .externalInputs = 1, .name = "doubler"},
                      {.kernel = 0, .buffers = {6, 2, 1}, .name = "last"}};
  return Executable::compile(std::move(program), signatureOf({c}, {c}), codegen::describeTarget("", 3));
}

void doubleAll(const void* const* inputs, void* const* outputs) {
  for (int i = 0; i < kSize; ++i) static_cast<int32_t*>(outputs[0])[i] = 2 * static_cast<const int32_t*>(inputs[0])[i];
}

bool isSampleResult(const Tensor& got, int x, int c) {
  for (int i = 0; i < kSize; ++i) {
    if (got.integer(i) != 2 * (x + i) + 9 * (c + i)) return false;
  }
  return true;
}

TEST(Executable, RunsSetupLaunchesAndExternalCode) {
  const Executable model = sampleModel(ramp(100), doubleAll);
  EXPECT_TRUE(isSampleResult(model.run(NamedTensors{{"in0", ramp(5)}})[0], 5, 100));
  EXPECT_EQ(model.kernelCount(), 3);
  EXPECT_EQ(model.arenaBytes(), 2 * 4 * kSize);
  EXPECT_EQ(model.weightBytes(), 2 * 4 * kSize);

  const std::vector<LaunchProfile> profile = model.profile(std::vector{ramp(0)}, model.allocateOutputs());
  ASSERT_EQ(profile.size(), 3);
  EXPECT_EQ(profile[1].name, "doubler");
  EXPECT_EQ(profile[0].operations, kSize);
  EXPECT_EQ(profile[0].bytes, 3 * 4 * kSize);
  EXPECT_GT(profile[0].microseconds, 0);
}

TEST(Executable, LetsGoOfConstants) {
  const auto constant = std::make_shared<Tensor>(ramp(0));
  const Executable model = sampleModel(Tensor::view(DType::I32, {kSize}, constant->data(), constant), doubleAll);
  EXPECT_EQ(constant.use_count(), 1);
}

TEST(Executable, ServesManyThreadsAtOnce) {
  const Executable model = sampleModel(ramp(1), doubleAll);
  std::vector<std::jthread> callers;
  for (int caller = 0; caller < 8; ++caller) {
    callers.emplace_back([&model, caller] {
      const Executable own = sampleModel(ramp(caller), doubleAll);
      for (int round = 0; round < 100; ++round) {
        EXPECT_TRUE(isSampleResult(model.run(std::vector{ramp(caller + round)})[0], caller + round, 1));
      }
      EXPECT_TRUE(isSampleResult(own.run(std::vector{ramp(0)})[0], 0, caller));
    });
  }
}

TEST(Executable, RefusesWrongTensorsBeforeAnyLaunch) {
  const Executable model = sampleModel(ramp(0), [](auto, auto) { ADD_FAILURE() << "a launch ran"; });
  const std::vector<Tensor> x = {ramp(0)};
  EXPECT_REFUSED(model.run(std::vector<Tensor>{}), "has 1 input (in0), but the call gives 0");
  EXPECT_REFUSED(model.run(std::vector{Tensor(DType::F32, {kSize})}), "but is Tensor[(64), float32]");
  EXPECT_REFUSED(model.run(x, std::vector{Tensor(DType::I32, {8, 8})}), "output 'out0' must be Tensor[(64), int32]");
  EXPECT_REFUSED(model.run(std::vector<Tensor>(1)), "has no data");
  EXPECT_REFUSED(model.run(x, x), "output 'out0' overlaps input 'in0'");
  EXPECT_REFUSED(model.run(NamedTensors{{"in", x[0]}}), "input 'in0' is missing");
}

TEST(Executable, PassesOnExceptionsFromExternalCode) {
  const Executable model = sampleModel(ramp(0), [](const void* const* inputs, void* const* outputs) {
    if (*static_cast<const int32_t*>(inputs[0]) < 0) throw std::domain_error("negative");
    doubleAll(inputs, outputs);
  });
  EXPECT_THROW(model.run(std::vector{ramp(-1)}), std::domain_error);
  EXPECT_TRUE(isSampleResult(model.run(std::vector{ramp(1)})[0], 1, 0));
}

TEST(Executable, NamesItsKernelsForPerf) {
  sampleModel(ramp(0), doubleAll).writePerfMap();
  const std::string path = fmt::format("/tmp/perf-{}.map", getpid());
  EXPECT_TRUE(readFile(path).bytes.ends_with(" irc_add_two_k0\n"));
  std::remove(path.c_str());
}

TEST(Target, DescribesNamedCpus) {
  const Machine zen4 = codegen::describeTarget("znver4", 2, "x86_64-linux-gnu");
  EXPECT_EQ(zen4.vectorBytes, 64);
  EXPECT_EQ(zen4.vectorRegisters, 32);
  EXPECT_TRUE(zen4.dotBytes && zen4.dotBfloats);
  EXPECT_EQ(codegen::describeTarget("x86-64-v3", 1, "x86_64-linux-gnu").vectorBytes, 32);
  EXPECT_EQ(codegen::describeTarget("knl", 1, "x86_64-linux-gnu").vectorBytes, 32);
  EXPECT_EQ(codegen::describeTarget("", 1, "aarch64-linux-gnu").byteLookupEntries, 256);
  EXPECT_GE(codegen::describeTarget().threads, 1);
}

TEST(Target, ExplainsWhatItCannotDo) {
  EXPECT_REFUSED(codegen::describeTarget("skylak", 1, "x86_64-linux-gnu"), "did you mean 'skylake'?");
  EXPECT_REFUSED(codegen::describeTarget("i386", 1, "x86_64-linux-gnu"), "cannot run 64-bit code");
  EXPECT_REFUSED(codegen::describeTarget("", 1, "wasm32"), "cannot compile for the target 'wasm32'");
  EXPECT_REFUSED(codegen::describeTarget("", 100000), "cannot use 100000 threads");
  const bool onX86 = codegen::describeTarget().triple.starts_with("x86_64");
  const Machine foreign = codegen::describeTarget("", 1, onX86 ? "aarch64-linux-gnu" : "x86_64-linux-gnu");
  const loop::Program program = programOf(addKernel());
  EXPECT_REFUSED(Executable::compile(program, {}, foreign), "this machine cannot run code");
  EXPECT_NE(codegen::llvmText(program, foreign).find("define void @irc_add_two_k0("), std::string::npos);
}

TEST(Arena, AChainNeedsTwoBuffers) {
  std::vector<program::Lifetime> chain;
  for (int step = 0; step < 1000; ++step) chain.push_back({1000, step, step + 1});
  program::Formulas formulas;
  EXPECT_EQ(program::planArena(chain, formulas).bytes, 2 * 1024);
}

TEST(Arena, LiveBuffersNeverOverlap) {
  std::mt19937 random(1);
  std::vector<program::Lifetime> buffers;
  for (int i = 0; i < 500; ++i) {
    const int first = static_cast<int>(random() % 200);
    buffers.push_back({static_cast<int64_t>(1 + random() % 5000), first, first + static_cast<int>(random() % 9)});
  }
  program::Formulas formulas;
  const auto [offsets, bytes] = program::planArena(buffers, formulas);
  EXPECT_TRUE(formulas.table().empty());
  for (size_t i = 0; i < buffers.size(); ++i) {
    EXPECT_EQ(offsets[i] % 64, 0);
    EXPECT_LE(offsets[i] + buffers[i].bytes, bytes);
    for (size_t j = 0; j < i; ++j) {
      if (buffers[i].first > buffers[j].last || buffers[j].first > buffers[i].last) continue;
      ASSERT_TRUE(offsets[i] + buffers[i].bytes <= offsets[j] || offsets[j] + buffers[j].bytes <= offsets[i]);
    }
  }
}

}  // namespace
}  // namespace irc::testing
