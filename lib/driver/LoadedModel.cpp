#include "LoadedModel.h"

#include <algorithm>
#include <exception>
#include <stdexcept>
#include <utility>

namespace irc {
namespace {

std::string nameList(const std::vector<TensorSpec>& specs) {
  std::string names;
  for (const TensorSpec& spec : specs) names += (names.empty() ? " (" : ", ") + spec.name;
  return names.empty() ? names : names + ")";
}

/// Checks `tensors` against `specs`, and appends their addresses.
void collect(const char* role, std::span<const Tensor> tensors, const std::vector<TensorSpec>& specs,
             std::vector<void*>& addresses) {
  if (tensors.size() != specs.size()) {
    throw error({}, "the model has {} {}{}{}, but the call gives {}", specs.size(), role, specs.size() == 1 ? "" : "s",
                nameList(specs), tensors.size());
  }
  for (size_t i = 0; i < specs.size(); ++i) {
    const Tensor& tensor = tensors[i];
    const auto& [name, type] = specs[i];
    if (!tensor.defined() || (!tensor.data() && tensor.size() > 0)) {
      throw error({}, "{} '{}' must be {}, but the tensor given has no data", role, name, type);
    }
    if (tensor.dtype() != type.dtype() || tensor.shape() != type.shape()) {
      throw error({}, "{} '{}' must be {}, but is {}", role, name, type, Type::of(tensor));
    }
    addresses.push_back(tensor.data());
  }
}

bool overlap(const Tensor& a, const Tensor& b) {
  const auto start = [](const Tensor& tensor) { return reinterpret_cast<uintptr_t>(tensor.data()); };
  return std::max(start(a), start(b)) < std::min(start(a) + a.bytes(), start(b) + b.bytes());
}

Error overlapError(const Signature& signature, std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  const auto between = [&](size_t output, const char* role, const TensorSpec& other) {
    return error({}, "output '{}' overlaps {} '{}' in memory", signature.outputs[output].name, role, other.name)
        .hint("kernels do not work in place: give each output memory of its own");
  };
  for (size_t output = 0; output < outputs.size(); ++output) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (overlap(outputs[output], inputs[i])) return between(output, "input", signature.inputs[i]);
    }
    for (size_t i = 0; i < output; ++i) {
      if (overlap(outputs[output], outputs[i])) return between(output, "output", signature.outputs[i]);
    }
  }
  throw std::logic_error("the runtime refused tensors that do not overlap");
}

/// Carries an exception across the runtime, which has none.
struct ExternalCalls {
  const std::vector<CompiledModel::External>& externals;
  std::exception_ptr failure;

  static bool call(void* context, int64_t launch, void* const* buffers) noexcept {
    auto& self = *static_cast<ExternalCalls*>(context);
    try {
      self.externals[launch].kernel(buffers, buffers + self.externals[launch].inputs);
    } catch (...) {
      self.failure = std::current_exception();
    }
    return !self.failure;
  }
};

}  // namespace

LoadedModel::LoadedModel(CompiledModel compiled)
    : compiled_(std::move(compiled)), code_(compiled_.objects), arguments_(compiled_.layout.arguments) {
  const program::Layout& layout = compiled_.layout;
  for (const auto& [symbol, tasks, argumentCount] : layout.launches) {
    launches_.push_back({symbol.empty() ? nullptr : code_.kernel(symbol), tasks, argumentCount});
  }
  // Weights are not in one block, so their positions are addresses, from a base of zero.
  for (auto& [space, position, offset] : arguments_) {
    if (space == runtime::Argument::Weights) position = reinterpret_cast<intptr_t>(compiled_.weights[position].data());
  }
  tensorBytes_ = compiled_.signature.tensorBytes();
  model_ = {.launches = launches_.data(),
            .launchCount = std::ssize(launches_),
            .arguments = arguments_.data(),
            .argumentCount = std::ssize(arguments_),
            .tensorBytes = tensorBytes_.data(),
            .inputCount = std::ssize(compiled_.signature.inputs),
            .outputCount = std::ssize(compiled_.signature.outputs),
            .arenaBytes = layout.arenaBytes,
            .scratchBytes = layout.scratchBytes,
            .checks = layout.checks.data(),
            .checkCount = std::ssize(layout.checks)};
}

LoadedModel::~LoadedModel() { runtime::releaseWorkspaces(workspaces_); }

void LoadedModel::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs, int64_t* nanoseconds) const {
  // The runtime is done with these before the first launch, so external code may call a model too.
  thread_local std::vector<void*> threadAddresses;
  std::vector<void*>& addresses = threadAddresses;
  addresses.clear();
  collect("input", inputs, compiled_.signature.inputs, addresses);
  collect("output", outputs, compiled_.signature.outputs, addresses);
  compiled_.fixedInputs.check(inputs);

  ExternalCalls externals{compiled_.externals, nullptr};
  runtime::FailedCheck failed{};
  const runtime::Call call{.inputs = addresses.data(),
                           .outputs = addresses.data() + inputs.size(),
                           .weights = 0,
                           .threads = compiled_.threads,
                           .external = ExternalCalls::call,
                           .context = &externals,
                           .nanoseconds = nanoseconds,
                           .failedCheck = &failed};
  switch (runtime::run(model_, call, workspaces_)) {
    case runtime::Success: return;
    case runtime::BadIndex: return compiled_.checkedRanges[failed.number].require(failed.value);
    case runtime::ExternalFailure: std::rethrow_exception(externals.failure);
    case runtime::OutOfMemory:
      throw error({}, "out of memory: a call needs {} bytes for its intermediate tensors",
                  runtime::workspaceBytes(model_, call.threads));
    default: throw overlapError(compiled_.signature, inputs, outputs);
  }
}

}  // namespace irc
