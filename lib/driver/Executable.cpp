#include "irc/driver/Executable.h"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "CallTensors.h"
#include "LoadedModel.h"
#include "OpenModel.h"
#include "Params.h"
#include "codegen/Target.h"
#include "interp/MatchExtents.h"
#include "support/Files.h"
#include "support/Process.h"

namespace irc {
namespace {

bool hasOpenType(const std::vector<TensorSpec>& specs) {
  return std::ranges::any_of(specs, [](const TensorSpec& spec) { return spec.type.isOpen(); });
}

}  // namespace

struct Executable::Shapes {
  Signature signature;
  LoadedModel::Memory memory;
};

Executable::Executable(std::shared_ptr<const LoadedModel> model) : model_(std::move(model)) {}
Executable::Executable(std::shared_ptr<OpenModel> open) : open_(std::move(open)) {}

Executable Executable::compile(const Function& fn, const schedule::LowerOptions& options) {
  const CompilerStep scope;
  codegen::requireHostRuns(options.target);
  CompiledModel model = compileModel(schedule::lower(fn, options), Signature::of(fn), options.target);
  model.fixedInputs = FixedInputs(fn);
  model.prepareWeights();
  return Executable(std::make_shared<LoadedModel>(std::move(model)));
}

Executable Executable::compile(loop::Program program, Signature signature, const Machine& target) {
  const CompilerStep scope;
  codegen::requireHostRuns(target);
  CompiledModel model = compileModel(std::move(program), std::move(signature), target);
  model.prepareWeights();
  return Executable(std::make_shared<LoadedModel>(std::move(model)));
}

const Signature& Executable::signature() const {
  if (model_) return shapes_ ? shapes_->signature : model_->compiled().signature;
  if (const Signature* declared = open_->signature()) return *declared;
  throw error({}, "the model cannot be read with open extents, so this depends on the shapes of its inputs")
      .hint("ask the Executable that specialise(inputs) gives");
}

std::shared_ptr<const LoadedModel> Executable::latest() const {
  if (auto model = model_ ? model_ : open_->latest()) return model;
  throw error({}, "the model has open extents, and has not been compiled yet")
      .hint("run it first, or ask the Executable that specialise(inputs) gives");
}

std::shared_ptr<const LoadedModel> Executable::modelFor(std::span<const Tensor> inputs) const {
  if (shapes_) requireDeclaredTypes(shapes_->signature.inputs, inputs);
  return model_ ? model_ : open_->modelFor(inputs);
}

bool Executable::isOpen() const { return !model_ || hasOpenType(inputs()); }
int Executable::compileCount() const { return open_ ? open_->compileCount() : 1; }

Executable Executable::specialise(std::span<const Tensor> inputs) const {
  if (!isOpen()) return *this;
  Executable sized(modelFor(inputs));
  Shapes shapes{sized.signature(), sized.model_->memoryFor(inputs)};
  const ExtentValues values = matchExtents(shapes.signature.inputs, inputs);
  for (auto* specs : {&shapes.signature.inputs, &shapes.signature.outputs}) {
    for (TensorSpec& spec : *specs) spec.type = spec.type.with(values);
  }
  sized.shapes_ = std::make_shared<const Shapes>(std::move(shapes));
  return sized;
}

std::vector<std::string> Executable::inputNames() const { return namesOf(open_ ? open_->inputs() : inputs()); }
const std::vector<TensorSpec>& Executable::inputs() const { return signature().inputs; }
const std::vector<TensorSpec>& Executable::outputs() const { return signature().outputs; }

void Executable::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  // Threads that share a small fixed model should not contend for its reference count.
  if (model_ && !shapes_) return model_->run(inputs, outputs);
  modelFor(inputs)->run(inputs, outputs);
}

std::vector<Tensor> Executable::run(std::span<const Tensor> inputs) const { return modelFor(inputs)->run(inputs); }

std::vector<Tensor> Executable::run(const NamedTensors& inputs) const { return run(inputsNamed(inputNames(), inputs)); }

std::vector<Tensor> Executable::allocateOutputs() const {
  std::vector<Tensor> tensors;
  for (const auto& [name, type] : outputs()) {
    if (type.isOpen()) {
      throw error({}, "output '{}' is {}, which has open extents", name, type)
          .hint(isOpen() ? "ask the Executable that specialise(inputs) gives"
                         : "they depend on the data, so let run allocate the outputs");
    }
    tensors.emplace_back(type.dtype(), type.shape());
  }
  return tensors;
}

std::vector<LaunchProfile> Executable::profile(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  return modelFor(inputs)->profile(inputs, outputs);
}

int Executable::kernelCount() const { return static_cast<int>(latest()->compiled().layout.launches.size()); }
int Executable::threads() const { return latest()->compiled().threads; }

int64_t Executable::arenaBytes() const {
  return shapes_ ? shapes_->memory.arenaBytes : latest()->compiled().layout.arenaBytes;
}

int64_t Executable::scratchBytes() const {
  return shapes_ ? shapes_->memory.scratchBytes : latest()->compiled().layout.scratchBytes;
}

int64_t Executable::weightBytes() const {
  const std::shared_ptr<const LoadedModel> model = latest();
  int64_t bytes = 0;
  for (const Tensor& weight : model->compiled().weights) bytes += static_cast<int64_t>(weight.bytes());
  return bytes;
}

void Executable::writePerfMap() const {
  appendToOwnFile(fmt::format("/tmp/perf-{}.map", getpid()), latest()->code().perfMap());
}

}  // namespace irc
