#include <algorithm>

#include "GraphImporter.h"

namespace irc::onnx {
namespace {

/// Nothing if the branches differ in their types, or if one of them does not import at these shapes.
std::optional<Terms> chooseAtRunTime(Site& site, const Graph& thenBranch, const Graph& elseBranch) {
  const Term condition = site[0].reshape({});
  try {
    const Terms then = site.importer().import(thenBranch, {});
    const Terms otherwise = site.importer().import(elseBranch, {});
    if (!std::ranges::equal(then, otherwise, {}, &Term::type, &Term::type)) return std::nullopt;
    Terms results;
    for (size_t i = 0; i < then.size(); ++i) {
      results.emplace_back(site.builder(),
                           site.builder().ifElse(condition.value(), then[i].value(), otherwise[i].value()));
    }
    return results;
  } catch (const Error&) {
    return std::nullopt;
  }
}

Outputs convertIf(Site& site) {
  const Graph& thenBranch = site.graph("then_branch");
  const Graph& elseBranch = site.graph("else_branch");
  if (site.importer().evaluator().dependsOnParams(site[0].value())) {
    if (std::optional<Terms> results = chooseAtRunTime(site, thenBranch, elseBranch)) return *std::move(results);
  }
  return site.importer().import(site.integerOf(0) != 0 ? thenBranch : elseBranch, {});
}

/// The passes through the body of a Loop or a Scan. Its outputs are the next state, then values to collect.
class Unrolling {
 public:
  Unrolling(Site& site, Terms state) : site_(site), body_(site.graph("body")), state_(std::move(state)) {
    if (body_.outputs.size() < state_.size()) {
      throw site.error("the body has {} outputs for {} carried values", body_.outputs.size(), state_.size());
    }
    collected_.resize(body_.outputs.size() - state_.size());
  }

  const Terms& state() const { return state_; }
  size_t collectedCount() const { return collected_.size(); }

  void pass(Terms before, const Terms& after) {
    before.insert(before.end(), state_.begin(), state_.end());
    before.insert(before.end(), after.begin(), after.end());
    const Terms outputs = site_.importer().import(body_, before);
    std::copy_n(outputs.begin(), state_.size(), state_.begin());
    for (size_t i = 0; i < collected_.size(); ++i) collected_[i].push_back(outputs[state_.size() + i]);
  }

  Term stacked(size_t which, int64_t axis, bool backwards) const {
    Terms parts = collected_[which];
    if (parts.empty()) throw site_.error("the body never runs, so the type of what it collects is unknown");
    if (backwards) std::ranges::reverse(parts);
    return stack(parts, axis);
  }

 private:
  Site& site_;
  const Graph& body_;
  Terms state_;
  std::vector<Terms> collected_;
};

Outputs convertLoop(Site& site) {
  const int64_t trips = site.has(0) ? site.integerOf(0) : INT64_MAX;
  if (!site.has(1)) site.spend(trips);
  Terms state = site.inputsFrom(2);
  state.insert(state.begin(), site.has(1) ? site[1] : site.scalar(DType::Bool, 1));
  Unrolling loop(site, state);
  const auto goesOn = [&] {
    const Term& condition = loop.state().front();
    if (!condition.type().isTensor() || condition.size() != 1)
      throw site.error("the condition is {}", condition.type());
    return site.importer().evaluator().evaluate(condition.value(), "the condition of Loop").integer(0) != 0;
  };
  for (int64_t trip = 0; trip < trips && (!site.has(1) || goesOn()); ++trip) loop.pass({site.constant({}, {trip})}, {});
  Terms outputs(loop.state().begin() + 1, loop.state().end());
  for (size_t i = 0; i < loop.collectedCount(); ++i) outputs.push_back(loop.stacked(i, 0, false));
  return outputs;
}

Outputs convertScan(Site& site) {
  if (site.opset() < 9) throw site.error("the batched form of opset 8 is not supported");
  const Terms inputs = site.tensors();
  const int64_t count = site.integer("num_scan_inputs");
  if (count < 1 || count > std::ssize(inputs)) throw site.error("cannot scan {} of {} inputs", count, inputs.size());
  const Terms scanned(inputs.end() - count, inputs.end());
  Unrolling scan(site, Terms(inputs.begin(), inputs.end() - count));
  const auto perValue = [&](std::string_view name, size_t size) {
    Shape values = site.integers(name, Shape(size, 0));
    if (values.size() != size) throw site.error("{} must have {} entries, but is {}", name, size, shapeText(values));
    return values;
  };
  const Shape axes = perValue("scan_input_axes", count);
  const Shape backwards = perValue("scan_input_directions", count);
  const int64_t steps = scanned[0].dim(axes[0]);
  site.spend(steps);
  for (int64_t step = 0; step < steps; ++step) {
    Terms slices;
    for (int64_t i = 0; i < count; ++i)
      slices.push_back(pick(scanned[i], axes[i], backwards[i] != 0 ? steps - 1 - step : step));
    scan.pass({}, slices);
  }
  const Shape outputAxes = perValue("scan_output_axes", scan.collectedCount());
  const Shape outputBackwards = perValue("scan_output_directions", scan.collectedCount());
  Terms outputs = scan.state();
  for (size_t i = 0; i < outputAxes.size(); ++i)
    outputs.push_back(scan.stacked(i, outputAxes[i], outputBackwards[i] != 0));
  return outputs;
}

/// The place that an input gives in a sequence of `size`, up to `last`, which is also the default.
int64_t positionAt(Site& site, size_t input, int64_t size, int64_t last) {
  const int64_t position = site.has(input) ? site.integerOf(input) : last;
  if (position < -size || position > last) throw site.error("position {} is outside a sequence of {}", position, size);
  return position < 0 ? position + size : position;
}

/// A sequence is a tuple, so its length is known when the model is read.
void addSequences(Converters& table) {
  table["SequenceConstruct"] = [](Site& site) { return tuple(site.builder(), site.tensors()); };
  table["SequenceEmpty"] = [](Site& site) {
    site.ignore({"dtype"});
    return tuple(site.builder(), {});
  };
  table["SequenceLength"] = [](Site& site) { return site.constant({}, {std::ssize(site.sequence(0))}); };
  table["SequenceAt"] = [](Site& site) {
    const Terms items = site.sequence(0);
    return items[positionAt(site, 1, std::ssize(items), std::ssize(items) - 1)];
  };
  table["SequenceErase"] = [](Site& site) {
    Terms items = site.sequence(0);
    items.erase(items.begin() + positionAt(site, 1, std::ssize(items), std::ssize(items) - 1));
    return tuple(site.builder(), items);
  };
  table["SequenceInsert"] = [](Site& site) {
    Terms items = site.sequence(0);
    items.insert(items.begin() + positionAt(site, 2, std::ssize(items), std::ssize(items)), site[1]);
    return tuple(site.builder(), items);
  };
  table["ConcatFromSequence"] = [](Site& site) {
    const Terms items = site.sequence(0);
    if (items.empty()) throw site.error("the sequence is empty");
    return (site.flag("new_axis") ? stack : concatenate)(items, site.integer("axis"));
  };
}

}  // namespace

void addControlFlow(Converters& table) {
  table["If"] = convertIf;
  table["Loop"] = convertLoop;
  table["Scan"] = convertScan;
  addSequences(table);
}

}  // namespace irc::onnx
