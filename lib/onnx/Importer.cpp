#include "Importer.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <set>

#include "CustomOps.h"
#include "GraphImporter.h"
#include "InputTypes.h"
#include "interp/FixedInputs.h"
#include "support/Allowance.h"

namespace irc {
namespace onnx {
namespace {

constexpr int64_t kNewestOpset = 29;

std::vector<std::string> requiredInputs(const Model& model) {
  std::vector<std::string> names;
  for (const Port& port : model.graph.inputs) {
    requireTensor(port, "input", model.loc);
    if (!model.graph.initializers.contains(port.name)) names.push_back(port.name);
  }
  return names;
}

/// Those that the bodies of its loops call count too.
void addCallees(const Function& fn, std::set<const Function*>& called) {
  for (const irc::Node& node : fn.nodes()) {
    if (node.callee && called.insert(node.callee.get()).second && node.kind == NodeKind::Loop) {
      addCallees(*node.callee, called);
    }
  }
}

/// Drops the local functions whose calls folded away or stood in a branch that is not taken.
std::vector<FunctionRef> calledFunctions(const std::vector<FunctionRef>& calleesFirst) {
  std::set<const Function*> called{calleesFirst.back().get()};
  std::vector<FunctionRef> kept;
  for (auto fn = calleesFirst.rbegin(); fn != calleesFirst.rend(); ++fn) {
    if (!called.contains(fn->get())) continue;
    kept.push_back(*fn);
    addCallees(**fn, called);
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

Dependence dependenceOfInput(const std::string& name, const ReadOptions& options) {
  if (!options.inputs.contains(name)) return {Dependence::Unknown};
  return {options.fixedInputs.contains(name) ? Dependence::Fixed : Dependence::Given};
}

/// One term for each input of the graph. It is absent where an initializer, the input's default, stands in.
Terms declareInputs(ModelImport& shared, Builder& builder) {
  const Graph& graph = shared.model.graph;
  const InputTypes types(shared.model, shared.options, shared.extentNames);
  const auto isWeight = [&](const Port& port) {
    return graph.initializers.contains(port.name) && types.givenValue(port) == nullptr;
  };
  std::vector<TensorSpec> params;
  for (const Port& port : graph.inputs) {
    if (!isWeight(port)) params.push_back({port.name, types.of(port)});
  }
  if (shared.options.declared) shared.options.declared("main", params);
  Terms inputs;
  auto param = params.begin();
  for (const Port& port : graph.inputs) {
    if (!isWeight(port) && !param->type.isTensor()) {
      throw error(shared.model.loc, "the input '{}' has no shape", port.name)
          .hint(fmt::format("give its value, or its shape as in --shape {}=2x3", port.name));
    }
    inputs.push_back(isWeight(port) ? Term() : Term(builder, builder.param(port.name, (param++)->type)));
  }
  return inputs;
}

/// Whether the sizes that follow from the given inputs meet the equalities that `fn` requires. A slice that happens to
/// have one element broadcasts, which only a fixed extent can.
bool servesGivenInputs(const Function& fn, const ReadOptions& options) {
  std::vector<Condition> equalities;
  ExtentValues mentioned;
  for (const irc::Node& node : fn.nodes()) {
    for (const Requirement& requirement : node.requirements) {
      if (!requirement.condition.isEquality()) continue;
      const Condition& equality = equalities.emplace_back(requirement.condition);
      for (const Extent& name : (equality.left() - equality.right()).names()) mentioned.emplace(name.name(), name);
    }
  }
  if (mentioned.empty()) return true;
  Builder copy(fn.registry());
  for (const irc::Node& node : fn.nodes()) copy.append(node);
  double operations = 0;
  Evaluator evaluator(
      copy,
      {.dependence = [&](Value param) { return dependenceOfInput(fn[param].name, options); },
       .value = [&](Value param, const auto&, const auto&) { return options.inputs.at(fn[param].name); }},
      operations);
  ExtentValues sizes;
  for (const irc::Node& node : fn.nodes()) {
    if (!node.is("counted") || !evaluator.dependenceOf(node.operands[0]).isKnown(Dependence::Given)) continue;
    const std::string name = node.attrs["extent"].extent().name();
    try {
      if (mentioned.contains(name)) sizes[name] = evaluator.evaluate(node.operands[0], name).integer(0);
    } catch (const Error&) {
      break;  // It takes too long to compute now, or the call will report it.
    }
  }
  return std::ranges::none_of(equalities, [&](const Condition& each) { return each.with(sizes).neverHolds(); });
}

Module importMain(ModelImport& shared) {
  const Model& model = shared.model;
  const ReadOptions& options = shared.options;
  const Allowance allowance;
  Builder builder(options.registry, "main", {}, model.loc);
  const Terms inputs = declareInputs(shared, builder);
  NamedTensors fixed;
  const Arguments arguments{.dependence = [&](Value param) { return dependenceOfInput(builder[param].name, options); },
                            .value =
                                [&](Value param, const std::string& purpose, const SourceLoc& loc) {
                                  const irc::Node& input = builder[param];
                                  return fixed[input.name] = specialise(input, options, purpose, loc);
                                }};
  const auto callNumber = [&] { return Term(builder, builder.call("random.call_number", {})); };
  const Terms outputs =
      GraphImporter(shared, builder, model.opset, {}, arguments, callNumber).import(model.graph, inputs);
  if (outputs.empty()) throw error(model.loc, "the model has no outputs");
  Attr::List names;
  for (size_t i = 0; i < outputs.size(); ++i) {
    Port port = model.graph.outputs[i];
    port.isTensor = port.isTensor && outputs[i].type().isTensor();
    requireTensor(port, "output", model.loc);
    names.emplace_back(port.name);
  }
  builder.setAttrs(FixedInputs::record(fixed).set("Outputs", std::move(names)));
  shared.functions.push_back(builder.finish((outputs.size() == 1 ? outputs[0] : tuple(builder, outputs)).value()));
  return {.registry = options.registry, .functions = calledFunctions(shared.functions)};
}

Module importModel(const Model& model, const ReadOptions& options) {
  checkSupported(model, *options.registry);
  if (model.opset > kNewestOpset && options.notes != nullptr) {
    options.notes->push_back(
        {model.loc, fmt::format("opset {} is read as {}, the newest that irc knows", model.opset, kNewestOpset)});
  }
  const size_t noteCount = options.notes != nullptr ? options.notes->size() : 0;
  std::optional<Note> reason;
  ModelImport general{.model = model, .options = options};
  try {
    Module module = importMain(general);
    if (general.extentsSetByData.empty() || servesGivenInputs(*module.functions.back(), options)) return module;
  } catch (const OpenExtent& open) {
    // No caller can fix an extent that the data set, except by the values of the inputs.
    const auto isSetByData = [&](const std::string& name) { return general.extentsSetByData.contains(name); };
    if (std::ranges::none_of(open.names(), isSetByData)) throw;
    reason = open.reason();
  }
  if (options.notes != nullptr) options.notes->resize(noteCount);
  ModelImport specialised{.model = model, .options = options, .specialisesOnData = true};
  try {
    return importMain(specialised);
  } catch (Error& failure) {
    if (!reason) throw;
    throw std::move(failure).note(reason->loc, reason->message + ", which depends on data");
  }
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
