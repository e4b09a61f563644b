#include "Ports.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

namespace irc::program {
namespace {

using Op = Formulas::Op;

bool hasCapacity(const loop::State& state) { return state.isInPlace && state.axis >= 0; }

std::vector<int> statesLast(const std::vector<TensorSpec>& specs, const std::vector<loop::State>& states,
                            int loop::State::* position) {
  std::vector<bool> isState(specs.size());
  for (const loop::State& state : states) {
    if (isState.at(state.*position)) throw error({}, "'{}' is part of two states", specs[state.*position].name);
    isState[state.*position] = true;
  }
  std::vector<int> order;
  for (int i = 0; i < std::ssize(specs); ++i) {
    if (!isState[i]) order.push_back(i);
  }
  for (const loop::State& state : states) order.push_back(state.*position);
  return order;
}

/// An open axis of an input.
struct GivenAxis {
  /// Of the axes that have a name, the first in this order decides it.
  enum Source : uint8_t { AppendedState, Caller, OtherState };

  Source source;
  Extent extent;
  /// For a state that is not set, -1.
  Quantity value;
  std::string subject;
};

std::vector<GivenAxis> givenAxes(const loop::Program& program, const Signature& signature, const Layout& layout,
                                 Formulas& formulas) {
  std::vector<GivenAxis> axes;
  const size_t passed = layout.inputOrder.size() - program.states.size();
  for (size_t i = 0; i < layout.inputOrder.size(); ++i) {
    const auto& [name, type] = signature.inputs[layout.inputOrder[i]];
    for (int axis = 0; type.isOpen() && axis < type.rank(); ++axis) {
      const Extent extent = type.extent(axis);
      if (!extent.isOpen()) continue;
      const GivenAxis::Source source = i < passed                                ? GivenAxis::Caller
                                       : program.states[i - passed].axis == axis ? GivenAxis::AppendedState
                                                                                 : GivenAxis::OtherState;
      axes.push_back({source, extent, formulas.given(extent.typical()),
                      fmt::format("axis {} of {} '{}'", axis, i < passed ? "input" : "state", name)});
    }
  }
  std::ranges::sort(axes, {}, [](const GivenAxis& axis) { return std::pair(axis.source, ~axis.value); });
  return axes;
}

/// The one name in the axis that is not defined, and its value, if the axis is a multiple of it plus what is known.
std::optional<std::pair<Extent, Quantity>> solve(const GivenAxis& axis, Formulas& formulas) {
  std::vector<Extent> unknown = axis.extent.names();
  std::erase_if(unknown, [&](const Extent& name) { return formulas.names().contains(name.name()); });
  if (unknown.size() != 1) return std::nullopt;
  const Extent& name = unknown[0];
  const Extent rest = axis.extent.with({{name.name(), 0}});
  const Extent factor = axis.extent.with({{name.name(), 1}}) - rest;
  if (factor.isOpen() || factor == 0 || factor * name + rest != axis.extent) return std::nullopt;
  const Quantity known = formulas.of(rest);
  const bool rises = factor.value() > 0;
  const Quantity multiple = formulas.apply(Op::Subtract, rises ? axis.value : known, rises ? known : axis.value);
  return std::pair(name, formulas.apply(Op::Divide, multiple, formulas.of(rises ? factor : -factor)));
}

/// A capacity of `2^n + granule` steps: it grows geometrically, and rows lie an odd number of cache lines apart, so
/// that the same step of many rows does not fall into one cache set.
Quantity capacityFor(Quantity needed, int64_t granule, Formulas& formulas) {
  constexpr int64_t kLeastSteps = 128;
  const Quantity power = formulas.apply(Op::PowerOfTwo, formulas.apply(Op::Subtract, needed, granule), kLeastSteps);
  return formulas.apply(Op::Add, power, granule);
}

/// The fewest steps along `axis` that are whole cache lines.
int64_t granuleOf(const Type& type, int axis) {
  int64_t stepBytes = byteSize(type.dtype());
  for (int later = axis + 1; later < type.rank(); ++later) {
    if (!type.extent(later).isOpen()) stepBytes *= type.dim(later);
  }
  return kBufferAlignment / std::gcd(kBufferAlignment, stepBytes);
}

runtime::State describeState(const loop::State& state, const Signature& signature, Formulas& formulas, Guards& guards) {
  const auto& [name, before] = signature.inputs[state.input];
  const auto& [outputName, after] = signature.outputs[state.output];
  Extents stored = before.extents();
  for (int axis = 0; axis < before.rank(); ++axis) {
    const Quantity extent = formulas.of(after.extent(axis));
    if (state.isInPlace && !formulas.lateSources(extent).empty())
      throw error({}, "the state '{}' cannot be updated in place, since its size depends on data", name);
    if (hasCapacity(state) && axis == state.axis) {
      stored[axis] = state.capacity;
      const std::string message = fmt::format("the state '{}' cannot take the steps of '{}'", name, outputName);
      guards.require({Condition::atMost(before.extent(axis), after.extent(axis)), message, {}});
      guards.require({Condition::atMost(after.extent(axis), state.capacity), message, {}});
    } else if (state.isInPlace || !before.extent(axis).isOpen()) {
      guards.requireEqual(extent, before.extent(axis),
                          fmt::format("axis {} of output '{}', the next '{}',", axis, outputName, name));
    }
  }
  return {state.isInPlace, hasCapacity(state) ? state.axis : -1, hasCapacity(state) ? formulas.of(state.capacity) : 1,
          guards.size(before.dtype(), stored, name)};
}

}  // namespace

void orderPorts(const loop::Program& program, const Signature& signature, Layout& layout) {
  layout.inputOrder = statesLast(signature.inputs, program.states, &loop::State::input);
  layout.outputOrder = statesLast(signature.outputs, program.states, &loop::State::output);
  for (const loop::State& state : program.states) {
    const TensorSpec& input = signature.inputs[state.input];
    const TensorSpec& output = signature.outputs[state.output];
    if (input.type.dtype() != output.type.dtype() || input.type.rank() != output.type.rank()) {
      throw error({}, "output '{}' is {}, so it cannot feed input '{}', which is {}", output.name, output.type,
                  input.name, input.type);
    }
  }
}

void bindInputs(const loop::Program& program, const Signature& signature, const Layout& layout, Formulas& formulas,
                Guards& guards) {
  const std::vector<GivenAxis> axes = givenAxes(program, signature, layout, formulas);
  const auto bind = [&](const Extent& name, Quantity value, const GivenAxis& axis) {
    if (axis.source != GivenAxis::Caller) value = formulas.apply(Op::Maximum, value, 0);
    formulas.define(name.name(), value);
    guards.requireRange(value, name.min(), name.max(), fmt::format("'{}', from {},", name, axis.subject));
  };
  for (const GivenAxis& axis : axes) {
    if (axis.extent.kind() != Extent::Kind::Named || formulas.names().contains(axis.extent.name())) continue;
    Quantity value = axis.value;
    for (const GivenAxis& other : axes) {
      // Some of the states may be set, and others not.
      if (axis.source != GivenAxis::Caller && other.source != GivenAxis::Caller && other.extent == axis.extent)
        value = formulas.apply(Op::Maximum, value, other.value);
    }
    bind(axis.extent, value, axis);
  }
  for (size_t known = SIZE_MAX; std::exchange(known, formulas.names().size()) != formulas.names().size();) {
    for (const GivenAxis& axis : axes) {
      if (const auto solution = solve(axis, formulas)) bind(solution->first, solution->second, axis);
    }
  }
  for (const GivenAxis& axis : axes) {
    const Quantity expected = formulas.of(axis.extent);
    guards.requireEqual(
        axis.source == GivenAxis::Caller ? axis.value : formulas.apply(Op::OrElse, axis.value, expected), axis.extent,
        axis.subject);
  }
}

void chooseCapacities(const loop::Program& program, const Signature& signature, Formulas& formulas) {
  struct Demand {
    Extent capacity;
    Quantity steps;
    int64_t granule = 1;
  };
  std::map<std::string, Demand> demands;
  for (const loop::State& state : program.states) {
    if (!hasCapacity(state) || state.capacity.kind() != Extent::Kind::Named) continue;
    const Type& type = signature.outputs[state.output].type;
    const Quantity steps = formulas.of(type.extent(state.axis));
    Demand& demand = demands.try_emplace(state.capacity.name(), Demand{state.capacity, steps}).first->second;
    demand.steps = formulas.apply(Op::Maximum, demand.steps, steps);
    demand.granule = std::max(demand.granule, granuleOf(type, state.axis));
  }
  for (const auto& [name, demand] : demands) {
    const Quantity steps = formulas.apply(Op::Maximum, demand.steps, demand.capacity.min());
    formulas.define(name,
                    formulas.apply(Op::Minimum, capacityFor(steps, demand.granule, formulas), demand.capacity.max()));
  }
}

void describePorts(const loop::Program& program, const Signature& signature, Layout& layout, Formulas& formulas,
                   Guards& guards) {
  const auto add = [&](const TensorSpec& spec) {
    const Extents extents = spec.type.extents();
    layout.tensors.push_back({guards.size(spec.type.dtype(), extents, spec.name), byteSize(spec.type.dtype()),
                              spec.type.rank(), std::ssize(layout.extents)});
    // The runtime finds the given extents by their not being numbers.
    for (const Extent& extent : extents)
      layout.extents.push_back(extent.isOpen() ? formulas.stored(formulas.of(extent)) : extent.value());
  };
  for (const int input : layout.inputOrder) add(signature.inputs[input]);
  for (const int output : layout.outputOrder) add(signature.outputs[output]);
  for (const loop::State& state : program.states)
    layout.states.push_back(describeState(state, signature, formulas, guards));
}

}  // namespace irc::program
