#include <algorithm>

#include "GraphImporter.h"

namespace irc::onnx {
namespace {

/// What a function costs beside its nodes.
constexpr int64_t kNodesPerInstance = 12;

bool sameAttributes(const Attributes& a, const Attributes& b) {
  return std::ranges::equal(a, b, [](const auto& left, const auto& right) {
    const Attribute& x = left.second;
    const Attribute& y = right.second;
    return left.first == right.first && x.value == y.value && x.graph == y.graph &&
           x.tensor.defined() == y.tensor.defined() && (!x.tensor.defined() || x.tensor.identical(y.tensor));
  });
}

/// Such an operand is probably a shape or an axis. The body gets a copy, with which it can fold.
bool isBoundInside(const Term& x) { return isLiteral(x) && isSmall(x.type()) && !isFloat(x.dtype()); }

bool isPassed(const Term& x) { return x && !isBoundInside(x); }

/// The start of the data, which is enough to tell most tensors apart.
std::string_view firstBytes(const Tensor& data) {
  constexpr size_t kBytes = 512;
  return data.defined() ? std::string_view(static_cast<const char*>(data.data()), std::min(data.bytes(), kBytes)) : "";
}

/// A constant that is passed counts as an input, since other calls may pass another.
Dependence dependenceInside(const Site& site, const Term& operand) {
  Dependence dependence = site.importer().evaluator().dependenceOf(operand.value());
  dependence.inputs = std::max(dependence.inputs, Dependence::Fixed);
  return dependence;
}

/// What the body may rely on about an operand, beside its type.
std::string knowledgeOf(const Site& site, const Term& x) {
  if (isPassed(x)) {
    const Dependence dependence = dependenceInside(site, x);
    return fmt::format("{}{}", static_cast<int>(dependence.inputs), dependence.onExtents);
  }
  const irc::Node& literal = site.builder()[x.value()];
  return "=" + (literal.op ? literal.attrs["values"].str() : std::string(firstBytes(literal.constant)));
}

/// Equal for calls that can share an instance, and rarely for others.
std::string signatureOf(const Site& site, const Terms& operands, const Attributes& attributes) {
  std::string text;
  for (const Term& x : operands) {
    if (x) text.append(x.type().str()).append(knowledgeOf(site, x));
    text += ';';
  }
  for (const auto& entry : attributes) text.append(entry.second.value.str()).append(firstBytes(entry.second.tensor));
  return text;
}

std::string freshName(ModelImport& shared, const std::string& stem) {
  std::string name = stem.empty() ? "function" : stem;
  while (shared.functionNames.contains(name)) name = fmt::format("{}_{}", stem, ++shared.functionNames[stem]);
  shared.functionNames[name] = 0;
  return name;
}

Instance instantiate(Site& site, const LocalFunction& callee, const Terms& operands, const Attributes& attributes) {
  ModelImport& shared = site.importer().shared();
  if (std::ranges::count(shared.callers, &callee) > 0) throw site.error("the function calls itself");
  if (operands.size() > callee.body.inputs.size()) {
    throw site.error("the function takes {} inputs, but gets {}", callee.body.inputs.size(), operands.size());
  }
  site.spend(kNodesPerInstance);
  Instance instance{.attributes = attributes};
  Builder builder(shared.options.registry, freshName(shared, callee.name), {}, site.node().loc);
  Terms inputs(operands.size());
  std::map<Value, size_t> positions;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (isPassed(operands[i])) {
      inputs[i] = {builder, builder.param(callee.body.inputs[i].name, operands[i].type())};
      positions[inputs[i].value()] = i;
    } else if (operands[i]) {
      inputs[i] = {builder, builder.append(site.builder()[operands[i].value()])};
      if (const Tensor data = operands[i].constant(); data.defined()) instance.fixedOperands[i] = data;
    }
  }
  // A body that draws random numbers gets one more parameter, for which each call has its own key.
  const auto keyOfCall = [&] { return Term(builder, builder.param("random_key", {DType::U64, {}})); };
  const Arguments arguments{.dependence =
                                [&](Value param) {
                                  return positions.contains(param)
                                             ? dependenceInside(site, operands[positions.at(param)])
                                             : Dependence{Dependence::Unknown};
                                },
                            .value =
                                [&](Value param, const std::string& purpose, const SourceLoc& loc) {
                                  if (!positions.contains(param)) throw dependsOnRandomNumbers(purpose, loc);
                                  const size_t position = positions.at(param);
                                  return instance.fixedOperands[position] = site.valueOf(position);
                                }};
  GraphImporter importer(shared, builder, callee.opset, attributes, arguments, keyOfCall);

  shared.callers.push_back(&callee);
  Terms outputs;
  try {
    outputs = importer.import(callee.body, inputs);
  } catch (Error& failure) {
    shared.callers.pop_back();
    throw std::move(failure).note(site.node().loc, fmt::format("in this call of {}", callee.name));
  }
  shared.callers.pop_back();
  // Always a tuple for a sequence, which could otherwise not be told from several outputs.
  const bool single = outputs.size() == 1 && outputs[0].type().isTensor();
  instance.function = builder.finish((single ? outputs[0] : tuple(builder, outputs)).value());
  shared.functions.push_back(instance.function);
  return instance;
}

FunctionRef instanceFor(Site& site, const LocalFunction& callee, const Terms& operands, const Attributes& attributes) {
  ModelImport& shared = site.importer().shared();
  std::vector<Instance>& instances = shared.instances[{&callee, signatureOf(site, operands, attributes)}];
  const auto found = std::ranges::find_if(instances, [&](const Instance& instance) {
    return sameAttributes(instance.attributes, attributes) &&
           std::ranges::all_of(instance.fixedOperands,
                               [&](const auto& fixed) { return site.valueOf(fixed.first).identical(fixed.second); });
  });
  if (found != instances.end()) return found->function;
  const size_t setBefore = shared.extentsSetByData.size();
  const Instance instance = instantiate(site, callee, operands, attributes);
  // Only one call can set an extent.
  if (shared.extentsSetByData.size() == setBefore) instances.push_back(instance);
  return instance.function;
}

}  // namespace

Terms callLocalFunction(Site& site, const LocalFunction& callee) {
  const Terms operands = site.inputsFrom(0);
  Attributes attributes = site.attributes();
  attributes.insert(callee.defaults.begin(), callee.defaults.end());

  const FunctionRef instance = instanceFor(site, callee, operands, attributes);

  Terms passed;
  std::ranges::copy_if(operands, std::back_inserter(passed), isPassed);
  const Function& function = *instance;
  if (function.params().size() > passed.size()) passed.push_back(site.importer().freshRandomKey());
  const Term result(site.builder(), site.builder().call(instance, valuesOf(passed)));
  const bool single = result.type().isTensor();
  Terms outputs = single ? Terms{result} : result.fields();
  // A function that gives the shape of its operand has a literal result, and the caller's shapes may depend on it.
  for (size_t i = 0; i < outputs.size(); ++i) {
    const irc::Node& returned = function[single ? function.result() : function[function.result()].operands[i]];
    if (returned.kind == NodeKind::Constant) outputs[i] = site.constant(returned.constant);
    if (returned.is("extents")) outputs[i] = {site.builder(), site.builder().append(returned)};
  }
  return outputs;
}

}  // namespace irc::onnx
