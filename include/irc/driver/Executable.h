#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "irc/driver/Session.h"
#include "irc/ir/Signature.h"
#include "irc/loop/Program.h"
#include "irc/schedule/Lower.h"

namespace irc {

class LoadedModel;
class OpenModel;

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
/// It is open if its inputs have named or unknown extents. One compile then serves every size within generous ranges,
/// which grow when a call needs it. What describes the code, such as `kernelCount`, is of the code that ran last and at
/// the typical size; it throws `Error` while there is none.
class Executable {
 public:
  /// Lowers `fn` and compiles it. Throws `Error` if this machine cannot run code for `options.target`.
  static Executable compile(const Function& fn, const schedule::LowerOptions& options);
  /// Compiles the kernels and runs the setup launches. Calls use `target.threads` threads.
  static Executable compile(loop::Program program, Signature signature, const Machine& target);

  bool isOpen() const;
  /// This model for the shapes of `inputs` alone, which its `inputs`, `outputs` and `allocateOutputs` then have. It
  /// compiles only if `run` would.
  Executable specialise(std::span<const Tensor> inputs) const;
  /// How many times the model has been compiled, or fetched from the disk cache.
  int compileCount() const;
  /// A new run of calls that carries the state that `LoadOptions::state` has named. To the other members, state is
  /// inputs and outputs like any other.
  Session session() const;

  std::vector<std::string> inputNames() const;
  /// Their types may be open. A model that cannot be read without its inputs' shapes throws `Error`.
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
  /// New tensors that `run` accepts as outputs. Throws `Error` if their shapes are open.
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
  friend class Session;
  explicit Executable(std::shared_ptr<const LoadedModel> model);
  explicit Executable(std::shared_ptr<OpenModel> open);
  const Signature& signature() const;
  std::shared_ptr<const LoadedModel> latest() const;
  std::shared_ptr<const LoadedModel> modelFor(std::span<const Tensor> inputs) const;

  /// One of these is null.
  std::shared_ptr<const LoadedModel> model_;
  std::shared_ptr<OpenModel> open_;
  /// What `specialise` has made of code that serves other shapes too; otherwise null.
  struct Shapes;
  std::shared_ptr<const Shapes> shapes_;
};

}  // namespace irc
