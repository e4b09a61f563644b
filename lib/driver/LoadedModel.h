#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "CompiledModel.h"
#include "codegen/jit/Jit.h"
#include "runtime/Model.h"

namespace irc {

/// A compiled model linked into this process: what an `Executable` calls.
class LoadedModel {
 public:
  explicit LoadedModel(CompiledModel compiled);
  ~LoadedModel();

  const CompiledModel& compiled() const { return compiled_; }
  const codegen::LoadedCode& code() const { return code_; }
  /// `nanoseconds` is null, or gets each launch's time.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, int64_t* nanoseconds = nullptr) const;

 private:
  CompiledModel compiled_;
  codegen::LoadedCode code_;
  std::vector<runtime::Launch> launches_;
  std::vector<runtime::Argument> arguments_;
  std::vector<int64_t> tensorBytes_;
  runtime::Model model_{};
  mutable runtime::WorkspaceCache workspaces_{};
};

}  // namespace irc
