#pragma once

#include <exception>
#include <span>
#include <vector>

#include "LoadedModel.h"
#include "runtime/Call.h"

namespace irc {

/// One call of a `LoadedModel`: it turns tensors into the runtime's arrays, and a status into an `Error`.
class ModelCall {
 public:
  ModelCall(const LoadedModel& model, std::span<const Tensor> inputs, const LoadedSession* session);

  /// One of these two comes first.
  bool fits();
  void requireFit();

  /// An extent that depends on data is -1.
  std::vector<Shape> outputShapes() const;
  LoadedModel::Memory memory() const;
  /// The value of each named extent.
  ExtentValues values() const;

  /// `times` is null, or has an entry for each launch.
  void runInto(std::span<const Tensor> outputs, runtime::LaunchTime* times);
  std::vector<Tensor> run(runtime::LaunchTime* times);

 private:
  // The caller's tensors. `inputAt` and `outputAt` give the position among them of the runtime's number `index`.
  const Signature& signature() const { return passesStates_ ? compiled_.signature : loaded_.parts_.passed; }
  size_t inputAt(size_t index) const { return passesStates_ ? compiled_.layout.inputOrder[index] : index; }
  size_t outputAt(size_t index) const { return passesStates_ ? compiled_.layout.outputOrder[index] : index; }

  bool inputMatches(size_t index) const;
  void requireOutputs(std::span<const Tensor> outputs, bool withLate) const;
  runtime::Status measure();
  Shape shapeOf(int64_t port, bool withLate) const;
  void execute(std::span<const Tensor> outputs, runtime::LaunchTime* times);
  void commit() const;
  void copyStatesIn();
  void copyStateOut(int64_t state, const Tensor& into) const;

  [[noreturn]] void fail(runtime::Status status, std::span<const Tensor> outputs) const;
  Error extentError() const;
  Error overlapError(std::span<const Tensor> outputs) const;

  static bool callExternal(void* context, int64_t launch, void* const* buffers) noexcept;
  static runtime::Block growOutput(void* context, int64_t output, int64_t bytes) noexcept;

  const LoadedModel& loaded_;
  const runtime::Model& model_;
  const CompiledModel& compiled_;
  std::span<const Tensor> inputs_;
  /// Whether the states are among the caller's tensors. They then pass through a session of the call's own.
  bool passesStates_;
  OwnedSession ownSession_{nullptr, runtime::releaseSession};
  runtime::WorkspaceLease lease_;
  runtime::Call call_;
  /// The memory of each output whose size depends on data, if the call allocates those.
  std::vector<Tensor> grown_;
  /// The runtime has no exceptions, so one from external code crosses it here.
  std::exception_ptr failure_;
};

}  // namespace irc
