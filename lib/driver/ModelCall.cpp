#include "ModelCall.h"

#include <algorithm>
#include <cstring>
#include <memory>
#include <stdexcept>
#include <utility>

#include "CallTensors.h"
#include "CurrentTeam.h"

namespace irc {
namespace {

using runtime::isNumber;

/// What the runtime takes. It is done with them before the first launch, so external code may call a model too.
struct CallArrays {
  std::vector<void*> addresses;
  std::vector<const int64_t*> shapes;
  std::vector<uint64_t> capacities;
};

CallArrays& threadArrays() {
  thread_local CallArrays arrays;
  return arrays;
}

bool hasData(const Tensor& tensor) { return tensor.defined() && (tensor.data() || tensor.size() == 0); }

bool overlap(const Tensor& a, const Tensor& b) {
  const auto start = [](const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); };
  return std::max(start(a), start(b)) < std::min(start(a) + a.bytes(), start(b) + b.bytes());
}

/// Whether `tensor` has the dtype and rank, and for each extent `agrees` holds.
template <typename Agrees>
bool matches(const Tensor& tensor, DType dtype, runtime::Table<runtime::Quantity> extents, const Agrees& agrees) {
  return hasData(tensor) && tensor.dtype() == dtype &&
         std::equal(extents.begin(), extents.end(), tensor.shape().begin(), tensor.shape().end(), agrees);
}

Error countError(const char* role, const std::vector<TensorSpec>& specs, size_t given) {
  std::string names;
  for (const TensorSpec& spec : specs) names += (names.empty() ? " (" : ", ") + spec.name;
  return error({}, "the model has {} {}{}{}, but the call gives {}", specs.size(), role, specs.size() == 1 ? "" : "s",
               names.empty() ? names : names + ")", given);
}

Error typeError(const char* role, const std::string& name, const Type& type, const Tensor& given) {
  if (!hasData(given)) return error({}, "{} '{}' must be {}, but the tensor given has no data", role, name, type);
  return error({}, "{} '{}' must be {}, but is {}", role, name, type, Type::of(given));
}

}  // namespace

ModelCall::ModelCall(const LoadedModel& model, std::span<const Tensor> inputs, const LoadedSession* session)
    : loaded_(model),
      model_(model.model_),
      compiled_(model.compiled_),
      inputs_(inputs),
      passesStates_(!session && model_.states.size > 0),
      lease_(model_, model.workspaces_, compiled_.threads),
      call_{.session = session ? session->session_.get() : nullptr,
            .threads = compiled_.threads,
            .earlierCalls = compiled_.earlierCalls.get(),
            .team = currentTeam(),
            .external = callExternal,
            .context = this} {}

bool ModelCall::inputMatches(size_t index) const {
  return matches(inputs_[inputAt(index)], signature().inputs[inputAt(index)].type.dtype(), model_.shapeOf(index),
                 [](runtime::Quantity extent, int64_t given) { return !isNumber(extent) || extent == given; });
}

runtime::Status ModelCall::measure() {
  if (!lease_.get()) return runtime::OutOfMemory;
  if (model_.formulas.size > 0) {
    std::vector<const int64_t*>& shapes = threadArrays().shapes;
    shapes.resize(inputs_.size());
    for (size_t i = 0; i < shapes.size(); ++i) shapes[i] = inputs_[inputAt(i)].shape().data();
    call_.inputShapes = shapes.data();
  }
  return runtime::measure(model_, call_, *lease_.get());
}

bool ModelCall::fits() {
  if (inputs_.size() != signature().inputs.size()) return false;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!inputMatches(i)) return false;
  }
  return measure() == runtime::Success;
}

void ModelCall::requireFit() {
  const std::vector<TensorSpec>& specs = signature().inputs;
  if (inputs_.size() != specs.size()) throw countError("input", specs, inputs_.size());
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (!inputMatches(i)) throw typeError("input", specs[inputAt(i)].name, specs[inputAt(i)].type, inputs_[inputAt(i)]);
  }
  if (const runtime::Status status = measure()) fail(status, {});
}

Shape ModelCall::shapeOf(int64_t port, bool withLate) const {
  Shape shape(model_.tensors[port].rank);
  runtime::writeShape(model_, *lease_.get(), port, withLate, shape.data());
  return shape;
}

