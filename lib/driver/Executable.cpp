#include "irc/driver/Executable.h"

#include <unistd.h>

#include <utility>

#include "LoadedModel.h"
#include "Params.h"
#include "Specialiser.h"
#include "codegen/Target.h"
#include "support/Files.h"
#include "support/Process.h"

namespace irc {
namespace {

const Tensor& inputNamed(const std::string& name, const NamedTensors& inputs) {
  if (const auto found = inputs.find(name); found != inputs.end()) return found->second;
  std::vector<std::string> given;
  for (const auto& entry : inputs) given.push_back(entry.first);
  throw error({}, "input '{}' is missing", name).hint(given.empty() ? "" : "the call gives " + listOfNames(given));
}

}  // namespace

Executable::Executable(std::shared_ptr<const LoadedModel> model) : model_(std::move(model)) {}
Executable::Executable(std::shared_ptr<Specialiser> specialiser) : specialiser_(std::move(specialiser)) {}

const LoadedModel& Executable::model() const {
  if (model_) return *model_;
  throw error({}, "the model has open extents, so this depends on the shapes of its inputs")
      .hint("ask the Executable that specialise(inputs) gives");
}

Executable Executable::specialise(std::span<const Tensor> inputs) const {
  return specialiser_ ? Executable(specialiser_->modelFor(inputs)) : *this;
}

std::vector<std::string> Executable::inputNames() const {
  if (specialiser_) return specialiser_->inputNames();
  std::vector<std::string> names;
  for (const TensorSpec& spec : inputs()) names.push_back(spec.name);
  return names;
}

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

const std::vector<TensorSpec>& Executable::inputs() const { return model().compiled().signature.inputs; }
const std::vector<TensorSpec>& Executable::outputs() const { return model().compiled().signature.outputs; }

void Executable::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  if (specialiser_) return specialise(inputs).run(inputs, outputs);
  model().run(inputs, outputs);
}

std::vector<Tensor> Executable::run(std::span<const Tensor> inputs) const {
  if (specialiser_) return specialise(inputs).run(inputs);
  std::vector<Tensor> results = allocateOutputs();
  run(inputs, results);
  return results;
}

std::vector<Tensor> Executable::run(const NamedTensors& inputs) const {
  std::vector<Tensor> ordered;
  for (const std::string& name : inputNames()) ordered.push_back(inputNamed(name, inputs));
  return run(ordered);
}

std::vector<Tensor> Executable::allocateOutputs() const {
  std::vector<Tensor> tensors;
  for (const TensorSpec& spec : outputs()) tensors.emplace_back(spec.type.dtype(), spec.type.shape());
  return tensors;
}

std::vector<LaunchProfile> Executable::profile(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  if (specialiser_) return specialise(inputs).profile(inputs, outputs);
  std::vector<int64_t> nanoseconds(kernelCount());
  model().run(inputs, outputs, nanoseconds.data());
  std::vector<LaunchProfile> launches = model().compiled().descriptions;
  for (size_t i = 0; i < launches.size(); ++i) launches[i].microseconds = static_cast<double>(nanoseconds[i]) / 1000;
  return launches;
}

int Executable::kernelCount() const { return static_cast<int>(model().compiled().layout.launches.size()); }
int64_t Executable::arenaBytes() const { return model().compiled().layout.arenaBytes; }
int64_t Executable::scratchBytes() const { return model().compiled().layout.scratchBytes; }
int Executable::threads() const { return model().compiled().threads; }

int64_t Executable::weightBytes() const {
  int64_t bytes = 0;
  for (const Tensor& weight : model().compiled().weights) bytes += static_cast<int64_t>(weight.bytes());
  return bytes;
}

void Executable::writePerfMap() const {
  appendToOwnFile(fmt::format("/tmp/perf-{}.map", getpid()), model().code().perfMap());
}

}  // namespace irc
