#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "irc/ir/Signature.h"
#include "irc/loop/Program.h"
#include "irc/schedule/Lower.h"

namespace irc {

class LoadedModel;
class Specialiser;

/// One launch of a profiled call.
struct LaunchProfile {
  std::string name;
  std::vector<loop::Origin> origins;
  std::string schedule;
  /// As in `loop::Launch`.
  int64_t operations = 0;
  DType operandType = DType::F32;
  bool reduces = false;
  /// The size of all the buffers that the launch reads or writes.
  int64_t bytes = 0;
  double microseconds = 0;
};

/// Native code for one function, with its weights. Copies share both, and the last one frees them. Every member may be
/// called from several threads at once.
///
/// `Compiler::compileFile` gives an open one for a model with named or unknown extents. It compiles on the first call
/// with each set of shapes. The members that do not get inputs then throw `Error`, but for `isOpen` and `inputNames`.
class Executable {
 public:
  /// Lowers `fn` and compiles it. Throws `Error` if this machine cannot run code for `options.target`.
  static Executable compile(const Function& fn, const schedule::LowerOptions& options);
  /// Compiles the kernels and runs the setup launches. Calls use `target.threads` threads.
  static Executable compile(loop::Program program, Signature signature, const Machine& target);

  bool isOpen() const { return specialiser_ != nullptr; }
  /// The code for the shapes of `inputs`, which is this one unless it is open.
  Executable specialise(std::span<const Tensor> inputs) const;

  std::vector<std::string> inputNames() const;
  const std::vector<TensorSpec>& inputs() const;
  const std::vector<TensorSpec>& outputs() const;

  /// Writes into the caller's `outputs`, at any alignment, and allocates nothing after the first call. A wrong shape or
  /// dtype, or an output that overlaps another tensor, throws `Error` before any kernel starts. An index that fails
  /// its check throws afterwards, and the outputs then mean nothing.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;
  /// Allocates the outputs.
  std::vector<Tensor> run(std::span<const Tensor> inputs) const;
  /// Takes the inputs by name.
  std::vector<Tensor> run(const NamedTensors& inputs) const;
  /// New tensors that `run` accepts as outputs.
  std::vector<Tensor> allocateOutputs() const;
  /// Like `run`, and times each launch.
  std::vector<LaunchProfile> profile(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const;

  /// How many kernels one call launches.
  int kernelCount() const;
  /// The memory for intermediate tensors that each concurrent call needs.
  int64_t arenaBytes() const;
  /// The memory that each of its threads needs for blocks of data.
  int64_t scratchBytes() const;
  /// The constants and packed weights that calls read.
  int64_t weightBytes() const;
  int threads() const;
  /// Adds the kernels' names to /tmp/perf-PID.map, where `perf report` looks for them. gdb always has them.
  void writePerfMap() const;

 private:
  friend class Compiler;
  explicit Executable(std::shared_ptr<const LoadedModel> model);
  explicit Executable(std::shared_ptr<Specialiser> specialiser);
  const LoadedModel& model() const;

  /// One of these is null.
  std::shared_ptr<const LoadedModel> model_;
  std::shared_ptr<Specialiser> specialiser_;
};

}  // namespace irc
