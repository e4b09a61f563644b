#include "Importer.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "CheckedIndices.h"
#include "CustomOps.h"
#include "GraphImporter.h"
#include "interp/FixedInputs.h"
#include "support/Allowance.h"

namespace irc {
namespace onnx {
namespace {

constexpr int64_t kNewestOpset = 29;

void requireTensor(const Port& port, std::string_view role, const SourceLoc& loc) {
  if (!port.isTensor) throw error(loc, "the {} '{}' is not a tensor, which is not supported", role, port.name);
}

/// "(batch, 3, ?)".
std::string declaredText(const std::vector<Dimension>& shape) {
  std::vector<std::string> parts;
  for (const Dimension& dim : shape) {
    parts.push_back(dim.extent ? std::to_string(*dim.extent) : dim.name.empty() ? "?" : dim.name);
  }
  return fmt::format("({})", fmt::join(parts, ", "));
}

std::vector<std::string> requiredInputs(const Model& model) {
  std::vector<std::string> names;
  for (const Port& port : model.graph.inputs) {
    requireTensor(port, "input", model.loc);
    if (!model.graph.initializers.contains(port.name)) names.push_back(port.name);
  }
  return names;
}

/// Decides the types of the model's inputs from their declarations and from what the user gave.
class InputTypes {
 public:
  InputTypes(const Model& model, const ReadOptions& options) : loc_(model.loc), model_(model), options_(options) {
    std::vector<std::string> names;
    for (const Port& port : model.graph.inputs) {
      names.push_back(port.name);
      if (const Shape* given = givenShape(port); given != nullptr && port.shape) learn(port, *given);
    }
    for (const auto& entry : options.shapes) {
      if (std::ranges::count(names, entry.first) > 0) continue;
      Error failure = error(loc_, "a shape is given for '{}', which is no input", entry.first);
      const std::optional<std::string> nearest = nearestName(entry.first, names);
      throw nearest ? std::move(failure).hint(fmt::format("did you mean '{}'?", *nearest)) : failure;
    }
  }

  Type of(const Port& port) const {
    requireTensor(port, "input", loc_);
    const Tensor* value = givenValue(port);
    const DType dtype = port.elementType == 0 && value != nullptr
                            ? value->dtype()
                            : dtypeOf(port.elementType, SourceLoc::named(loc_.str() + ":" + port.name));
    const Shape* given = givenShape(port);
    return {dtype, given != nullptr ? *given : declaredShape(port)};
  }

  const Tensor* givenValue(const Port& port) const {
    const auto found = options_.inputs.find(port.name);
    return found == options_.inputs.end() ? nullptr : &found->second;
  }

 private:
  const Shape* givenShape(const Port& port) const {
    if (const auto found = options_.shapes.find(port.name); found != options_.shapes.end()) return &found->second;
    const Tensor* value = givenValue(port);
    return value == nullptr ? nullptr : &value->shape();
  }

  /// Exporters reuse names for extents that differ, so two given shapes need not agree on one.
  void learn(const Port& port, const Shape& given) {
    const auto fits = [](const Dimension& dim, int64_t extent) { return dim.extent.value_or(extent) == extent; };
    if (!std::ranges::equal(*port.shape, given, fits)) {
      throw error(loc_, "the input '{}' has the shape {}, but {} was given", port.name, declaredText(*port.shape),
                  shapeText(given));
    }
    for (size_t i = 0; i < given.size(); ++i) {
      if (const std::string& name = (*port.shape)[i].name; !name.empty()) extents_.emplace(name, given[i]);
    }
  }

  void reportOpenShapes() const {
    if (options_.openShapes) options_.openShapes(requiredInputs(model_));
  }

  Shape declaredShape(const Port& port) const {
    if (!port.shape) {
      reportOpenShapes();
      throw error(loc_, "the input '{}' has no shape", port.name)
          .hint(fmt::format("give its value, or its shape as in --shape {}=2x3", port.name));
    }
    Shape shape;
    bool open = false;
    for (const Dimension& dim : *port.shape) {
      const auto named = extents_.find(dim.name);
      open = open || (!dim.extent && named == extents_.end());
      shape.push_back(dim.extent.value_or(named == extents_.end() ? 1 : named->second));
    }
    if (open) {
      reportOpenShapes();
      throw error(loc_, "the input '{}' has the open shape {}", port.name, declaredText(*port.shape))
          .hint(fmt::format("give its value, or its shape as in --shape {}={}", port.name, fmt::join(shape, "x")));
    }
    return shape;
  }

