#include "FixedInputs.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "irc/ir/Signature.h"
#include "irc/support/Compare.h"

namespace irc {
namespace {

constexpr const char* kRecordName = "SpecialisedOn";

Tensor recordedValue(const Attr& elements, const Type& type) {
  if (!isFloat(type.dtype())) return Tensor::fromIntegers(type.dtype(), type.shape(), elements.integers());
  std::vector<double> reals;
  for (const Attr& element : elements.list()) reals.push_back(element.real());
  return Tensor::fromReals(type.dtype(), type.shape(), reals);
}

}  // namespace

Attrs FixedInputs::record(const NamedTensors& values) {
  if (values.empty()) return {};
  Attr::List entries;
  for (const auto& [name, value] : values) {
    Attr::List elements;
    for (int64_t i = 0, size = value.size(); i < size; ++i) {
      elements.push_back(isFloat(value.dtype()) ? Attr(value.real(i)) : Attr(value.integer(i)));
    }
    entries.emplace_back(Attr::List{name, std::move(elements)});
  }
  return {{kRecordName, std::move(entries)}};
}

FixedInputs::FixedInputs(const Function& fn) {
  const Attr* entries = fn.attrs().find(kRecordName);
  if (!entries) return;
  loc_ = fn.loc();
  const std::vector<TensorSpec> specs = Signature::of(fn).inputs;
  try {
    for (const Attr& entry : entries->list()) {
      if (entry.list().size() != 2) throw error({}, "each entry is a name and a list of values");
      const std::string& name = entry.list()[0].text();
      const auto spec = std::find_if(specs.begin(), specs.end(), [&](const TensorSpec& s) { return s.name == name; });
      if (spec == specs.end()) continue;
      inputs_.push_back({name, static_cast<size_t>(spec - specs.begin()), recordedValue(entry.list()[1], spec->type)});
    }
  } catch (const Error& failure) {
    throw error(loc_, "the attribute {} is malformed: {}", kRecordName, failure.diagnostic().message);
  }
}

void FixedInputs::check(std::span<const Tensor> inputs) const {
  for (const Input& input : inputs_) {
    const std::string change = difference(inputs[input.position], input.value, {.relative = 0, .absolute = 0});
    if (change.empty()) continue;
    throw error(loc_, "the model is specialised on another value of the input '{}': {}", input.name, change)
        .hint("that value decides a shape; read the ONNX model again with the new one");
  }
}

void FixedInputs::requireNone() const {
  if (inputs_.empty()) return;
  throw error(loc_, "the model holds for only one value of the input '{}', which decides a shape", inputs_[0].name)
      .hint("make it a constant: give the value with --params FILE.npz");
}

}  // namespace irc
