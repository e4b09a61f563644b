#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <regex>

#include "codegen/Emit.h"
#include "codegen/KernelBuilder.h"

namespace irc::testing {
namespace {

using loop::Id;
using loop::Opcode;
using te::Op;

Tensor randomIntegers(DType dtype, int64_t count, int64_t low, int64_t high, int seed = 0) {
  std::mt19937_64 random(count + seed);
  std::vector<int64_t> values(count);
  for (int64_t& value : values) value = std::uniform_int_distribution<int64_t>(low, high)(random);
  return Tensor::fromIntegers(dtype, {count}, values);
}

/// A copy of `tensor` that ends where a page that faults begins.
Tensor beforeGuardPage(const Tensor& tensor) {
  const size_t page = sysconf(_SC_PAGESIZE);
  auto* start = static_cast<char*>(mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  mprotect(start + page, page, PROT_NONE);
  void* data = std::memcpy(start + page - tensor.bytes(), tensor.data(), tensor.bytes());
  return Tensor::view(tensor.dtype(), tensor.shape(), data, {start, [page](char* p) { munmap(p, 2 * page); }});
}

DType indexType(DType entry) {
  constexpr DType kBySize[] = {DType::U8, DType::U16, DType::I32, DType::U64};
  return kBySize[std::countr_zero(static_cast<unsigned>(byteSize(entry)))];
}

loop::Kernel lookupKernel(DType dtype, int entries, int lanes, int count) {
  KernelBuilder b(2, 1);
  const Id table = b.load(0, {dtype, entries}, b.index(0));
  b.tasks(count / lanes, [&](Id task) {
    const Id offset = b.scaled(task, lanes * byteSize(dtype));
    const Id index = b.load(1, {indexType(dtype), lanes}, offset);
    b.store(2, offset, b.add({.opcode = Opcode::Lookup, .type = {dtype, lanes}, .args = {table, index}}));
  });
  return b.finish();
}

TEST(Lookup, IsRightForEveryTableSize) {
  constexpr int kCount = 3 * 1024;
  for (const Machine& target : runnableTargets()) {
    for (const DType dtype : {DType::I8, DType::F32, DType::I16, DType::I64}) {
      const bool usual = dtype == DType::I8 || dtype == DType::F32;
      for (int entries = usual ? 1 : 4; entries <= 256; entries *= usual ? 2 : 8) {
        const Tensor table = randomIntegers(dtype, entries, -128, 127);
        const Tensor index = randomIntegers(indexType(dtype), kCount, 0, entries - 1);
        for (const int lanes : {64 / byteSize(dtype), entries % 3 == 1 ? 3 : 1}) {
          const Tensor got(dtype, {kCount});
          runKernel(lookupKernel(dtype, entries, lanes, kCount), target, {table, index}, {got});
          for (int i = 0; i < kCount; ++i) {
            ASSERT_EQ(got.integer(i), table.integer(index.integer(i)))
                << fmt::format("{} entries of {}, {} lanes, {}", entries, dtype, lanes, target.cpu);
          }
        }
      }
    }
  }
}

loop::Kernel intrinsicKernel(Intrinsic which, int lanes, int count) {
  KernelBuilder b(3, 1);
  b.tasks(count / lanes, [&](Id task) {
    const Id offset = b.scaled(task, lanes * 4);
    std::vector<Id> args = {b.load(0, {which == Intrinsic::DotBfloats ? DType::F32 : DType::I32, lanes}, offset)};
    if (which != Intrinsic::AddHalves) {
      for (const int buffer : {1, 2}) args.push_back(b.load(buffer, {DType::I32, lanes}, offset));
    }
    b.store(3, offset, b.intrinsic(which, args));
  });
  return b.finish();
}

/// Checks `which` where `group` products of `x` and `y` are added to each element of `sums`.
void expectDotProducts(Intrinsic which, const Tensor& sums, const Tensor& x, const Tensor& y) {
  const int64_t group = x.size() / sums.size();
  for (const Machine& target : runnableTargets()) {
    for (const int lanes : {1, 6, 16}) {
      const Tensor got(sums.dtype(), sums.shape());
      runKernel(intrinsicKernel(which, lanes, static_cast<int>(sums.bytes() / 4)), target, {sums, x, y}, {got});
      for (int64_t i = 0; i < sums.size(); ++i) {
        int64_t want = sums.integer(i);
        for (int64_t k = i * group; k < (i + 1) * group; ++k) want += x.integer(k) * y.integer(k);
        ASSERT_EQ(got.integer(i), static_cast<int32_t>(want)) << target.cpu << ", lanes " << lanes;
      }
    }
  }
}

TEST(Intrinsics, DotProductsAreExact) {
  const Tensor sums = randomIntegers(DType::I32, 96, INT32_MIN, INT32_MAX);
  const Tensor bytes = randomIntegers(DType::I8, 384, -128, 127, 1);
  expectDotProducts(Intrinsic::DotBytes, sums, randomIntegers(DType::U8, 384, 0, 255), bytes);
  expectDotProducts(Intrinsic::DotBytes, sums, randomIntegers(DType::U8, 384, 255, 255),
                    randomIntegers(DType::I8, 384, -128, -127));
  expectDotProducts(Intrinsic::DotShorts, sums, randomIntegers(DType::I16, 192, -32768, 32767),
                    randomIntegers(DType::I16, 192, -32768, 32767, 1));
  expectDotProducts(Intrinsic::PairBytes, randomIntegers(DType::I16, 192, -999, 999),
                    randomIntegers(DType::U8, 384, 0, 255), randomIntegers(DType::I8, 384, -60, 60, 1));
  expectDotProducts(Intrinsic::DotBfloats, randomIntegers(DType::F32, 96, -999, 999),
                    randomIntegers(DType::BF16, 192, -99, 99), randomIntegers(DType::BF16, 192, -99, 99, 1));
}

TEST(Intrinsics, AddHalvesIsSigned) {
  const Tensor halves = randomIntegers(DType::I16, 32, -32768, 32767);
  for (const Machine& target : runnableTargets()) {
    const Tensor got(DType::I32, {16});
    runKernel(intrinsicKernel(Intrinsic::AddHalves, 16, 16), target, {halves, halves, halves}, {got});
    for (int i = 0; i < 16; ++i) EXPECT_EQ(got.integer(i), halves.integer(2 * i) + halves.integer(2 * i + 1));
  }
}

TEST(Memory, PartialAccessesTouchOnlyTheirLanes) {
  for (const Machine& target : runnableTargets()) {
    for (const DType dtype : {DType::U8, DType::F16, DType::F32, DType::I64}) {
      constexpr int kLanes = 16;
      KernelBuilder b(kLanes, kLanes);
      std::vector<Tensor> inputs;
      std::vector<Tensor> outputs;
      for (int active = 0; active < kLanes; ++active) {
        inputs.push_back(beforeGuardPage(randomIntegers(dtype, active, 1, 99)));
        outputs.push_back(beforeGuardPage(Tensor(dtype, {active})));
        b.store(kLanes + active, b.index(0), b.load(active, {dtype, kLanes}, b.index(0), active), active);
      }
      runKernel(b.finish(), target, inputs, outputs);
      for (int i = 0; i < kLanes; ++i) EXPECT_TRUE(outputs[i].identical(inputs[i])) << target.cpu << " " << i;
    }
  }
}

TEST(Memory, MaskedLoadsStayOffTheGuardPage) {
  constexpr int kSize = 24;
  constexpr int kStarts = kSize + 4;
  for (const Machine& target : runnableTargets()) {
    for (const loop::Type type : {loop::Type{DType::U8, 16}, {DType::F32, 8}, {DType::I16, 1}, {DType::I64, 3}}) {
      const int size = byteSize(type.dtype);
      KernelBuilder b(1, 1);
      b.tasks(kStarts, [&](Id start) {
        const loop::Type positions{DType::I64, type.lanes};
        const Id position = b.apply(Op::Add, DType::I64,
                                    {b.add({.opcode = Opcode::Iota, .type = positions}),
                                     b.add({.opcode = Opcode::Splat, .type = positions, .args = {start}})});
        const Id inside = b.apply(Op::Lt, DType::Bool, {position, b.constant(positions, kSize)});
        const Id value = b.add(
            {.opcode = Opcode::Load, .type = type, .args = {b.scaled(start, size), inside}, .active = type.lanes});
        b.store(1, b.scaled(start, size * type.lanes),
                b.apply(Op::Select, type.dtype, {inside, value, b.constant(type, 7)}));
      });
      const Tensor input = beforeGuardPage(randomIntegers(type.dtype, kSize, 10, 99));
      const Tensor got(type.dtype, {kStarts * type.lanes});
      runKernel(b.finish(), target, {input}, {got});
      for (int i = 0; i < got.size(); ++i) {
        const int position = i / type.lanes + i % type.lanes;
        ASSERT_EQ(got.integer(i), position < kSize ? input.integer(position) : 7) << target.cpu << " " << i;
      }
    }
  }
}

TEST(Memory, GathersAndScattersUseOnlyActiveLanes) {
  std::vector<Machine> targets = runnableTargets();
  if (targets[0].features.find("+avx2") != std::string::npos) {
    targets.push_back(targets[0]);
    targets.back().cpu = "skylake";  // Whose gather instruction is fast.
  }
  constexpr int kActive = 13;
  std::vector<int64_t> order(16, 1 << 30);
  for (int i = 0; i < kActive; ++i) order[i] = i * 5 % kActive - 2;
  const Tensor data = randomIntegers(DType::F32, kActive, 1, 999);
  for (const Machine& target : targets) {
    KernelBuilder b(2, 2);
    const Id indices = b.load(1, {DType::I32, 16}, b.index(0));
    const loop::Type type{DType::F32, 16};
    const Id value = b.add({.opcode = Opcode::Gather, .type = type, .args = {b.index(8), indices}, .active = kActive});
    b.store(2, b.index(0), value, kActive);
    b.add({.opcode = Opcode::Scatter,
           .type = type,
           .args = {b.index(8), indices, value},
           .buffer = 3,
           .active = kActive});
    const std::vector<Tensor> got = {Tensor(DType::F32, {kActive}), Tensor(DType::F32, {kActive})};
    runKernel(b.finish(), target, {data, Tensor::fromIntegers(DType::I32, {16}, order)}, got);
    for (int i = 0; i < kActive; ++i) EXPECT_EQ(got[0].real(i), data.real(order[i] + 2));
    EXPECT_TRUE(got[1].identical(data));
  }
}

TEST(Memory, StreamingStoresTakeAnyAlignment) {
  KernelBuilder b(1, 1);
  const Id value = b.load(0, {DType::U8, 64}, b.index(0));
  b.add({.opcode = Opcode::Prefetch, .args = {b.index(1 << 30)}, .bits = 2});
  b.add({.opcode = Opcode::Store,
         .type = b.type(value),
         .args = {b.index(0), value},
         .bits = 1,
         .buffer = 1,
         .active = 64});
  const Tensor input = randomIntegers(DType::U8, 64, 0, 255);
  const Tensor memory(DType::U8, {128});
  for (const int offset : {0, 1}) {
    const Tensor got = Tensor::view(DType::U8, {64}, &memory.elements<char>()[offset]);
    runKernel(b.finish(), codegen::describeTarget(), {input}, {got});
    EXPECT_TRUE(got.identical(input));
  }
}

TEST(Vectors, OddLaneCountsShuffleAndFold) {
  const Tensor input = Tensor::fromIntegers(DType::F32, {6}, std::vector<int64_t>{2, 3, 5, 7, 11, 13});
  for (const Machine& target : runnableTargets()) {
    KernelBuilder b(1, 1);
    const std::vector<Id> halves = {b.load(0, {DType::F32, 3}, b.index(0)), b.load(0, {DType::F32, 3}, b.index(12))};
    const Id mixed =
        b.add({.opcode = Opcode::Shuffle, .type = {DType::F32, 5}, .args = halves, .pattern = {5, 1, 3, 2, 4}});
    int offset = 0;
    for (const Op op : {Op::Add, Op::Mul, Op::Min, Op::Max}) {
      b.store(1, b.index(4 * offset++),
              b.add({.opcode = Opcode::Fold, .type = {DType::F32, 1}, .args = {mixed}, .op = op}));
    }
    const Tensor got(DType::F32, {4});
    runKernel(b.finish(), target, {input}, {got});
    EXPECT_TRUE(got.identical(Tensor::fromIntegers(DType::F32, {4}, std::vector<int64_t>{39, 15015, 3, 13})));
  }
}

/// For each of 8 columns, whether any row is below the first; the mask is a variable of the loop.
loop::Kernel anyBelowKernel(int rows) {
  KernelBuilder b(1, 1);
  const loop::Type row{DType::F32, 8};
  const Id first = b.load(0, row, b.index(0));
  const Id any = b.variable(b.constant({DType::Bool, 8}, 0));
  b.loop(b.index(1), b.index(rows), [&](Id i) {
    const Id below = b.apply(Op::Lt, DType::Bool, {b.load(0, row, b.scaled(i, 32)), first});
    b.write(any, b.apply(Op::Or, DType::Bool, {b.read(any), below}));
  });
  b.store(1, b.index(0), b.apply(Op::Cast, DType::F32, {b.read(any)}));
  return b.finish();
}

TEST(Vectors, MasksLiveAcrossLoops) {
  const Tensor input = randomIntegers(DType::F32, 24, 0, 99);
  for (const Machine& target : runnableTargets()) {
    const Tensor got(DType::F32, {8});
    runKernel(anyBelowKernel(3), target, {input}, {got});
    for (int i = 0; i < 8; ++i) EXPECT_EQ(got.real(i), std::min(input.real(8 + i), input.real(16 + i)) < input.real(i));
  }
}

std::string assemblyOf(const loop::Kernel& kernel, std::string_view cpu, std::string_view triple = "x86_64-linux-gnu") {
  return codegen::assemblyText(programOf(kernel), codegen::describeTarget(cpu, 1, triple));
}

int64_t count(const std::string& text, const std::string& pattern) {
  const std::regex expression(pattern);
  return std::distance(std::sregex_iterator(text.begin(), text.end(), expression), std::sregex_iterator());
}

TEST(Instructions, LookupsArePermutes) {
  const loop::Kernel bytes = lookupKernel(DType::U8, 256, 64, 640);
  EXPECT_EQ(count(assemblyOf(bytes, "znver4"), "vperm[it]2b.*zmm"), 2);
  EXPECT_EQ(count(assemblyOf(bytes, "x86-64-v4"), "vpshufb.*zmm"), 16);
  EXPECT_EQ(count(assemblyOf(bytes, "x86-64-v3"), "vpshufb.*ymm"), 32);
  EXPECT_EQ(count(assemblyOf(bytes, "generic", "aarch64-linux-gnu"), "\ttbl"), 16);
  EXPECT_EQ(count(assemblyOf(lookupKernel(DType::F32, 16, 16, 160), "x86-64-v4"), "vperm(ps|d).*zmm"), 1);
  EXPECT_EQ(count(assemblyOf(lookupKernel(DType::F32, 128, 16, 160), "x86-64-v4"), "vperm[it]2(ps|d).*zmm"), 4);
  EXPECT_EQ(count(assemblyOf(lookupKernel(DType::F32, 4, 8, 160), "x86-64-v3"), "vpermilps"), 1);
  EXPECT_EQ(count(assemblyOf(lookupKernel(DType::F32, 16, 8, 160), "x86-64-v3"), "vperm(ps|d)"), 2);
}

/// `op` on 16 floats, cast to `dtype`.
loop::Kernel unaryKernel(Op op, DType dtype) {
  KernelBuilder b(1, 1);
  b.store(1, b.index(0),
          b.apply(Op::Cast, dtype, {b.apply(op, DType::F32, {b.load(0, {DType::F32, 16}, b.index(0))})}));
  return b.finish();
}

TEST(Instructions, TheConversionDoesAQuantizersRounding) {
  const loop::Kernel kernel = unaryKernel(Op::RoundEven, DType::U8);
  EXPECT_EQ(count(assemblyOf(kernel, "x86-64-v3"), "vcvtps2dq.*ymm"), 2);
  EXPECT_EQ(count(assemblyOf(kernel, "x86-64-v3"), "vround|vp?max"), 0);
  EXPECT_EQ(count(assemblyOf(kernel, "x86-64-v4"), "vcvtps2dq.*zmm|vpmovdb"), 2);
}

TEST(Instructions, Avx512SplitsAndScalesFloats) {
  EXPECT_EQ(count(assemblyOf(unaryKernel(Op::Log, DType::F32), "x86-64-v4"), "vgetexpps|vgetmantps\t\\$4,"), 2);
  EXPECT_EQ(count(assemblyOf(unaryKernel(Op::Exp, DType::F32), "x86-64-v4"), "vscalefps"), 1);
}

TEST(Instructions, DotProductsAreSingleInstructions) {
  const auto uses = [](Intrinsic which, int lanes, std::string_view cpu, const std::string& pattern) {
    EXPECT_EQ(count(assemblyOf(intrinsicKernel(which, lanes, 160), cpu), pattern), 1) << cpu << " " << pattern;
  };
  uses(Intrinsic::DotBytes, 16, "cascadelake", "vpdpbusd\t.*zmm");
  uses(Intrinsic::DotBytes, 8, "alderlake", "\\{vex\\}\tvpdpbusd\t.*ymm");
  uses(Intrinsic::DotShorts, 16, "cascadelake", "vpdpwssd\t.*zmm");
  uses(Intrinsic::DotShorts, 16, "x86-64-v4", "vpmaddwd.*zmm");
  uses(Intrinsic::PairBytes, 8, "x86-64-v3", "vpmaddubsw.*ymm");
  uses(Intrinsic::DotBfloats, 16, "znver4", "vdpbf16ps.*zmm");
  EXPECT_EQ(
      count(assemblyOf(intrinsicKernel(Intrinsic::DotBytes, 4, 160), "neoverse-v1", "aarch64-linux-gnu"), "usdot"), 1);
}

/// Its loop is unrolled twice.
loop::Kernel tileKernel(int rows, int columns, int lanes) {
  KernelBuilder b(2, 1);
  const loop::Type vector{DType::F32, lanes};
  std::vector<Id> sums(rows * columns);
  for (Id& sum : sums) sum = b.variable(b.constant(vector, 0));
  const auto step = [&](Id k) {
    std::vector<Id> weights;
    for (int j = 0; j < columns; ++j)
      weights.push_back(b.load(1, vector, b.scaled(k, 4 * lanes * columns, 4 * lanes * j)));
    for (int i = 0; i < rows; ++i) {
      const Id scalar = b.load(0, {DType::F32, 1}, b.scaled(k, 4, 4 * 768 * i));
      const Id x = b.add({.opcode = Opcode::Splat, .type = vector, .args = {scalar}});
      for (int j = 0; j < columns; ++j) {
        const Id sum = sums[i * columns + j];
        b.write(sum, b.intrinsic(Intrinsic::MulAdd, {b.read(sum), x, weights[j]}));
      }
    }
  };
  b.loop(b.index(0), b.index(384), [&](Id pair) {
    for (const int k : {0, 1}) step(b.scaled(pair, 2, k));
  });
  for (size_t i = 0; i < sums.size(); ++i) b.store(2, b.index(static_cast<int64_t>(4 * i) * lanes), b.read(sums[i]));
  return b.finish();
}

TEST(Instructions, RegisterTilesHaveNoSpillsOrMoves) {
  for (const auto& [cpu, columns, lanes] :
       {std::tuple("znver3", 2, 8), {"x86-64-v3", 2, 8}, {"icelake-server", 4, 16}}) {
    const std::string text = assemblyOf(tileKernel(6, columns, lanes), cpu);
    EXPECT_EQ(count(text, lanes == 16 ? "vfmadd231ps.*zmm" : "vfmadd231ps.*ymm"), 2 * 6 * columns) << text;
    EXPECT_EQ(count(text, "Spill|vmov[au]ps\t%.mm[0-9]+, %"), 0) << text;
  }
}

loop::Kernel unaryKernel(loop::Type type, const std::function<Id(KernelBuilder&, Id)>& operation) {
  KernelBuilder b(1, 1);
  b.store(1, b.index(0), operation(b, b.load(0, type, b.index(0))));
  return b.finish();
}

TEST(Instructions, ClampsCastsAndMasksAreShort) {
  const auto relu = [](KernelBuilder& b, Id x) { return b.apply(Op::Max, DType::F32, {x, b.constant(b.type(x), 0)}); };
  const std::string clamp = assemblyOf(unaryKernel({DType::F32, 8}, relu), "x86-64-v3");
  EXPECT_EQ(count(clamp, "vmaxps"), 1) << clamp;
  EXPECT_EQ(count(clamp, "vcmp|vblend"), 0) << clamp;
  for (const DType to : {DType::I8, DType::U8}) {
    const auto narrow = [&](KernelBuilder& b, Id x) { return b.apply(Op::Cast, to, {x}); };
    const std::string cast = assemblyOf(unaryKernel({DType::F32, 32}, narrow), "x86-64-v3");
    EXPECT_EQ(count(cast, "vcvttps2dq"), 4) << cast;
    EXPECT_EQ(count(cast, "vpack"), 3) << cast;
    EXPECT_EQ(count(cast, "vpmins|vpmaxs|vpand"), 0) << cast;
  }
  EXPECT_EQ(count(assemblyOf(anyBelowKernel(9), "x86-64-v3"), "vpack|vpmov[sz]x"), 0);
}

TEST(Instructions, Float32MathCallsNoLibrary) {
  const auto chain = [](KernelBuilder& b, Id x) {
    for (const Op op : {Op::Exp, Op::Log, Op::Tanh, Op::Erf, Op::Sigmoid, Op::Round, Op::RoundEven, Op::Floor}) {
      x = b.apply(op, DType::F32, {x});
    }
    x = b.intrinsic(Intrinsic::MulAdd, {x, x, b.apply(Op::Pow, DType::F32, {x, x})});
    return b.apply(Op::Cast, DType::BF16, {b.apply(Op::Cast, DType::F16, {x})});
  };
  const loop::Kernel kernel = unaryKernel({DType::F32, 16}, chain);
  for (const char* cpu : {"x86-64", "x86-64-v2", "x86-64-v4"})
    EXPECT_EQ(count(assemblyOf(kernel, cpu), "\tcall"), 0) << cpu;
  EXPECT_EQ(count(assemblyOf(kernel, "generic", "aarch64-linux-gnu"), "\tbl\t"), 0);
}

}  // namespace
}  // namespace irc::testing
