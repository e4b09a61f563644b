#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <functional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "Targets.h"
#include "irc/irc.h"
#include "target/Intrinsics.h"

/// Small models for the tests of planning, scheduling and lowering.
namespace irc::testing {

inline constexpr const char* kSse2 = "x86-64";
inline constexpr const char* kAvx2 = "x86-64-v3";
/// AVX2, with adders beside the multiply-add units.
inline constexpr const char* kZen3 = "znver3";
/// With VNNI, VBMI and BF16.
inline constexpr const char* kAvx512 = "znver4";
inline constexpr const char* kNeon = "neoverse-v1";
inline const std::vector<const char*> kWideCpus = {kAvx2, kAvx512};
inline const std::vector<const char*> kAllCpus = {kSse2, kAvx2, kAvx512, kNeon};

/// Values that depend on the shape and `seed` alone.
inline Tensor random(const Shape& shape, DType dtype = DType::F32, uint64_t seed = 0) {
  for (const int64_t extent : shape) seed = seed * 1009 + extent;
  return randomTensor(dtype, shape, seed);
}

inline Tensor tabulate(DType dtype, const Shape& shape, const std::function<double(int64_t)>& element) {
  std::vector<double> values(elementCount(shape));
  for (size_t i = 0; i < values.size(); ++i) values[i] = element(static_cast<int64_t>(i));
  return Tensor::fromReals(dtype, shape, values);
}

inline Tensor filled(DType dtype, const Shape& shape, double value) {
  return tabulate(dtype, shape, [&](int64_t) { return value; });
}

/// A program, and what the planner said while making it.
struct Lowered {
  loop::Program program;
  Remarks remarks;

  size_t launches() const { return program.launches.size(); }

  bool says(std::string_view part) const {
    return std::any_of(remarks.begin(), remarks.end(),
                       [&](const Remark& remark) { return remark.message.find(part) != std::string::npos; });
  }

  /// Calls `each` on the instructions that a call runs.
  void visit(const std::function<void(const loop::Kernel&, const loop::Instr&)>& each) const {
    const std::function<void(const loop::Kernel&, const loop::Block&)> walk = [&](const loop::Kernel& kernel,
                                                                                  const loop::Block& block) {
      for (const loop::Id id : block) {
        each(kernel, kernel.instrs[id]);
        walk(kernel, kernel.instrs[id].body);
        walk(kernel, kernel.instrs[id].otherwise);
      }
    };
    for (const loop::Launch& launch : program.launches)
      walk(program.kernels[launch.kernel], program.kernels[launch.kernel].body);
  }

  bool any(const std::function<bool(const loop::Instr&)>& test) const {
    bool found = false;
    visit([&](const loop::Kernel&, const loop::Instr& instr) { found |= test(instr); });
    return found;
  }

  bool uses(loop::Opcode opcode) const {
    return any([&](const loop::Instr& instr) { return instr.opcode == opcode; });
  }

  bool uses(Intrinsic which) const {
    return any([&](const loop::Instr& instr) {
      return instr.opcode == loop::Opcode::Intrinsic && instr.bits == static_cast<int>(which);
    });
  }

  bool usesIntegerDots() const {
    return uses(Intrinsic::DotBytes) || uses(Intrinsic::PairBytes) || uses(Intrinsic::DotShorts);
  }

  int temporaries() const {
    const auto isTemporary = [](const loop::Buffer& buffer) { return buffer.kind == loop::Buffer::Kind::Temporary; };
    return static_cast<int>(std::count_if(program.buffers.begin(), program.buffers.end(), isTemporary));
  }

  /// The most accumulators of `lanes` lanes that one loop updates; with `reading`, one that loads from that tensor.
  int accumulators(int lanes, std::string_view reading = {}) const {
    size_t most = 0;
    visit([&](const loop::Kernel& kernel, const loop::Instr& instr) {
      std::set<loop::Id> updated;
      bool reads = reading.empty();
      for (const loop::Id id : instr.body) {
        const loop::Instr& inner = kernel.instrs[id];
        if (inner.opcode == loop::Opcode::Write && inner.type.lanes == lanes) updated.insert(inner.args[0]);
        reads |= inner.opcode == loop::Opcode::Load && inner.name == reading;
      }
      if (instr.opcode == loop::Opcode::For && reads) most = std::max(most, updated.size());
    });
    return static_cast<int>(most);
  }
};

struct Recipe {
  /// The body of `main`, whose parameters are the tensors below.
  std::string body;
  NamedTensors inputs;
  NamedTensors constants = {};
  /// Operators in text, and in C++.
  std::string definitions = {};
  std::vector<OpDef> ops = {};
};

class Model {
 public:
  int threads = 2;
  bool bfloat16 = false;
  int64_t l2Bytes = Machine().l2Bytes;
  Tolerance tolerance;
  Choices choices;

  explicit Model(const Recipe& recipe) {
    std::string params;
    for (const NamedTensors* tensors : {&recipe.inputs, &recipe.constants}) {
      for (const auto& [name, data] : *tensors)
        params += fmt::format("{}%{}: {}", params.empty() ? "" : ", ", name, Type::of(data));
    }
    for (const auto& input : recipe.inputs) inputs_.push_back(input.second);
    for (const OpDef& op : recipe.ops) compiler_.addOp(op);
    module_ = compiler_.parse(fmt::format("{}\ndef @main({}) {{\n{}\n}}\n", recipe.definitions, params, recipe.body));
    module_.functions.back() = bindParams(*module_.entry(), recipe.constants);
    optimised_ = compiler_.optimise(module_).entry();
  }

  Lowered lower(const char* cpu) const {
    Lowered lowered;
    lowered.program = schedule::lower(
        *optimised_, {.target = target(cpu), .bfloat16 = bfloat16, .remarks = &lowered.remarks, .choices = choices});
    return lowered;
  }

  std::vector<Tensor> run(const Lowered& lowered, const char* cpu) const {
    const Executable code = Executable::compile(lowered.program, Signature::of(*optimised_), target(cpu));
    std::vector<Tensor> outputs = code.allocateOutputs();
    // So that an element which is never written does not pass as a zero.
    for (const Tensor& output : outputs) std::memset(output.data(), 0x5B, output.bytes());
    code.run(inputs_, outputs);
    return outputs;
  }

  /// What the interpreter gives for the graph as it was written.
  const std::vector<Tensor>& expected() {
    if (expected_.empty()) expected_ = compiler_.interpret(module_, inputs_);
    return expected_;
  }

  /// Expects the interpreter's results from the code that is planned for `cpu`.
  Lowered check(const char* cpu) {
    Lowered lowered = lower(cpu);
    const std::vector<Tensor> outputs = run(lowered, cpu);
    for (size_t i = 0; i < outputs.size(); ++i) {
      EXPECT_EQ(difference(outputs[i], expected()[i], tolerance), "") << "output " << i << " for " << cpu;
    }
    return lowered;
  }

  void check(const std::vector<const char*>& cpus) {
    for (const char* cpu : cpus) check(cpu);
  }

 private:
  Machine target(const char* cpu) const {
    Machine result = runnableTarget(cpu, threads);
    result.l2Bytes = l2Bytes;
    return result;
  }

  Compiler compiler_;
  Module module_;
  FunctionRef optimised_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> expected_;
};

inline int floatLanes(const char* cpu) { return runnableTarget(cpu, 1).lanes(DType::F32); }

}  // namespace irc::testing
