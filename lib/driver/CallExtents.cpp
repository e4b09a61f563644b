#include "CallExtents.h"

#include <utility>

#include "Params.h"

namespace irc {

void requireDeclaredTypes(std::span<const TensorSpec> declared, std::span<const Tensor> inputs) {
  if (inputs.size() != declared.size()) {
    throw error({}, "the model's inputs are {}, but the call gives {} tensors", listOfNames(namesOf(declared)),
                inputs.size());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, type] = declared[i];
    if (!inputs[i].defined()) throw error({}, "the tensor given for input '{}' has no data", name);
    if (!type.isTensor()) continue;
    const Type given = Type::of(inputs[i]);
    const auto mismatch = [&] {
      return error({}, "input '{}' must be {}, but is {}", declared[i].name, declared[i].type, given);
    };
    if (given.dtype() != type.dtype() || given.rank() != type.rank()) throw mismatch();
    for (int axis = 0; axis < type.rank(); ++axis) {
      const Extent extent = type.extent(axis);
      if (extent.min() <= given.dim(axis) && given.dim(axis) <= extent.max()) continue;
      if (!extent.isOpen()) throw mismatch();
      throw error({}, "input '{}' is {}, but the extent '{}' has the range {}..{}", name, given, extent, extent.min(),
                  extent.max());
    }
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
