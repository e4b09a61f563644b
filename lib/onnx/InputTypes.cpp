#include "InputTypes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <iterator>
#include <optional>
#include <utility>

namespace irc::onnx {
namespace {

/// "(batch, 3, ?)".
std::string declaredText(const std::vector<Dimension>& shape) {
  std::vector<std::string> parts;
  for (const Dimension& dim : shape) {
    parts.push_back(dim.extent ? std::to_string(*dim.extent) : dim.name.empty() ? "?" : dim.name);
  }
  return fmt::format("({})", fmt::join(parts, ", "));
}

/// Some exporters write one of these for every extent that they do not know.
bool isNameless(const Dimension& dim) {
  return dim.name.empty() || dim.name == "?" || dim.name == "*" || dim.name == "-1" || dim.name == "None";
}

}  // namespace

void requireTensor(const Port& port, std::string_view role, const SourceLoc& loc) {
  if (!port.isTensor) throw error(loc, "the {} '{}' is not a tensor, which is not supported", role, port.name);
}

InputTypes::InputTypes(const Model& model, const ReadOptions& options, ExtentNames& names)
    : loc_(model.loc), options_(options) {
  nameDimensions(model.graph, names);
  for (const Port& port : model.graph.inputs) {
    if (const Shape* given = givenShape(port)) learn(port, *given);
  }
  for (const auto& entry : givenExtents(model.graph)) {
    if (decided_.insert(entry).second) chosen_.insert(entry);
  }
  for (const Port& port : model.graph.inputs) {
    if (const Tensor* value = givenValue(port); value != nullptr && !givenShape(port)) learn(port, value->shape());
  }
}

ExtentValues InputTypes::givenExtents(const Graph& graph) const {
  std::vector<std::string> inputs;
  std::vector<std::string> extents;
  for (const Port& port : graph.inputs) inputs.push_back(port.name);
  for (const auto& entry : names_)
    std::ranges::copy_if(entry.second, std::back_inserter(extents),
                         [](const std::string& name) { return !name.empty(); });
  const auto suggesting = [](Error failure, const std::string& name, const std::vector<std::string>& known) {
    const std::optional<std::string> nearest = nearestName(name, known);
    return nearest ? std::move(failure).hint(fmt::format("did you mean '{}'?", *nearest)) : failure;
  };
  ExtentValues given = options_.extents;
  for (const auto& [name, shape] : options_.shapes) {
    if (std::ranges::count(inputs, name) > 0) continue;
    if (shape.size() != 1 || std::ranges::count(extents, name) == 0) {
      if (shape.size() == 1) inputs.insert(inputs.end(), extents.begin(), extents.end());
      throw suggesting(error(loc_, "a shape is given for '{}', which is no input", name), name, inputs);
    }
    given[name] = shape[0];
  }
  for (const auto& entry : given) {
    if (std::ranges::count(extents, entry.first) > 0) continue;
    throw suggesting(error(loc_, "no input has an extent called '{}'", entry.first), entry.first, extents);
  }
  return given;
}

void InputTypes::nameDimensions(const Graph& graph, ExtentNames& names) {
  std::map<std::string, std::string> identifiers;
  // A name that needs no change goes first, so that no other takes it.
  for (const bool isFirstRound : {true, false}) {
    for (const Port& port : graph.inputs) {
      if (!port.shape) continue;
      std::vector<std::string>& axes = names_.try_emplace(&port, port.shape->size()).first->second;
      for (size_t i = 0; i < axes.size(); ++i) {
        const Dimension& dim = (*port.shape)[i];
        if (dim.extent || isFirstRound != (identifierFor(dim.name) == dim.name)) continue;
        if (isNameless(dim)) {
          axes[i] = names.fresh(fmt::format("{}_{}", port.name, i));
          continue;
        }
        if (!identifiers.contains(dim.name)) identifiers[dim.name] = names.fresh(dim.name);
        axes[i] = identifiers[dim.name];
      }
    }
  }
}

const Tensor* InputTypes::givenValue(const Port& port) const {
  const auto found = options_.inputs.find(port.name);
  return found == options_.inputs.end() ? nullptr : &found->second;
}

const Shape* InputTypes::givenShape(const Port& port) const {
  const auto found = options_.shapes.find(port.name);
  return found == options_.shapes.end() ? nullptr : &found->second;
}

/// Exporters reuse names for extents that differ, so two given shapes need not agree on one.
void InputTypes::learn(const Port& port, const Shape& given) {
  if (!port.shape) return;
  const auto fits = [](const Dimension& dim, int64_t extent) { return dim.extent.value_or(extent) == extent; };
  if (!std::ranges::equal(*port.shape, given, fits)) {
    throw error(loc_, "the input '{}' has the shape {}, but {} was given", port.name, declaredText(*port.shape),
                shapeText(given));
  }
  for (size_t i = 0; i < given.size(); ++i) {
    if (const std::string& name = names_.at(&port)[i]; !name.empty()) decided_.emplace(name, given[i]);
  }
}

Type InputTypes::of(const Port& port) const {
  requireTensor(port, "input", loc_);
  const Tensor* value = givenValue(port);
  const DType dtype = port.elementType == 0 && value != nullptr
                          ? value->dtype()
                          : elementTypeOf(port.elementType, SourceLoc::named(loc_.str() + ":" + port.name)).dtype;
  if (const Shape* given = givenShape(port)) return {dtype, *given};
  if (!port.shape) return value != nullptr ? Type(dtype, value->shape()) : Type();
  Extents extents;
  for (const std::string& name : names_.at(&port)) {
    const size_t axis = extents.size();
    if (name.empty()) {
      extents.emplace_back(*(*port.shape)[axis].extent);
    } else if (value != nullptr && !chosen_.contains(name)) {
      extents.emplace_back(value->shape()[axis]);
    } else {
      extents.push_back(decided_.contains(name) ? decided_.at(name) : Extent::named(name));
    }
  }
  return {dtype, std::move(extents)};
}

}  // namespace irc::onnx
