#include "Ports.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <utility>

namespace irc::python {

std::vector<std::string> Ports::names() const {
  std::vector<std::string> all;
  for (const TensorSpec& input : inputs_) all.push_back(input.name);
  return all;
}

void Ports::requireKnown(const nb::dict& named, size_t positional) const {
  for (const auto& entry : named) {
    const auto name = nb::cast<std::string>(nb::str(entry.first));
    const auto found = std::ranges::find(inputs_, name, &TensorSpec::name);
    if (found == inputs_.end()) {
      const std::optional<std::string> nearest = nearestName(name, names());
      throw error({}, "the call gives '{}', but the inputs are: {}", name, fmt::join(names(), ", "))
          .hint(nearest ? fmt::format("did you mean '{}'?", *nearest) : "");
    }
    if (found < inputs_.begin() + positional) throw error({}, "input '{}' is given by position and by name", name);
  }
}

Arrays Ports::arguments(const nb::tuple& positional, const nb::dict& named) const {
  if (positional.size() > inputs_.size()) {
    throw error({}, "the model has {} input{} ({}), but the call gives {}", inputs_.size(),
                inputs_.size() == 1 ? "" : "s", fmt::join(names(), ", "), positional.size());
  }
  requireKnown(named, positional.size());
  Arrays arrays;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const TensorSpec& input = inputs_[i];
    const auto described = [&] {
      return fmt::format("input '{}'{}", input.name, input.type.isTensor() ? fmt::format(", a {},", input.type) : "");
    };
    const nb::handle value =
        i < positional.size() ? positional[i].ptr() : PyDict_GetItemString(named.ptr(), input.name.c_str());
    if (!value) throw error({}, "{} is missing", described());
    arrays.add(value, [&] {
      return Arrays::Role{described(), input.type.isTensor() ? std::optional(input.type.dtype()) : std::nullopt};
    });
  }
  return arrays;
}

nb::object resultOf(const Arrays& arguments, std::vector<Tensor> outputs) {
  if (outputs.size() == 1) return arguments.toPython(std::move(outputs[0]));
  nb::list all;
  for (Tensor& output : outputs) all.append(arguments.toPython(std::move(output)));
  return nb::tuple(all);
}

nb::dict typesByName(const std::vector<TensorSpec>& specs) {
  nb::dict types;
  for (const auto& [name, type] : specs) types[toText(name)] = nb::cast(type, nb::rv_policy::copy);
  return types;
}

}  // namespace irc::python
