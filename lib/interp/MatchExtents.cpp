#include "MatchExtents.h"

#include <fmt/format.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace irc {
namespace {

/// An axis of an input whose declared extent is open.
struct OpenAxis {
  const TensorSpec* spec;
  int axis;
  int64_t length;

  Extent declared() const { return spec->type.extent(axis); }
  std::string str() const { return fmt::format("axis {} of the input '{}'", axis, spec->name); }
};

std::vector<OpenAxis> openAxesOf(std::span<const TensorSpec> specs, std::span<const Tensor> inputs) {
  if (specs.size() != inputs.size())
    throw error({}, "got {} input tensors, but the model takes {}", inputs.size(), specs.size());
  std::vector<OpenAxis> axes;
  for (size_t i = 0; i < specs.size(); ++i) {
    const Type& type = specs[i].type;
    const Tensor& input = inputs[i];
    if (!input.defined()) throw error({}, "the input '{}' is missing", specs[i].name);
    bool fits = input.dtype() == type.dtype() && std::ssize(input.shape()) == type.rank();
    for (int axis = 0; fits && axis < type.rank(); ++axis) {
      if (type.extent(axis).isOpen()) {
        axes.push_back({&specs[i], axis, input.shape()[axis]});
      } else {
        fits = type.extent(axis) == input.shape()[axis];
      }
    }
    if (!fits) throw error({}, "the input '{}' must be {}, but is {}", specs[i].name, type, Type::of(input));
  }
  return axes;
}

class Matcher {
 public:
  /// Whether `axis` is settled: it has given a name its value, or agrees with the values so far.
  bool settle(const OpenAxis& axis) {
    const Extent rest = axis.declared().with(values);
    if (!rest.isOpen()) {
      if (rest != axis.length) throw disagreement(axis, rest);
      return true;
    }
    const Extent name = rest.kind() == Extent::Kind::Named ? rest : rest.names()[0];
    int64_t value = axis.length;
    if (rest != name) {
      const Extent offset = rest.with({{name.name(), 0}});
      const Extent factor = rest.with({{name.name(), 1}}) - offset;
      if (offset.isOpen() || factor.isOpen() || name * factor + offset != rest) return false;
      value = floorDiv(axis.length - offset, factor).value();
      if (value * factor + offset != axis.length) {
        throw error({}, "{} has {} elements, which {} cannot be", axis.str(), axis.length, axis.declared());
      }
    }
    if (value < name.min() || value > name.max()) {
      throw error({}, "{} makes '{}' {}, which is outside its range {}..{}", axis.str(), name, value, name.min(),
                  name.max());
    }
    values.emplace(name.name(), value);
    sources_.emplace(name.name(), &axis);
    return true;
  }

  ExtentValues values;

 private:
  Error disagreement(const OpenAxis& axis, const Extent& wanted) const {
    std::vector<std::string> reasons;
    for (const Extent& name : axis.declared().names()) {
      reasons.push_back(fmt::format("{} makes '{}' {}", sources_.at(name.name())->str(), name, values.at(name.name())));
    }
    return error({}, "{} has {} elements, but must have {} = {}: {}", axis.str(), axis.length, axis.declared(), wanted,
                 fmt::join(reasons, ", and "));
  }

  std::map<std::string, const OpenAxis*> sources_;
};

}  // namespace

ExtentValues matchExtents(std::span<const TensorSpec> specs, std::span<const Tensor> inputs) {
  const std::vector<OpenAxis> axes = openAxesOf(specs, inputs);
  Matcher matcher;
  std::vector<const OpenAxis*> formulas;
  for (const OpenAxis& axis : axes) {
    if (axis.declared().kind() != Extent::Kind::Named || !matcher.settle(axis)) formulas.push_back(&axis);
  }
  while (!formulas.empty()) {
    if (std::erase_if(formulas, [&](const OpenAxis* axis) { return matcher.settle(*axis); }) > 0) continue;
    throw error({}, "{} is {}, and the inputs' shapes do not tell each name in that", formulas[0]->str(),
                formulas[0]->declared())
        .hint("give each name an axis of its own, or fix its value");
  }
  return std::move(matcher.values);
}

}  // namespace irc