std::vector<Shape> ModelCall::outputShapes() const {
  std::vector<Shape> shapes(signature().outputs.size());
  for (size_t i = 0; i < shapes.size(); ++i) shapes[outputAt(i)] = shapeOf(model_.output(i), false);
  return shapes;
}

LoadedModel::Memory ModelCall::memory() const {
  LoadedModel::Memory memory{};
  for (const auto& [use, bytes] : model_.regions)
    (use == runtime::Region::PerThread ? memory.scratchBytes : memory.arenaBytes) += (*lease_.get())[bytes];
  return memory;
}

ExtentValues ModelCall::values() const {
  ExtentValues values;
  for (const auto& [name, value] : compiled_.layout.names) values[name] = (*lease_.get())[value];
  return values;
}

void ModelCall::requireOutputs(std::span<const Tensor> outputs, bool withLate) const {
  const std::vector<TensorSpec>& specs = signature().outputs;
  if (outputs.size() != specs.size()) throw countError("output", specs, outputs.size());
  const auto agrees = [&](runtime::Quantity extent, int64_t given) {
    return (*lease_.get())[extent] == given || (!withLate && model_.isLate(extent));
  };
  for (size_t i = 0; i < outputs.size(); ++i) {
    const auto& [name, type] = specs[outputAt(i)];
    if (matches(outputs[outputAt(i)], type.dtype(), model_.shapeOf(model_.output(i)), agrees)) continue;
    Extents extents = type.extents();
    const Shape known = shapeOf(model_.output(i), withLate);
    for (size_t axis = 0; axis < known.size(); ++axis) {
      if (known[axis] >= 0) extents[axis] = known[axis];
    }
    throw typeError("output", name, Type(type.dtype(), std::move(extents)), outputs[outputAt(i)]);
  }
}

void ModelCall::runInto(std::span<const Tensor> outputs, runtime::LaunchTime* times) {
  requireOutputs(outputs, false);
  execute(outputs, times);
  if (model_.updates.size > 0) requireOutputs(outputs, true);
  commit();
  for (int64_t i = 0; passesStates_ && i < model_.states.size; ++i)
    copyStateOut(i, outputs[outputAt(model_.outputCount + i)]);
}

std::vector<Tensor> ModelCall::run(runtime::LaunchTime* times) {
  const std::vector<TensorSpec>& specs = signature().outputs;
  std::vector<Tensor> outputs(specs.size());
  for (int64_t i = 0; i < model_.outputCount; ++i) {
    if (!model_.isLate(model_.tensors[model_.output(i)].bytes))
      outputs[outputAt(i)] =
          loaded_.outputMemory_->allocate(i, specs[outputAt(i)].type.dtype(), shapeOf(model_.output(i), false));
  }
  if (model_.updates.size > 0) {
    grown_.resize(outputs.size());
    call_.growOutput = growOutput;
  }
  execute(outputs, times);
  commit();

  for (int64_t i = 0; i < std::ssize(outputs); ++i) {
    Tensor& output = outputs[outputAt(i)];
    if (output.defined()) continue;
    const DType dtype = specs[outputAt(i)].type.dtype();
    Shape shape = shapeOf(model_.output(i), true);
    if (i < model_.outputCount && grown_[i].defined()) {
      output = Tensor::view(dtype, std::move(shape), grown_[i].data(), std::make_shared<Tensor>(grown_[i]));
    } else {
      output = Tensor(dtype, std::move(shape));
    }
    if (i >= model_.outputCount) copyStateOut(i - model_.outputCount, output);
  }
  return outputs;
}

void ModelCall::execute(std::span<const Tensor> outputs, runtime::LaunchTime* times) {
  if (passesStates_ || model_.states.size == 0) compiled_.fixedInputs.check(inputs_);
  if (passesStates_) copyStatesIn();
  CallArrays& arrays = threadArrays();
  arrays.addresses.resize(model_.inputCount + model_.outputCount);
  void** addresses = arrays.addresses.data();
  for (int64_t i = 0; i < model_.inputCount; ++i) addresses[i] = inputs_[inputAt(i)].data();
  for (int64_t i = 0; i < model_.outputCount; ++i) addresses[model_.inputCount + i] = outputs[outputAt(i)].data();
  if (model_.formulas.size > 0) {
    arrays.capacities.resize(model_.outputCount);
    for (int64_t i = 0; i < model_.outputCount; ++i)
      arrays.capacities[i] = outputs[outputAt(i)].defined() ? outputs[outputAt(i)].bytes() : 0;
    call_.capacities = arrays.capacities.data();
  }
  call_.inputs = addresses;
  call_.outputs = addresses + model_.inputCount;
  call_.times = times;
  if (const runtime::Status status = runtime::execute(model_, call_, *lease_.get())) fail(status, outputs);
}

