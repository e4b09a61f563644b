#include "Specialiser.h"

#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <string_view>
#include <unordered_map>
#include <utility>

#include "LoadedModel.h"
#include "Params.h"
#include "support/Process.h"

namespace irc {
namespace {

std::string_view bytesOf(const Tensor& tensor) { return {static_cast<const char*>(tensor.data()), tensor.bytes()}; }

/// Hashing the start alone spares reading the weights that have no twin.
struct HashOfStart {
  size_t operator()(std::string_view bytes) const {
    constexpr size_t kStart = 1024;
    return std::hash<std::string_view>()(bytes.substr(0, kStart)) ^ bytes.size();
  }
};

Tensor copyOf(const Tensor& tensor) {
  Tensor copy(tensor.dtype(), tensor.shape());
  if (tensor.bytes() > 0) std::memcpy(copy.data(), tensor.data(), tensor.bytes());
  return copy;
}

}  // namespace

void Specialiser::ProcessLock::lock() {
  const pid_t self = getpid();
  while (holder_.exchange(self) == self) holder_.wait(self);
}

void Specialiser::ProcessLock::unlock() {
  holder_ = 0;
  holder_.notify_all();
}

Specialiser::Specialiser(std::vector<std::string> inputNames, Compile compile, size_t capacity)
    : inputNames_(std::move(inputNames)), compile_(std::move(compile)), capacity_(capacity) {}

std::shared_ptr<const LoadedModel> Specialiser::find(std::span<const Tensor> inputs) {
  const std::lock_guard lock(forkSafeMutex());
  const auto found = std::find_if(entries_.begin(), entries_.end(), [&](const Entry& entry) {
    return std::equal(inputs.begin(), inputs.end(), entry.shapes.begin(),
                      [](const Tensor& input, const Shape& shape) { return input.shape() == shape; });
  });
  if (found == entries_.end()) return nullptr;
  entries_.splice(entries_.begin(), entries_, found);
  return found->model;
}

/// Weights are compared by their bytes, since it is the schedules that decide whether two shapes pack one alike.
void Specialiser::shareWeights(CompiledModel& model) {
  std::vector<Tensor> held;
  {
    const std::lock_guard lock(forkSafeMutex());
    for (const Entry& entry : entries_) {
      held.insert(held.end(), entry.model->compiled().weights.begin(), entry.model->compiled().weights.end());
    }
  }
  if (held.empty()) return;
  std::unordered_map<const void*, const Tensor*> distinct;
  for (const Tensor& weight : held) {
    if (weight.bytes() > 0) distinct.emplace(weight.data(), &weight);
  }
  std::unordered_map<std::string_view, const Tensor*, HashOfStart> known;
  for (const auto& [data, weight] : distinct) known.emplace(bytesOf(*weight), weight);
  // A model's weights are one block, which is freed only if those without a twin move out too.
  for (Tensor& weight : model.weights) {
    const auto twin = known.find(bytesOf(weight));
    weight = twin != known.end() ? *twin->second : copyOf(weight);
  }
}

std::shared_ptr<const LoadedModel> Specialiser::modelFor(std::span<const Tensor> inputs) {
  if (inputs.size() != inputNames_.size()) {
    throw error({}, "the model's inputs are {}, but the call gives {} tensors", listOfNames(inputNames_),
                inputs.size());
  }
  if (auto model = find(inputs)) return model;
  const std::lock_guard compiling(compiling_);
  if (auto model = find(inputs)) return model;

  Entry entry;
  std::map<std::string, Shape> shapes;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) throw error({}, "the tensor given for input '{}' has no data", inputNames_[i]);
    shapes[inputNames_[i]] = entry.shapes.emplace_back(inputs[i].shape());
  }
  CompiledModel compiled = compile_(shapes);
  shareWeights(compiled);
  entry.model = std::make_shared<LoadedModel>(std::move(compiled));

  // Unloading code delays forks, so it must come after the lock is released.
  std::list<Entry> evicted;
  const std::lock_guard lock(forkSafeMutex());
  entries_.push_front(std::move(entry));
  if (entries_.size() > capacity_) evicted.splice(evicted.end(), entries_, std::prev(entries_.end()));
  return entries_.front().model;
}

}  // namespace irc
