#include "LoadedModel.h"

#include <utility>

#include "ModelCall.h"

namespace irc {

LoadedModel::LoadedModel(CompiledModel compiled)
    : compiled_(std::move(compiled)),
      parts_(compiled_.signature, compiled_.layout),
      code_(compiled_.objects),
      launches_(compiled_.layout.launches),
      arguments_(compiled_.layout.arguments),
      model_(compiled_.layout.model()) {
  for (size_t i = 0; i < launches_.size(); ++i) {
    if (launches_[i].action == runtime::Launch::Kernel) launches_[i].kernel = code_.kernel(compiled_.layout.symbols[i]);
  }
  // Weights are not in one block, so their addresses are offsets from a start of zero.
  for (auto& [block, position, offset] : arguments_) {
    if (block == runtime::WeightsBlock)
      offset += reinterpret_cast<intptr_t>(compiled_.weights[std::exchange(position, 0)].data());
  }
  model_.launches.items = launches_.data();
  model_.arguments.items = arguments_.data();
}

LoadedModel::~LoadedModel() { runtime::releaseWorkspaces(model_, workspaces_); }

bool LoadedModel::fits(std::span<const Tensor> inputs, const LoadedSession* session) const noexcept {
  return ModelCall(*this, inputs, session).fits();
}

void LoadedModel::requireFit(std::span<const Tensor> inputs, const LoadedSession* session) const {
  ModelCall(*this, inputs, session).requireFit();
}

std::vector<Shape> LoadedModel::outputShapes(std::span<const Tensor> inputs, const LoadedSession* session) const {
  ModelCall call(*this, inputs, session);
  call.requireFit();
  return call.outputShapes();
}

LoadedModel::Memory LoadedModel::memoryFor(std::span<const Tensor> inputs, const LoadedSession* session) const {
  ModelCall call(*this, inputs, session);
  call.requireFit();
  return call.memory();
}

void LoadedModel::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, LoadedSession* session) const {
  ModelCall call(*this, inputs, session);
  call.requireFit();
  call.runInto(outputs, nullptr);
}

std::vector<Tensor> LoadedModel::run(std::span<const Tensor> inputs, LoadedSession* session) const {
  ModelCall call(*this, inputs, session);
  call.requireFit();
  return call.run(nullptr);
}

std::vector<LaunchProfile> LoadedModel::profile(std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                                                LoadedSession* session) const {
  std::vector<runtime::LaunchTime> times(launches_.size());
  ModelCall call(*this, inputs, session);
  call.requireFit();
  if (outputs.empty()) {
    call.run(times.data());
  } else {
    call.runInto(outputs, times.data());
  }
  const ExtentValues values = call.values();
  std::vector<LaunchProfile> launches = compiled_.descriptions;
  for (size_t i = 0; i < launches.size(); ++i) {
    const auto [nanoseconds, repeats] = times[i];
    launches[i].operations = (compiled_.work[i].operations.with(values) * repeats).typical();
    launches[i].bytes = (compiled_.work[i].bytes.with(values) * repeats).typical();
    launches[i].microseconds = static_cast<double>(nanoseconds) / 1000;
  }
  return launches;
}

OwnedSession LoadedModel::newSession() const {
  OwnedSession session(runtime::createSession(model_), runtime::releaseSession);
  if (!session) throw error({}, "out of memory for a session");
  return session;
}

const TensorSpec& LoadedModel::stateSpec(size_t index) const {
  if (index >= states().size()) throw error({}, "the model has no state number {}", index);
  return states()[index];
}

void LoadedModel::setState(runtime::Session& session, size_t index, const Tensor& value) const {
  const auto& [name, type] = stateSpec(index);
  runtime::Status status = value.defined() ? runtime::BadExtent : runtime::NullTensor;
  if (value.defined() && value.dtype() == type.dtype() && std::ssize(value.shape()) == type.rank())
    status = runtime::writeState(model_, session, static_cast<int64_t>(index), value.data(), value.shape().data());
  switch (status) {
    case runtime::Success: return;
    case runtime::OutOfMemory: throw error({}, "out of memory: the state '{}' needs {} bytes", name, value.bytes());
    case runtime::NullTensor: throw error({}, "state '{}' must be {}, but the tensor given has no data", name, type);
    default: throw error({}, "state '{}' must be {}, but is {}", name, type, Type::of(value));
  }
}

LoadedSession::LoadedSession(std::shared_ptr<const LoadedModel> model)
    : model_(std::move(model)), session_(model_->newSession()) {
  // A state's value changes from call to call, so no shape may rest on one.
  if (!model_->states().empty()) model_->compiled_.fixedInputs.requireNone();
}

void LoadedSession::reset() { runtime::resetSession(*session_); }

Tensor LoadedSession::state(size_t index) const {
  const Type& type = model_->stateSpec(index).type;
  const auto number = static_cast<int64_t>(index);
  Shape shape(type.rank());
  runtime::describeState(model_->model_, *session_, number, shape.data());
  Tensor value(type.dtype(), std::move(shape));
  runtime::readState(model_->model_, *session_, number, value.data());
  return value;
}

void LoadedSession::setState(size_t index, const Tensor& value) { model_->setState(*session_, index, value); }

}  // namespace irc