void ModelCall::commit() const {
  if (call_.session) runtime::commitStates(model_, *lease_.get(), *call_.session);
}

void ModelCall::copyStatesIn() {
  ownSession_ = loaded_.newSession();
  call_.session = ownSession_.get();
  for (int64_t i = 0; i < model_.states.size; ++i)
    loaded_.setState(*ownSession_, i, inputs_[inputAt(model_.stateInput(i))]);
}

void ModelCall::copyStateOut(int64_t state, const Tensor& into) const {
  runtime::readState(model_, *ownSession_, state, into.data());
}

void ModelCall::fail(runtime::Status status, std::span<const Tensor> outputs) const {
  if (failure_) std::rethrow_exception(failure_);
  if (status == runtime::OutOfMemory) {
    throw error({}, "out of memory: a call needs {} bytes for its intermediate tensors",
                lease_.get() ? lease_.get()->failure.value : runtime::workspaceBytes(model_, call_.threads));
  }
  if (status == runtime::BadExtent) throw extentError();
  if (status == runtime::SmallOutput) requireOutputs(outputs, true);
  if (status == runtime::BadIndex) {
    IndexRange range = compiled_.checkedRanges[lease_.get()->failure.number];
    range.extent = range.extent.with(values());
    range.require(lease_.get()->failure.value);
  }
  throw overlapError(outputs);
}

Error ModelCall::extentError() const {
  const runtime::Workspace& workspace = *lease_.get();
  const int64_t guard = workspace.failure.number;
  const ExtentValues all = values();
  program::Refusal refusal{.before = "the sizes of the model's tensors overflow"};
  if (guard >= 0) {
    refusal = compiled_.layout.refusals[guard];
  } else {
    for (const auto& entry : all) refusal.names.push_back(entry.first);
  }
  std::string message = refusal.before;
  if (!refusal.after.empty()) message += std::to_string(workspace[model_.guards[guard].value]) + refusal.after;
  for (const std::string& name : refusal.names)
    message += fmt::format("{} {} = {}", &name == &refusal.names.front() ? ", where" : ",", name, all.at(name));
  return error(refusal.loc, "{}", message);
}

Error ModelCall::overlapError(std::span<const Tensor> outputs) const {
  const auto between = [&](size_t output, const char* role, const TensorSpec& other) {
    return error({}, "output '{}' overlaps {} '{}' in memory", signature().outputs[output].name, role, other.name)
        .hint("kernels do not work in place: give each output memory of its own");
  };
  for (size_t output = 0; output < outputs.size(); ++output) {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (overlap(outputs[output], inputs_[i])) return between(output, "input", signature().inputs[i]);
    }
    for (size_t i = 0; i < output; ++i) {
      if (overlap(outputs[output], outputs[i])) return between(output, "output", signature().outputs[i]);
    }
  }
  throw std::logic_error("the runtime refused a call for no known reason");
}

bool ModelCall::callExternal(void* context, int64_t launch, void* const* buffers) noexcept {
  auto& self = *static_cast<ModelCall*>(context);
  try {
    const CompiledModel::External& external = self.compiled_.externals[launch];
    external.kernel(buffers, buffers + external.inputs);
  } catch (...) {
    self.failure_ = std::current_exception();
  }
  return !self.failure_;
}

runtime::Block ModelCall::growOutput(void* context, int64_t output, int64_t bytes) noexcept {
  auto& self = *static_cast<ModelCall*>(context);
  Tensor& memory = self.grown_[output];
  try {
    const int64_t old = memory.defined() ? memory.size() : 0;
    Tensor larger(DType::U8, {std::max(bytes, 2 * old)});
    if (old > 0) std::memcpy(larger.data(), memory.data(), old);
    memory = std::move(larger);
    return {static_cast<char*>(memory.data()), memory.size()};
  } catch (...) {
    self.failure_ = std::current_exception();
    return {};
  }
}

}  // namespace irc
