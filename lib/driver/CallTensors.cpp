#include "CallTensors.h"

#include <cstring>
#include <utility>

#include "Params.h"

namespace irc {
namespace {

bool allows(const Extent& extent, int64_t size) { return extent.min() <= size && size <= extent.max(); }

bool isDeclared(const TensorSpec& spec, const Tensor& input) {
  return input.defined() && (!spec.type.isTensor() || canHaveType(input, spec.type));
}

Error mismatch(const TensorSpec& spec, const Tensor& input) {
  const auto& [name, type] = spec;
  if (!input.defined()) return error({}, "the tensor given for input '{}' has no data", name);
  const Type given = Type::of(input);
  for (int axis = 0; given.rank() == type.rank() && axis < type.rank(); ++axis) {
    const Extent extent = type.extent(axis);
    if (!extent.isOpen() || allows(extent, given.dim(axis))) continue;
    return error({}, "input '{}' is {}, but '{}' has the range {}..{}", name, given, extent, extent.min(),
                 extent.max());
  }
  return error({}, "input '{}' must be {}, but is {}", name, type, given);
}

}  // namespace

bool canHaveType(const Tensor& value, const Type& type) {
  if (!type.isTensor() || value.dtype() != type.dtype() || std::ssize(value.shape()) != type.rank()) return false;
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (!allows(type.extent(axis), value.shape()[axis])) return false;
  }
  return true;
}

void requireDeclaredTypes(std::span<const TensorSpec> declared, std::span<const Tensor> inputs) {
  if (inputs.size() != declared.size()) {
    throw error({}, "the model's inputs are {}, but the call gives {} tensors", listOfNames(namesOf(declared)),
                inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!isDeclared(declared[i], inputs[i])) throw mismatch(declared[i], inputs[i]);
  }
}

void copyOutputs(std::span<const TensorSpec> specs, std::span<const Tensor> values, std::span<const Tensor> outputs) {
  if (outputs.size() != values.size()) {
    throw error({}, "the outputs are {}, but the call gives {} tensors", listOfNames(namesOf(specs)), outputs.size());
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const Tensor& output = outputs[i];
    const size_t bytes = values[i].bytes();
    if (!output.defined() || Type::of(output) != Type::of(values[i]) || (bytes > 0 && !output.data())) {
      throw error({}, "the tensor given for output '{}' must be {}", specs[i].name, Type::of(values[i]));
    }
    if (bytes > 0) std::memcpy(output.data(), values[i].data(), bytes);
  }
}

ExtentValues extentsKnownFrom(std::span<const TensorSpec> declared, const NamedTensors& known) {
  ExtentValues values;
  for (const auto& [name, type] : declared) {
    const auto found = known.find(name);
    if (found == known.end() || std::ssize(found->second.shape()) != type.rank()) continue;
    for (int axis = 0; axis < type.rank(); ++axis) {
      const Extent extent = type.extent(axis);
      if (extent.kind() == Extent::Kind::Named) values.emplace(extent.name(), found->second.shape()[axis]);
    }
  }
  return values;
}

Tensor initialState(const TensorSpec& spec, const ExtentValues& values) {
  if (!spec.type.isTensor()) {
    throw error({}, "the state '{}' has no declared shape to start with", spec.name).hint("give it its first value");
  }
  Shape shape;
  for (const Extent& extent : spec.type.extents()) shape.push_back(extent.with(values).min());
  return {spec.type.dtype(), std::move(shape)};
}

}  // namespace irc
