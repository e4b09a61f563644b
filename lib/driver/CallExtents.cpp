#include "CallExtents.h"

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

ExtentValues extentsOfCall(std::span<const TensorSpec> declared, std::span<const Tensor> inputs) {
  ExtentValues values;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto& [name, type] = declared[i];
    if (!type.isTensor()) throw error({}, "the rank of input '{}' is open", name);
    for (int axis = 0; axis < type.rank(); ++axis) {
      const Extent extent = type.extent(axis);
      if (extent.kind() == Extent::Kind::Named) values.emplace(extent.name(), inputs[i].shape()[axis]);
    }
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (declared[i].type.with(values) != Type::of(inputs[i]))
      throw error({}, "input '{}' does not fit", declared[i].name);
  }
  return values;
}

}  // namespace irc
