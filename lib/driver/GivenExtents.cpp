#include "GivenExtents.h"

#include <algorithm>

#include "Params.h"
#include "Ranges.h"
#include "interp/MatchExtents.h"

namespace irc {

ExtentValues givenExtents(const Function& fn, const LoadOptions& options, const NamedTensors& known) {
  const std::vector<TensorSpec> inputs = Signature::of(fn).inputs;
  const ExtentValues declared = namedExtents(inputs);
  ExtentValues values = options.extents;
  std::vector<TensorSpec> shaped;
  std::vector<Tensor> examples;
  for (const TensorSpec& input : inputs) {
    if (const auto given = options.shapes.find(input.name); given != options.shapes.end()) {
      examples.push_back(Tensor::view(input.type.dtype(), given->second, nullptr));
    } else if (const auto value = known.find(input.name); value != known.end() && input.type.isOpen()) {
      examples.push_back(value->second);
    } else {
      continue;
    }
    shaped.push_back(input);
  }
  for (const auto& [name, shape] : options.shapes) {
    if (std::ranges::count(inputs, name, &TensorSpec::name) > 0) continue;
    if (shape.size() != 1 || !declared.contains(name)) {
      throw error(fn.loc(), "a shape is given for '{}', which is no input", name)
          .hint("the inputs are " + listOfNames(namesOf(inputs)));
    }
    values[name] = shape[0];
  }
  for (const auto& [name, value] : values) {
    const auto range = declared.find(name);
    if (range == declared.end()) throw error(fn.loc(), "no input has an extent called '{}'", name);
    if (value.min() >= range->second.min() && value.max() <= range->second.max()) continue;
    throw error(fn.loc(), "'{}' is given as {}..{}, but has the range {}..{}", name, value.min(), value.max(),
                range->second.min(), range->second.max());
  }
  values.merge(matchExtents(shaped, examples));
  return values;
}

}  // namespace irc
