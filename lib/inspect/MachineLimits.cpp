#include "MachineLimits.h"
#include "target/Intrinsics.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <utility>

#include "irc/inspect/Profile.h"
#include "runtime/Pool.h"

namespace irc::inspect {
namespace {

using loop::Id;
using loop::Opcode;

/// The instruction with which contractions multiply such operands, and its operations per lane.
struct MultiplyAdd {
  Intrinsic intrinsic;
  DType sum;
  int operations;
};

MultiplyAdd multiplyAddOf(DType operands, const Machine& target) {
  switch (operands) {
    case DType::I8:
      return {target.dotPairs && !target.dotBytes ? Intrinsic::PairBytes : Intrinsic::DotBytes, DType::I32, 8};
    case DType::I16: return {Intrinsic::DotShorts, DType::I32, 4};
    case DType::BF16: return {Intrinsic::DotBfloats, DType::F32, 4};
    default: return {Intrinsic::MulAdd, DType::F32, 2};
  }
}

/// Each task does `steps` rounds of multiply-adds on `sums` registers, from its input to its own part of the output.
loop::Kernel peakKernel(const MultiplyAdd& step, const Machine& target, int sums, int64_t steps, int64_t tasks) {
  loop::Kernel kernel{.name = "peak", .params = {{"zeros", false}, {"sums", true}}, .tasks = tasks};
  const auto add = [&](loop::Block& block, loop::Instr instr) {
    kernel.instrs.push_back(std::move(instr));
    return block.emplace_back(static_cast<Id>(kernel.instrs.size()) - 1);
  };
  const auto index = [&](int64_t value) { return add(kernel.body, {.opcode = Opcode::Const, .bits = value}); };
  const loop::Type type{step.sum, target.lanes(step.sum)};
  const loop::Type words{step.intrinsic == Intrinsic::MulAdd ? DType::F32 : DType::I32, type.lanes};
  const auto load = [&](loop::Block& block, loop::Type as, int64_t vector) {
    return add(block,
               {.opcode = Opcode::Load, .type = as, .args = {index(vector * target.vectorBytes)}, .active = as.lanes});
  };
  const auto apply = [&](loop::Block& block, te::Op op, Id a, int64_t b) {
    return add(block, {.opcode = Opcode::Apply, .args = {a, index(b)}, .op = op});
  };

  const Id first = add(kernel.body, {.opcode = Opcode::TaskBegin});
  const Id last = add(kernel.body, {.opcode = Opcode::TaskEnd});
  loop::Block outer;
  const Id task = add(outer, {.opcode = Opcode::For, .args = {first, last}});
  loop::Block perTask;
  loop::Block perStep;
  loop::Block stores;
  const Id factor = load(perTask, words, sums);
  const Id start = apply(perTask, te::Op::Mul, task, int64_t{sums} * target.vectorBytes);
  for (int i = 0; i < sums; ++i) {
    const Id sum = add(perTask, {.opcode = Opcode::Variable, .type = type, .args = {load(perTask, type, i)}});
    const Id old = add(perStep, {.opcode = Opcode::Read, .type = type, .args = {sum}});
    // The product depends on the sum, so that it cannot be computed once for all.
    const Id operand = type == words ? old : add(perStep, {.opcode = Opcode::Bitcast, .type = words, .args = {old}});
    const Id next = add(perStep, {.opcode = Opcode::Intrinsic,
                                  .type = type,
                                  .args = {old, operand, factor},
                                  .bits = static_cast<int>(step.intrinsic)});
    add(perStep, {.opcode = Opcode::Write, .args = {sum, next}});
    const Id total = add(stores, {.opcode = Opcode::Read, .type = type, .args = {sum}});
    const Id offset = apply(stores, te::Op::Add, start, int64_t{i} * target.vectorBytes);
    add(stores, {.opcode = Opcode::Store, .type = type, .args = {offset, total}, .buffer = 1, .active = type.lanes});
  }
  add(perTask, {.opcode = Opcode::For, .args = {index(0), index(steps)}, .body = perStep});
  perTask.insert(perTask.end(), stores.begin(), stores.end());
  kernel.instrs[task].body = std::move(perTask);
  kernel.body.push_back(task);
  return kernel;
}

double measurePeak(const MultiplyAdd& step, const Machine& target) {
  constexpr int64_t kSteps = 10'000;
  const int sums = target.vectorRegisters * 3 / 4;
  const int64_t tasks = int64_t{8} * target.threads;
  const Tensor zeros[] = {Tensor(DType::U8, {int64_t{sums + 1} * target.vectorBytes})};
  const Tensor results[] = {Tensor(DType::U8, {tasks * sums * target.vectorBytes})};
  loop::Program program{.buffers = {{.kind = loop::Buffer::Kind::Input}, {.kind = loop::Buffer::Kind::Output}},
                        .kernels = {peakKernel(step, target, sums, kSteps, tasks)},
                        .launches = {{.kernel = 0, .buffers = {0, 1}}}};
  const Executable peak = Executable::compile(
      std::move(program), {{{"zeros", Type::of(zeros[0])}}, {{"sums", Type::of(results[0])}}}, target);
  const double fastest = timeCalls(0.03, 5, [&] { peak.run(zeros, results); }).front();
  return static_cast<double>(tasks * kSteps * sums * target.lanes(step.sum) * step.operations) / fastest;
}

/// Reads half of `bytes`, and writes the other half.
double measureCopy(int64_t bytes, const Machine& target) {
  const runtime::KernelFunction copy = [](void* const* buffers, int64_t begin, int64_t end, void*) {
    const int64_t share = *static_cast<const int64_t*>(buffers[2]);
    std::memcpy(static_cast<char*>(buffers[1]) + begin * share, static_cast<char*>(buffers[0]) + begin * share,
                (end - begin) * share);
  };
  // Some CPUs copy many times slower between nearly equal offsets in a page. And untouched pages are all one page.
  constexpr int64_t kHalfPage = 2048;
  const Tensor memory(DType::U8, {bytes + 2 * kHalfPage});
  std::memset(memory.data(), 1, memory.bytes());
  char* const from = static_cast<char*>(memory.data());
  char* const to = from + (bytes / 2 | kHalfPage);
  const int64_t repeats = std::max<int64_t>(1, (1 << 20) / bytes);
  double best = 0;
  for (const int threads : {1, target.threads}) {
    int64_t share = bytes / 2 / threads;
    void* const buffers[] = {from, to, &share};
    const auto copyAll = [&] {
      for (int64_t i = 0; i < repeats; ++i) runtime::runJob({copy, buffers, threads, nullptr, 0}, threads);
    };
    best = std::max(best, static_cast<double>(bytes * repeats) / timeCalls(0.002, 3, copyAll).front());
  }
  return best;
}

}  // namespace

double MachineLimits::computeMicroseconds(int64_t operations, DType operands) {
  double& rate = operationsPerMicrosecond_[operands];
  if (rate == 0) rate = measurePeak(multiplyAddOf(operands, target_), target_);
  return static_cast<double>(operations) / rate;
}

double MachineLimits::copyMicroseconds(int64_t bytes) {
  constexpr int64_t kLeast = 4 << 10;
  constexpr int64_t kBeyondCaches = 256 << 20;
  // The size decides which cache holds the data, and whether a second thread helps.
  const auto size = static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp(bytes, kLeast, kBeyondCaches)));
  double& rate = bytesPerMicrosecond_[size];
  if (rate == 0) rate = measureCopy(size, target_);
  return static_cast<double>(bytes) / rate;
}

}  // namespace irc::inspect
