#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "CompiledModel.h"
#include "OutputMemory.h"
#include "codegen/jit/Jit.h"
#include "runtime/Session.h"
#include "runtime/Workspace.h"

namespace irc {

class LoadedSession;
using OwnedSession = std::unique_ptr<runtime::Session, void (*)(runtime::Session*)>;

/// A compiled model linked into this process: what an `Executable` calls. Threads may share it.
///
/// Without a `session`, a call takes and gives all the tensors of `compiled().signature`, and copies those that are
/// states. With one, which must be this model's, it leaves them out: they come from the session, and go back to it if
/// the call succeeds.
class LoadedModel {
 public:
  struct Memory {
    int64_t arenaBytes;
    /// For each thread.
    int64_t scratchBytes;
  };

  explicit LoadedModel(CompiledModel compiled);
  ~LoadedModel();

  const CompiledModel& compiled() const { return compiled_; }
  const codegen::LoadedCode& code() const { return code_; }
  /// The inputs and outputs that are no states.
  const Signature& sessionSignature() const { return parts_.passed; }
  /// The inputs that are states, in the order of `loop::Program::states`.
  const std::vector<TensorSpec>& states() const { return parts_.states; }

  /// Whether these have the right number, dtypes and shapes, within the ranges and requirements. It allocates nothing
  /// but the first workspace.
  bool fits(std::span<const Tensor> inputs, const LoadedSession* session = nullptr) const noexcept;
  /// Throws an `Error` that says why they do not fit, as all that follows does too.
  void requireFit(std::span<const Tensor> inputs, const LoadedSession* session = nullptr) const;
  /// An extent that depends on data is -1.
  std::vector<Shape> outputShapes(std::span<const Tensor> inputs, const LoadedSession* session = nullptr) const;
  /// Sizes that depend on data count as their least.
  Memory memoryFor(std::span<const Tensor> inputs, const LoadedSession* session = nullptr) const;

  /// `outputs` must have the results' shapes. One that depends on data is only checked while the model runs.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, LoadedSession* session = nullptr) const;
  /// Allocates the outputs.
  std::vector<Tensor> run(std::span<const Tensor> inputs, LoadedSession* session = nullptr) const;
  /// Runs, and gives one entry per launch, in which its repeats add up. Empty `outputs` are allocated and dropped.
  std::vector<LaunchProfile> profile(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                                     LoadedSession* session = nullptr) const;

 private:
  friend class LoadedSession;
  friend class ModelCall;

  OwnedSession newSession() const;
  const TensorSpec& stateSpec(size_t index) const;
  void setState(runtime::Session& session, size_t index, const Tensor& value) const;

  CompiledModel compiled_;
  program::SignatureParts parts_;
  codegen::LoadedCode code_;
  std::vector<runtime::Launch> launches_;
  std::vector<runtime::Argument> arguments_;
  runtime::Model model_{};
  mutable runtime::WorkspaceCache workspaces_{};
  std::shared_ptr<OutputMemory> outputMemory_ = std::make_shared<OutputMemory>(compiled_.signature.outputs.size());
};

/// The states of one sequence of calls, which one thread at a time may make. A state starts as zeros. Its open extents
/// are then those of the first call's inputs, or 0 if no input has them.
class LoadedSession {
 public:
  explicit LoadedSession(std::shared_ptr<const LoadedModel> model);

  const LoadedModel& model() const { return *model_; }
  /// Starts again, and keeps the memory.
  void reset();
  /// A dense copy of number `index` of `model().states()`. Before the first call, its open extents are 0.
  Tensor state(size_t index) const;
  /// Copies `value`. Throws `Error` for a wrong dtype, rank or fixed extent; the next call checks the open ones.
  void setState(size_t index, const Tensor& value);

 private:
  friend class ModelCall;

  std::shared_ptr<const LoadedModel> model_;
  OwnedSession session_;
};

}  // namespace irc
