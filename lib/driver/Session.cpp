#include "irc/driver/Session.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "CallTensors.h"
#include "LoadedModel.h"
#include "OpenModel.h"
#include "Params.h"
#include "SharedWeights.h"
#include "State.h"
#include "irc/driver/Executable.h"

namespace irc {
namespace {

/// For each input of `code` that the runtime carries, in the order of its `states`: its number and its output's.
StatePairs carriedBy(const LoadedModel& code) {
  const program::Layout& layout = code.compiled().layout;
  StatePairs pairs;
  for (size_t i = 0; i < code.states().size(); ++i) {
    pairs.emplace_back(layout.inputOrder[code.sessionSignature().inputs.size() + i],
                       layout.outputOrder[code.sessionSignature().outputs.size() + i]);
  }
  return pairs;
}

bool isOutputOf(const StatePairs& pairs, size_t output) {
  return std::ranges::count(pairs, static_cast<int>(output), &StatePairs::value_type::second) > 0;
}

}  // namespace

/// As a rule the state lies in the runtime's session, which updates it in place. It is `held_` here before the first
/// call, on its way to other code, and where the model is compiled for each of its shapes.
class Session::Calls {
 public:
  explicit Calls(Executable model)
      : model_(std::move(model)), declared_(model_.open_ ? model_.open_->inputs() : model_.inputs()) {
    const StatePairs carried = model_.open_ ? StatePairs() : carriedBy(*model_.model_);
    for (int i = 0; i < std::ssize(declared_); ++i) {
      const bool isState = model_.open_ ? namesInput(model_.open_->stateNames(), declared_[i].name)
                                        : std::ranges::count(carried, i, &StatePairs::value_type::first) > 0;
      (isState ? states_ : passed_).push_back(i);
    }
    held_.resize(declared_.size());
  }

  std::vector<std::string> inputNames() const { return namesAt(passed_); }
  std::vector<std::string> stateNames() const { return namesAt(states_); }

  std::vector<std::string> outputNames() const {
    const bool hasOnlyCode = model_.open_ && !model_.open_->signature();
    const Signature signature = hasOnlyCode ? model_.latest()->compiled().signature : model_.signature();
    return withoutStates(namesOf(signature.outputs), pairsIn(signature));
  }

  /// Allocates the outputs if `outputs` is null.
  std::vector<Tensor> run(std::span<const Tensor> inputs, const std::span<const Tensor>* outputs) {
    if (!isLoaded_ || !loaded_->model().fits(inputs, &*loaded_)) {
      const std::vector<Tensor> whole = withStates(inputs);
      const std::shared_ptr<const LoadedModel> code = model_.modelFor(whole);
      if (code->states().empty() && !states_.empty()) return runAndHold(*code, whole, outputs);
      load(code, whole);
    }
    std::vector<Tensor> results;
    if (outputs) {
      loaded_->model().run(inputs, *outputs, &*loaded_);
    } else {
      results = loaded_->model().run(inputs, &*loaded_);
    }
    if (!std::exchange(isLoaded_, true)) std::ranges::fill(held_, Tensor());
    return results;
  }

  void reset() {
    isLoaded_ = false;
    std::ranges::fill(held_, Tensor());
  }

  Tensor state(const std::string& name) const {
    const int input = stateNamed(name);
    if (isLoaded_) return loaded_->state(loadedNumberOf(input));
    return held_[input].defined() ? copyOf(held_[input]) : initialState(declared_[input], knownExtents(held_));
  }

  void setState(const std::string& name, const Tensor& value) {
    const int input = stateNamed(name);
    requireDeclaredTypes(std::span(declared_).subspan(input, 1), {&value, 1});
    hold();
    held_[input] = copyOf(value);
  }

 private:
  std::vector<std::string> namesAt(const std::vector<int>& inputs) const {
    std::vector<std::string> names;
    for (const int input : inputs) names.push_back(declared_[input].name);
    return names;
  }

  int stateNamed(const std::string& name) const {
    const auto found = std::ranges::find_if(states_, [&](int input) { return declared_[input].name == name; });
    if (found != states_.end()) return *found;
    throw error({}, "the model has no state named '{}'", name).hint("its states are: " + listOfNames(stateNames()));
  }

