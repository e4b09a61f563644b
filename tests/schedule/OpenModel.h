#pragma once

#include "Lowering.h"

namespace irc::testing {

/// A model that is compiled once, for the ranges that its text declares.
class OpenModel {
 public:
  explicit OpenModel(const std::string& text, const NamedTensors& constants = {}) : module_(compiler_.parse(text)) {
    module_.functions.back() = bindParams(*module_.entry(), constants);
    optimised_ = compiler_.optimise(module_).entry();
  }

  /// Expects the interpreter's results for each of `calls`, which give the named extents.
  Lowered check(const char* cpu, const std::vector<ExtentValues>& calls) const {
    const Machine target = runnableTarget(cpu, 2);
    Lowered lowered;
    lowered.program = schedule::lower(*optimised_, {.target = target, .remarks = &lowered.remarks});
    const Signature signature = Signature::of(*optimised_);
    const Executable code = Executable::compile(lowered.program, signature, target);
    for (const ExtentValues& call : calls) {
      std::vector<Tensor> inputs;
      for (const auto& [name, type] : signature.inputs)
        inputs.push_back(random(type.with(call).shape(), type.dtype(), inputs.size()));
      const std::vector<Tensor> got = code.run(inputs);
      const std::vector<Tensor> wanted = compiler_.interpret(module_, inputs);
      for (size_t i = 0; i < got.size(); ++i)
        EXPECT_EQ(difference(got[i], wanted[i], {}), "") << cpu << " on " << Type::of(inputs[0]).str();
    }
    return lowered;
  }

 private:
  Compiler compiler_;
  Module module_;
  FunctionRef optimised_;
};

inline std::vector<ExtentValues> each(const char* name, const Shape& values, const ExtentValues& others = {}) {
  std::vector<ExtentValues> calls;
  for (const int64_t value : values) calls.emplace_back(others).emplace(name, value);
  return calls;
}

}  // namespace irc::testing