  SourceLoc loc_;
  const Model& model_;
  const ReadOptions& options_;
  std::map<std::string, int64_t> extents_;
};

/// Drops the local functions whose calls folded away or stood in a branch that is not taken.
std::vector<FunctionRef> calledFunctions(const std::vector<FunctionRef>& calleesFirst) {
  std::set<const Function*> called{calleesFirst.back().get()};
  std::vector<FunctionRef> kept;
  for (auto fn = calleesFirst.rbegin(); fn != calleesFirst.rend(); ++fn) {
    if (!called.contains(fn->get())) continue;
    kept.push_back(*fn);
    for (const irc::Node& node : (*fn)->nodes()) called.insert(node.callee.get());
  }
  std::ranges::reverse(kept);
  return kept;
}

Tensor specialise(const irc::Node& param, const ReadOptions& options, const std::string& purpose,
                  const SourceLoc& loc) {
  const auto given = options.inputs.find(param.name);
  if (given == options.inputs.end()) {
    throw error(loc, "{} must be known when the model is read, but depends on the input '{}'", purpose, param.name)
        .hint(fmt::format("give its value, as in --input {}=FILE.npy", param.name));
  }
  if (Type::of(given->second) != param.type) {
    throw error(loc, "the input '{}' is {}, but {} was given", param.name, param.type, Type::of(given->second));
  }
  if (options.notes != nullptr) {
    options.notes->push_back({loc, fmt::format("the model is specialised on the value of the input '{}'", param.name)});
  }
  return given->second;
}

Module importModel(const Model& model, const ReadOptions& options) {
  const Allowance allowance;
  checkSupported(model, *options.registry);
  if (model.opset > kNewestOpset && options.notes != nullptr) {
    options.notes->push_back(
        {model.loc, fmt::format("opset {} is read as {}, the newest that irc knows", model.opset, kNewestOpset)});
  }
  Builder builder(options.registry, "main", {}, model.loc);
  const InputTypes types(model, options);
  Terms inputs;
  for (const Port& port : model.graph.inputs) {
    // An initializer of an input's name is its default.
    const bool isWeight = model.graph.initializers.contains(port.name) && types.givenValue(port) == nullptr;
    inputs.push_back(isWeight ? Term() : Term(builder, builder.param(port.name, types.of(port))));
  }

  ModelImport shared{.model = model, .options = options, .functionNames = {{"main", 0}}};
  NamedTensors fixed;
  GraphImporter importer(shared, builder, model.opset, {},
                         [&](Value param, const std::string& purpose, const SourceLoc& loc) {
                           const irc::Node& input = builder[param];
                           return fixed[input.name] = specialise(input, options, purpose, loc);
                         });
  const Terms outputs = importer.import(model.graph, inputs);
  if (outputs.empty()) throw error(model.loc, "the model has no outputs");
  for (size_t i = 0; i < outputs.size(); ++i) {
    Port port = model.graph.outputs[i];
    port.isTensor = port.isTensor && outputs[i].type().isTensor();
    requireTensor(port, "output", model.loc);
  }
  builder.setAttrs(FixedInputs::record(fixed));
  shared.functions.push_back(builder.finish((outputs.size() == 1 ? outputs[0] : tuple(builder, outputs)).value()));
  const Module module = mapFunctions({options.registry, calledFunctions(shared.functions)}, confineChecksToBranches);
  return {.registry = options.registry, .functions = calledFunctions(module.functions)};
}

}  // namespace
}  // namespace onnx

Module readOnnx(const std::string& path, const ReadOptions& options, FileSnapshot& files) {
  return onnx::importModel(onnx::readModel(path, files), options);
}

Module readOnnx(const std::string& path, const ReadOptions& options) {
  FileSnapshot files;
  return readOnnx(path, options, files);
}

std::vector<std::string> onnxInputNames(const std::string& path) {
  FileSnapshot files;
  return onnx::requiredInputs(onnx::readModel(path, files));
}

}  // namespace irc