  StatePairs pairsIn(const Signature& signature) const {
    return model_.open_ ? resolveState(signature, model_.open_->stateNames()) : carriedBy(*model_.model_);
  }

  template <typename T>
  static std::vector<T> withoutStates(const std::vector<T>& outputs, const StatePairs& pairs) {
    std::vector<T> passed;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (!isOutputOf(pairs, i)) passed.push_back(outputs[i]);
    }
    return passed;
  }

  size_t loadedNumberOf(int input) const {
    const std::vector<TensorSpec>& states = loaded_->model().states();
    return std::ranges::find(states, declared_[input].name, &TensorSpec::name) - states.begin();
  }

  ExtentValues knownExtents(const std::vector<Tensor>& inputs) const {
    NamedTensors known;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].defined()) known[declared_[i].name] = inputs[i];
    }
    return extentsKnownFrom(declared_, known);
  }

  void hold() {
    if (!isLoaded_) return;
    for (const int input : states_) held_[input] = loaded_->state(loadedNumberOf(input));
    isLoaded_ = false;
  }

  /// All the inputs of the next call.
  std::vector<Tensor> withStates(std::span<const Tensor> inputs) {
    if (inputs.size() != passed_.size()) {
      throw error({}, "the session's inputs are {}, but the call gives {} tensors", listOfNames(inputNames()),
                  inputs.size());
    }
    hold();
    std::vector<Tensor> whole = held_;
    for (size_t i = 0; i < inputs.size(); ++i) whole[passed_[i]] = inputs[i];
    const ExtentValues extents = knownExtents(whole);
    for (const int input : states_) {
      if (!whole[input].defined()) whole[input] = initialState(declared_[input], extents);
    }
    return whole;
  }

  /// The state stays held too until a call has succeeded.
  void load(const std::shared_ptr<const LoadedModel>& code, const std::vector<Tensor>& whole) {
    if (!loaded_ || &loaded_->model() != code.get()) loaded_.emplace(code);
    loaded_->reset();
    for (const int input : states_) loaded_->setState(loadedNumberOf(input), whole[input]);
  }

  std::vector<Tensor> runAndHold(const LoadedModel& code, const std::vector<Tensor>& whole,
                                 const std::span<const Tensor>* outputs) {
    const StatePairs pairs = pairsIn(code.compiled().signature);
    const std::vector<Tensor> results = code.run(whole);
    std::vector<Tensor> passed = withoutStates(results, pairs);
    if (outputs) copyOutputs(withoutStates(code.compiled().signature.outputs, pairs), passed, *outputs);
    for (const auto& [input, output] : pairs) held_[input] = results[output];
    loaded_.reset();
    return passed;
  }

  const Executable model_;
  const std::vector<TensorSpec> declared_;
  /// Positions in `declared_`.
  std::vector<int> passed_;
  std::vector<int> states_;
  /// By position in `declared_`. A state that is undefined here is at its start, unless `isLoaded_`.
  std::vector<Tensor> held_;
  /// It outlasts a reset, to keep its memory.
  std::optional<LoadedSession> loaded_;
  bool isLoaded_ = false;
};

Session Executable::session() const { return Session(*this); }

Session::Session(const Executable& model) : calls_(std::make_unique<Calls>(model)) {}
Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;
Session::~Session() = default;

std::vector<std::string> Session::inputNames() const { return calls_->inputNames(); }
std::vector<std::string> Session::outputNames() const { return calls_->outputNames(); }
std::vector<std::string> Session::stateNames() const { return calls_->stateNames(); }

std::vector<Tensor> Session::run(std::span<const Tensor> inputs) { return calls_->run(inputs, nullptr); }
void Session::run(std::span<const Tensor> inputs, std::span<const Tensor> outputs) { calls_->run(inputs, &outputs); }

std::vector<Tensor> Session::run(const NamedTensors& inputs) {
  for (const std::string& name : stateNames()) {
    if (!inputs.contains(name)) continue;
    throw error({}, "the call gives '{}', which is the session's state", name).hint("leave it out, or use setState");
  }
  return run(inputsNamed(inputNames(), inputs));
}

void Session::reset() { calls_->reset(); }
Tensor Session::state(const std::string& name) const { return calls_->state(name); }
void Session::setState(const std::string& name, const Tensor& value) { calls_->setState(name, value); }

}  // namespace irc
