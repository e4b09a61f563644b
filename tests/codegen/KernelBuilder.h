#pragma once

#include <bit>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "codegen/Target.h"
#include "irc/driver/Executable.h"
#include "target/Intrinsics.h"

namespace irc::testing {

/// Writes loop IR by hand, so that code generation is tested without the layers above it.
class KernelBuilder {
 public:
  using Id = loop::Id;
  using Opcode = loop::Opcode;

  /// The kernel's parameters are its inputs, then its outputs.
  KernelBuilder(int inputs, int outputs) : blocks_(1) {
    kernel_.name = "test";
    for (int i = 0; i < inputs + outputs; ++i) kernel_.params.push_back({fmt::format("p{}", i), i >= inputs});
  }

  Id add(loop::Instr instr) {
    kernel_.instrs.push_back(std::move(instr));
    blocks_.back().push_back(static_cast<Id>(kernel_.instrs.size()) - 1);
    return blocks_.back().back();
  }
  loop::Type type(Id id) const { return kernel_.instrs[id].type; }

  Id index(int64_t value) { return add({.opcode = Opcode::Const, .bits = value}); }
  Id constant(loop::Type type, double value) {
    const int64_t bits = isFloat(type.dtype) ? std::bit_cast<int64_t>(value) : static_cast<int64_t>(value);
    return add({.opcode = Opcode::Const, .type = type, .bits = bits});
  }
  Id apply(te::Op op, DType dtype, const std::vector<Id>& args) {
    return add({.opcode = Opcode::Apply, .type = {dtype, type(args.back()).lanes}, .args = args, .op = op});
  }
  Id scaled(Id position, int64_t factor, int64_t offset = 0) {
    const Id product = apply(te::Op::Mul, DType::I64, {position, index(factor)});
    return apply(te::Op::Add, DType::I64, {product, index(offset)});
  }
  Id intrinsic(Intrinsic which, const std::vector<Id>& args) {
    return add({.opcode = Opcode::Intrinsic, .type = type(args[0]), .args = args, .bits = static_cast<int>(which)});
  }
  Id load(int buffer, loop::Type type, Id offset, int active = -1) {
    return add({.opcode = Opcode::Load,
                .type = type,
                .args = {offset},
                .buffer = buffer,
                .active = active < 0 ? type.lanes : active});
  }
  void store(int buffer, Id offset, Id value, int active = -1) {
    add({.opcode = Opcode::Store,
         .type = type(value),
         .args = {offset, value},
         .buffer = buffer,
         .active = active < 0 ? type(value).lanes : active});
  }
  Id variable(Id initial) { return add({.opcode = Opcode::Variable, .type = type(initial), .args = {initial}}); }
  Id read(Id variable) { return add({.opcode = Opcode::Read, .type = type(variable), .args = {variable}}); }
  void write(Id variable, Id value) { add({.opcode = Opcode::Write, .args = {variable, value}}); }

  void loop(Id begin, Id end, const std::function<void(Id)>& body) {
    const Id id = add({.opcode = Opcode::For, .args = {begin, end}});
    blocks_.emplace_back();
    body(id);
    kernel_.instrs[id].body = std::move(blocks_.back());
    blocks_.pop_back();
  }
  void tasks(int64_t count, const std::function<void(Id)>& body) {
    kernel_.tasks = count;
    const Id begin = add({.opcode = Opcode::TaskBegin});
    loop(begin, add({.opcode = Opcode::TaskEnd}), body);
  }

  loop::Kernel finish() {
    kernel_.body = blocks_[0];
    return kernel_;
  }

 private:
  loop::Kernel kernel_;
  std::vector<loop::Block> blocks_;
};

/// A program of one launch, whose buffers are the model's inputs and outputs.
inline loop::Program programOf(const loop::Kernel& kernel) {
  loop::Program program{.kernels = {kernel}, .launches = {{.kernel = 0}}};
  int inputs = 0;
  int outputs = 0;
  for (const loop::Kernel::Param& param : kernel.params) {
    using Kind = loop::Buffer::Kind;
    program.launches[0].buffers.push_back(inputs + outputs);
    program.buffers.push_back(
        {.kind = param.written ? Kind::Output : Kind::Input, .index = param.written ? outputs++ : inputs++});
  }
  return program;
}

inline Signature signatureOf(const std::vector<Tensor>& inputs, const std::vector<Tensor>& outputs) {
  Signature signature;
  for (const Tensor& t : inputs)
    signature.inputs.push_back({fmt::format("in{}", signature.inputs.size()), Type::of(t)});
  for (const Tensor& t : outputs) {
    signature.outputs.push_back({fmt::format("out{}", signature.outputs.size()), Type::of(t)});
  }
  return signature;
}

inline void runKernel(const loop::Kernel& kernel, const Machine& target, const std::vector<Tensor>& inputs,
                      const std::vector<Tensor>& outputs) {
  Executable::compile(programOf(kernel), signatureOf(inputs, outputs), target).run(inputs, outputs);
}

/// This machine's CPU, and each lower level of instructions that it runs.
inline std::vector<Machine> runnableTargets() {
  std::vector<Machine> targets = {codegen::describeTarget("", 1)};
  if (!targets[0].triple.starts_with("x86_64")) return targets;
  for (const char* cpu : {"x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"}) {
    const Machine target = codegen::describeTarget(cpu, 1);
    if (codegen::hostRuns(target) && target.features != targets[0].features) targets.push_back(target);
  }
  return targets;
}

}  // namespace irc::testing
