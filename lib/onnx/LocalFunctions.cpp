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

/// Such an operand is probably a shape or an axis. It becomes a constant of the body, where it can fold.
bool isBoundInside(const Term& x) { return isSmallConstant(x) && !isFloat(x.dtype()); }

bool isPassed(const Term& x) { return x && !isBoundInside(x); }

/// The start of the data, which is enough to tell most tensors apart.
std::string_view firstBytes(const Tensor& data) {
  constexpr size_t kBytes = 512;
  return data.defined() ? std::string_view(static_cast<const char*>(data.data()), std::min(data.bytes(), kBytes)) : "";
}

/// Equal for calls that can share an instance, and rarely for others.
std::string signatureOf(const Terms& operands, const Attributes& attributes) {
  std::string text;
  for (const Term& x : operands) {
    if (x)
      text.append(x.type().str()).append(isPassed(x) ? "" : "=").append(isPassed(x) ? "" : firstBytes(x.constant()));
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
      inputs[i] = {builder, builder.constant(instance.fixedOperands[i] = operands[i].constant())};
    }
  }
  GraphImporter importer(shared, builder, callee.opset, attributes, [&](Value param, const auto&, const auto&) {
    const size_t position = positions.at(param);
    return instance.fixedOperands[position] = site.valueOf(position);
  });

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

}  // namespace

Terms callLocalFunction(Site& site, const LocalFunction& callee) {
  const Terms operands = site.inputsFrom(0);
  Attributes attributes = site.attributes();
  attributes.insert(callee.defaults.begin(), callee.defaults.end());

  std::vector<Instance>& instances = site.importer().shared().instances[{&callee, signatureOf(operands, attributes)}];
  auto found = std::ranges::find_if(instances, [&](const Instance& instance) {
    return sameAttributes(instance.attributes, attributes) &&
           std::ranges::all_of(instance.fixedOperands,
                               [&](const auto& fixed) { return site.valueOf(fixed.first).identical(fixed.second); });
  });
  if (found == instances.end()) {
    instances.push_back(instantiate(site, callee, operands, attributes));
    found = instances.end() - 1;
  }

  Terms passed;
  std::ranges::copy_if(operands, std::back_inserter(passed), isPassed);
  const Function& function = *found->function;
  const Term result(site.builder(), site.builder().call(found->function, valuesOf(passed)));
  const bool single = result.type().isTensor();
  Terms outputs = single ? Terms{result} : result.fields();
  // A function that gives the shape of its operand has a constant result, and the caller's shapes may depend on it.
  for (size_t i = 0; i < outputs.size(); ++i) {
    const irc::Node& returned = function[single ? function.result() : function[function.result()].operands[i]];
    if (returned.kind == NodeKind::Constant) outputs[i] = site.constant(returned.constant);
  }
  return outputs;
}

}  // namespace irc::onnx
