#include "State.h"

#include <algorithm>
#include <optional>

#include "Params.h"
#include "irc/ir/Builder.h"
#include "irc/ir/Signature.h"

namespace irc {
namespace {

constexpr const char* kRecordName = "State";

/// What the `*` of `pattern` stands for in `name`; nothing if they do not match.
std::optional<std::string> starIn(const std::string& pattern, const std::string& name) {
  if (name == pattern) return "";
  const size_t star = pattern.find('*');
  if (star == std::string::npos || name.size() + 1 < pattern.size()) return std::nullopt;
  if (!name.starts_with(pattern.substr(0, star)) || !name.ends_with(pattern.substr(star + 1))) return std::nullopt;
  return name.substr(star, name.size() + 1 - pattern.size());
}

Error noSuch(const char* role, const std::string& name, const std::vector<TensorSpec>& specs, const SourceLoc& loc) {
  const std::vector<std::string> names = namesOf(specs);
  const std::optional<std::string> nearest = nearestName(name, names);
  return error(loc, "the state names '{}', which is no {}", name, role)
      .hint(nearest ? fmt::format("did you mean '{}'?", *nearest)
                    : fmt::format("the {}s are: {}", role, listOfNames(names)));
}

int outputNumber(const std::string& name, const std::vector<TensorSpec>& outputs, const SourceLoc& loc) {
  const auto named = std::ranges::find(outputs, name, &TensorSpec::name);
  if (named != outputs.end()) return static_cast<int>(named - outputs.begin());
  for (int i = 0; i < std::ssize(outputs); ++i) {
    if (name == fmt::format("out{}", i)) return i;
  }
  throw noSuch("output", name, outputs, loc);
}

/// Extents may differ where the input's is open. So may a fixed one from an open one, in case a call makes them equal.
void requireFeeds(const TensorSpec& output, const TensorSpec& input, const SourceLoc& loc) {
  const auto mayFit = [](const Extent& given, const Extent& wanted) {
    return given.min() <= wanted.max() && wanted.min() <= given.max();
  };
  const bool isAlike = output.type.dtype() == input.type.dtype() && output.type.rank() == input.type.rank();
  if (isAlike && std::ranges::equal(output.type.extents(), input.type.extents(), mayFit)) return;
  throw error(loc, "the output '{}' is {}, so it cannot feed the input '{}', which is {}", output.name, output.type,
              input.name, input.type)
      .hint(isAlike ? "state that grows needs an open extent: give the input no shape, or give that extent a range" : "");
}

StatePairs resolve(const Function& fn, const StateNames& names) {
  const Signature signature = Signature::of(fn);
  std::map<int, int> outputOf;
  std::map<int, int> inputOf;
  for (const auto& [pattern, outputPattern] : names) {
    bool isUsed = false;
    for (int input = 0; input < std::ssize(signature.inputs); ++input) {
      const TensorSpec& spec = signature.inputs[input];
      const std::optional<std::string> star = starIn(pattern, spec.name);
      if (!star) continue;
      isUsed = true;
      std::string name = outputPattern;
      if (const size_t at = name.find('*'); at != std::string::npos && pattern != spec.name) name.replace(at, 1, *star);
      const int output = outputNumber(name, signature.outputs, fn.loc());
      requireFeeds(signature.outputs[output], spec, fn.loc());
      if (outputOf.emplace(input, output).first->second != output) {
        throw error(fn.loc(), "the state names two outputs for the input '{}'", spec.name);
      }
      if (inputOf.emplace(output, input).first->second != input) {
        throw error(fn.loc(), "the state names two inputs for the output '{}'", name);
      }
    }
    if (!isUsed) throw noSuch("input", pattern, signature.inputs, fn.loc());
  }
  return {outputOf.begin(), outputOf.end()};
}

}  // namespace

bool namesInput(const StateNames& names, const std::string& input) {
  return std::ranges::any_of(names, [&](const auto& entry) { return starIn(entry.first, input).has_value(); });
}

FunctionRef withState(const Function& fn, const StateNames& names) {
  const Signature signature = Signature::of(fn);
  Attr::List entries;
  for (const auto& [input, output] : resolve(fn, names)) {
    entries.emplace_back(Attr::List{signature.inputs[input].name, signature.outputs[output].name});
  }
  Builder builder(fn.registry(), fn.name(), Attrs(fn.attrs()).set(kRecordName, std::move(entries)), fn.loc());
  for (const Node& node : fn.nodes()) builder.append(node);
  return builder.finish(fn.result());
}

StatePairs statesOf(const Function& fn) {
  const Attr* entries = fn.attrs().find(kRecordName);
  if (!entries) return {};
  const auto isPair = [](const Attr& entry) {
    return entry.is<Attr::List>() && entry.list().size() == 2 &&
           std::ranges::all_of(entry.list(), &Attr::is<std::string>);
  };
  if (!entries->is<Attr::List>() || !std::ranges::all_of(entries->list(), isPair)) {
    throw error(fn.loc(), "the attribute {} is malformed", kRecordName)
        .hint(R"(it lists inputs with their outputs, as in [["past", "present"]])");
  }
  StateNames names;
  for (const Attr& entry : entries->list()) names[entry.list()[0].text()] = entry.list()[1].text();
  return resolve(fn, names);
}

}  // namespace irc
