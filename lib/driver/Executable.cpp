#include "irc/driver/Executable.h"

#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <utility>

#include "LoadedModel.h"
#include "irc/codegen/Target.h"

namespace irc {
namespace {

void appendLeaves(const std::string& name, const Type& type, std::vector<TensorSpec>& specs) {
  if (type.isTensor()) specs.push_back({name, type});
  for (size_t i = 0; i < type.fields().size(); ++i)
    appendLeaves(fmt::format("{}.{}", name, i), type.fields()[i], specs);
}

LaunchProfile describe(const loop::Program& program, const loop::Launch& launch) {
  LaunchProfile profile{launch.name, launch.origins, launch.schedule, launch.operations, launch.operandType};
  for (const int id : launch.buffers) profile.bytes += program.buffers[id].bytes;
  return profile;
}

CompiledModel compileModel(loop::Program program, Signature signature, const plan::Target& target) {
  CompiledModel model{std::move(signature), target.threads, codegen::layOut(program)};
  codegen::ProgramObjects objects = codegen::compileObjects(program, target);
  model.objects = std::move(objects.launches);
  model.weights =
      codegen::prepareWeights(program, model.layout.weights, codegen::LoadedCode(objects.setup), target.threads);
  for (loop::Launch& launch : program.launches) {
    model.descriptions.push_back(describe(program, launch));
    model.externals.push_back({std::move(launch.external), launch.externalInputs});
  }
  return model;
}

}  // namespace

Signature Signature::of(const Function& fn) {
  Signature signature;
  for (const Value param : fn.params()) appendLeaves(fn[param].name, fn[param].type, signature.inputs);
  for (const Type& type : fn.resultType().leaves()) {
    signature.outputs.push_back({fmt::format("out{}", signature.outputs.size()), type});
  }
  return signature;
}

std::vector<int64_t> Signature::tensorBytes() const {
  std::vector<int64_t> bytes;
  for (const auto* specs : {&inputs, &outputs}) {
    for (const TensorSpec& spec : *specs) bytes.push_back(spec.type.size() * byteSize(spec.type.dtype()));
  }
  return bytes;
}

Executable::Executable(std::shared_ptr<const LoadedModel> model) : model_(std::move(model)) {}

Executable Executable::compile(const Function& fn, const schedule::LowerOptions& options) {
  codegen::requireHostRuns(options.target);
  return compile(schedule::lower(fn, options), Signature::of(fn), options.target);
}

Executable Executable::compile(loop::Program program, Signature signature, const plan::Target& target) {
  codegen::requireHostRuns(target);
  return Executable(std::make_shared<LoadedModel>(compileModel(std::move(program), std::move(signature), target)));
}

const std::vector<TensorSpec>& Executable::inputs() const { return model_->compiled().signature.inputs; }
const std::vector<TensorSpec>& Executable::outputs() const { return model_->compiled().signature.outputs; }

void Executable::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  model_->run(inputs, outputs);
}

std::vector<Tensor> Executable::run(std::span<const Tensor> inputs) const {
  std::vector<Tensor> results = allocateOutputs();
  run(inputs, results);
  return results;
}

std::vector<Tensor> Executable::run(const NamedTensors& inputs) const {
  std::vector<Tensor> ordered;
  for (const auto& [name, type] : this->inputs()) {
    const auto found = inputs.find(name);
    if (found != inputs.end()) {
      ordered.push_back(found->second);
      continue;
    }
    std::vector<std::string> given;
    for (const auto& entry : inputs) given.push_back(entry.first);
    const auto nearest = nearestName(name, given);
    throw error({}, "input '{}' ({}) is missing", name, type)
        .hint(nearest ? fmt::format("the call gives '{}'", *nearest) : "");
  }
  return run(ordered);
}

std::vector<Tensor> Executable::allocateOutputs() const {
  std::vector<Tensor> tensors;
  for (const TensorSpec& spec : outputs()) tensors.emplace_back(spec.type.dtype(), spec.type.shape());
  return tensors;
}

std::vector<LaunchProfile> Executable::profile(std::span<const Tensor> inputs, std::span<const Tensor> outputs) const {
  std::vector<int64_t> nanoseconds(kernelCount());
  model_->run(inputs, outputs, nanoseconds.data());
  std::vector<LaunchProfile> launches = model_->compiled().descriptions;
  for (size_t i = 0; i < launches.size(); ++i) launches[i].microseconds = static_cast<double>(nanoseconds[i]) / 1000;
  return launches;
}

int Executable::kernelCount() const { return static_cast<int>(model_->compiled().layout.launches.size()); }
int64_t Executable::arenaBytes() const { return model_->compiled().layout.arenaBytes; }
int Executable::threads() const { return model_->compiled().threads; }

int64_t Executable::weightBytes() const {
  int64_t bytes = 0;
  for (const Tensor& weight : model_->compiled().weights) bytes += static_cast<int64_t>(weight.bytes());
  return bytes;
}

void Executable::writePerfMap() const {
  const std::string path = fmt::format("/tmp/perf-{}.map", getpid());
  std::ofstream file(path, std::ios::app);
  if (!(file << model_->code().perfMap() << std::flush)) throw error(SourceLoc::named(path), "cannot write the file");
}

}  // namespace irc
