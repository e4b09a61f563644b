#include "irc/inspect/Profile.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <chrono>
#include <cstring>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "irc/runtime/Pool.h"
#include "irc/support/Terminal.h"

namespace irc::inspect {
namespace {

using loop::Id;
using loop::Opcode;
using plan::Intrinsic;

/// The instruction with which contractions multiply such operands, and its operations per lane.
struct MultiplyAdd {
  Intrinsic intrinsic;
  DType sum;
  int operations;
};

MultiplyAdd multiplyAddOf(DType operands, const plan::Target& target) {
  switch (operands) {
    case DType::I8:
      return {target.dotPairs && !target.dotBytes ? Intrinsic::PairBytes : Intrinsic::DotBytes, DType::I32, 8};
    case DType::I16: return {Intrinsic::DotShorts, DType::I32, 4};
    case DType::BF16: return {Intrinsic::DotBfloats, DType::F32, 4};
    default: return {Intrinsic::MulAdd, DType::F32, 2};
  }
}

/// Each task does `steps` rounds of multiply-adds on `sums` registers, from its input to its own part of the output.
loop::Kernel peakKernel(const MultiplyAdd& step, const plan::Target& target, int sums, int64_t steps, int64_t tasks) {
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

/// Measures each limit when it is first needed. An interruption only ever slows a run, so the fastest one counts.
class MachineLimits {
 public:
  explicit MachineLimits(const plan::Target& target) : target_(target) {}

  double computeMicroseconds(int64_t operations, DType operands) {
    double& rate = operationsPerMicrosecond_[operands];
    if (rate == 0) rate = measurePeak(multiplyAddOf(operands, target_));
    return static_cast<double>(operations) / rate;
  }

  double copyMicroseconds(int64_t bytes) {
    constexpr int64_t kLeast = 4 << 10;
    constexpr int64_t kBeyondCaches = 256 << 20;
    // The size decides which cache holds the data, and whether a second thread helps.
    const auto size = static_cast<int64_t>(std::bit_floor<uint64_t>(std::clamp(bytes, kLeast, kBeyondCaches)));
    double& rate = bytesPerMicrosecond_[size];
    if (rate == 0) rate = measureCopy(size);
    return static_cast<double>(bytes) / rate;
  }

 private:
  double measurePeak(const MultiplyAdd& step) const {
    constexpr int64_t kSteps = 10'000;
    const int sums = target_.vectorRegisters * 3 / 4;
    const int64_t tasks = int64_t{8} * target_.threads;
    const Tensor zeros[] = {Tensor(DType::U8, {int64_t{sums + 1} * target_.vectorBytes})};
    const Tensor results[] = {Tensor(DType::U8, {tasks * sums * target_.vectorBytes})};
    loop::Program program{.buffers = {{.kind = loop::Buffer::Kind::Input}, {.kind = loop::Buffer::Kind::Output}},
                          .kernels = {peakKernel(step, target_, sums, kSteps, tasks)},
                          .launches = {{.kernel = 0, .buffers = {0, 1}}}};
    const Executable peak = Executable::compile(
        std::move(program), {{{"zeros", Type::of(zeros[0])}}, {{"sums", Type::of(results[0])}}}, target_);
    const double fastest = timeCalls(0.03, 5, [&] { peak.run(zeros, results); }).front();
    return static_cast<double>(tasks * kSteps * sums * target_.lanes(step.sum) * step.operations) / fastest;
  }

  /// Reads half of `bytes`, and writes the other half.
  double measureCopy(int64_t bytes) const {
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
    for (const int threads : {1, target_.threads}) {
      int64_t share = bytes / 2 / threads;
      void* const buffers[] = {from, to, &share};
      const auto copyAll = [&] {
        for (int64_t i = 0; i < repeats; ++i) runtime::runJob({copy, buffers, threads, nullptr, 0}, threads);
      };
      best = std::max(best, static_cast<double>(bytes * repeats) / timeCalls(0.002, 3, copyAll).front());
    }
    return best;
  }

  const plan::Target& target_;
  std::map<DType, double> operationsPerMicrosecond_;
  std::map<int64_t, double> bytesPerMicrosecond_;
};

}  // namespace

std::vector<double> timeCalls(double seconds, size_t minimum, const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  constexpr size_t kMaxCalls = 2'000'000;
  std::vector<double> times;
  for (double total = 0; times.size() < minimum || (total < seconds * 1e6 && times.size() < kMaxCalls);) {
    const Clock::time_point start = Clock::now();
    work();
    const Clock::time_point end = Clock::now();
    total += times.emplace_back(std::chrono::duration<double, std::micro>(end - start).count());
  }
  std::sort(times.begin(), times.end());
  return times;
}

double quantile(const std::vector<double>& sorted, double share) {
  return sorted[static_cast<size_t>(share * static_cast<double>(sorted.size() - 1))];
}

std::vector<std::string> KernelProfile::operators() const {
  std::vector<std::string> names;
  for (const loop::Origin& origin : origins) names.push_back(origin.op);
  return names;
}

Profile profileKernels(const Executable& model, const plan::Target& target, std::span<const Tensor> inputs,
                       double seconds) {
  const std::vector<Tensor> outputs = model.allocateOutputs();
  Profile profile;
  for (LaunchProfile& launch : model.profile(inputs, outputs)) profile.push_back({std::move(launch)});
  std::vector<std::vector<double>> times(profile.size());
  timeCalls(seconds, 3, [&] {
    const std::vector<LaunchProfile> call = model.profile(inputs, outputs);
    for (size_t i = 0; i < call.size(); ++i) times[i].push_back(call[i].microseconds);
  });
  MachineLimits limits(target);
  double total = 0;
  for (size_t i = 0; i < profile.size(); ++i) {
    KernelProfile& kernel = profile[i];
    std::sort(times[i].begin(), times[i].end());
    kernel.microseconds = quantile(times[i], 0.5);
    total += kernel.microseconds;
    const double computing = kernel.reduces ? limits.computeMicroseconds(kernel.operations, kernel.operandType) : 0;
    const double copying = limits.copyMicroseconds(kernel.bytes);
    kernel.limitMicroseconds = std::max(computing, copying);
    kernel.limitedByMemory = copying >= computing;
  }
  for (KernelProfile& kernel : profile) kernel.share = total > 0 ? kernel.microseconds / total : 0;
  return profile;
}

std::string profileTable(const Profile& profile) {
  size_t width = std::string_view("kernel").size();
  for (const KernelProfile& kernel : profile) width = std::max(width, kernel.name.size());
  std::string text = fmt::format("{:>4} {:>10} {:>6} {:>8} {:>7} {:>13}  {:{}}  operators\n", "#", "us", "share",
                                 "GFLOP/s", "GB/s", "of the limit", "kernel", width);
  for (size_t i = 0; i < profile.size(); ++i) {
    const KernelProfile& kernel = profile[i];
    text += fmt::format("{:4} {:10.2f} {:5.1f}% {:8.1f} {:7.1f} {:4.0f}% {:7}  {:{}}  {}\n", i, kernel.microseconds,
                        100 * kernel.share, kernel.gigaOperationsPerSecond(), kernel.gigabytesPerSecond(),
                        100 * kernel.shareOfLimit(), kernel.limitedByMemory ? "memory" : "compute", kernel.name, width,
                        fmt::join(kernel.operators(), ", "));
  }
  return printable(text);
}

std::string chromeTrace(const Profile& profile) {
  using Json = nlohmann::ordered_json;
  Json events = Json::array();
  double start = 0;
  for (const KernelProfile& kernel : profile) {
    std::vector<std::string> places;
    for (const loop::Origin& origin : kernel.origins) places.push_back(origin.loc.str());
    events.push_back({{"name", kernel.name},
                      {"cat", "kernel"},
                      {"ph", "X"},
                      {"ts", start},
                      {"dur", kernel.microseconds},
                      {"pid", 1},
                      {"tid", 1},
                      {"args",
                       {{"operators", kernel.operators()},
                        {"sources", places},
                        {"schedule", kernel.schedule},
                        {"share_of_limit", kernel.shareOfLimit()}}}});
    start += kernel.microseconds;
  }
  return Json{{"traceEvents", std::move(events)}}.dump(1, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace irc::inspect
