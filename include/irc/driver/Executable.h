#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "irc/ir/Graph.h"
#include "irc/loop/Program.h"
#include "irc/schedule/Lower.h"

namespace irc {

class LoadedModel;

/// One input or output of a compiled model.
struct TensorSpec {
  std::string name;
  Type type;
};

/// A model's tensors in call order, tuples flattened depth first.
struct Signature {
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;

  /// Inputs have their parameter's name, or `name.0`, `name.1`, ... for a tuple. Outputs are `out0`, `out1`, ...
  static Signature of(const Function& fn);
  /// The size of each input, then of each output.
  std::vector<int64_t> tensorBytes() const;
};

/// One launch of a profiled call.
struct LaunchProfile {
  std::string name;
  std::vector<loop::Origin> origins;
  std::string schedule;
  /// As in `loop::Launch`.
  int64_t operations = 0;
  DType operandType = DType::F32;
  /// The size of all the buffers that the launch reads or writes.
  int64_t bytes = 0;
  double microseconds = 0;
};

/// Native code for one function, with its weights. Copies share both, and the last one frees them. Every member may be
/// called from several threads at once.
class Executable {
 public:
  /// Lowers `fn` and compiles it. Throws `Error` if this machine cannot run code for `options.target`.
  static Executable compile(const Function& fn, const schedule::LowerOptions& options);
  /// Compiles the kernels and runs the setup launches. Calls use `target.threads` threads.
  static Executable compile(loop::Program program, Signature signature, const plan::Target& target);

  const std::vector<TensorSpec>& inputs() const;
  const std::vector<TensorSpec>& outputs() const;

  /// Writes into the caller's `outputs`, at any alignment, and allocates nothing after the first call. A wrong shape or
  /// dtype, or an output that overlaps another tensor, throws `Error` before any kernel starts.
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
  /// The constants and packed weights that calls read.
  int64_t weightBytes() const;
  int threads() const;
  /// Adds the kernels' names to /tmp/perf-PID.map, where `perf report` looks for them. gdb always has them.
  void writePerfMap() const;

 private:
  explicit Executable(std::shared_ptr<const LoadedModel> model);
  std::shared_ptr<const LoadedModel> model_;
};

}  // namespace irc
