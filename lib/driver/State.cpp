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

Error misfit(const TensorSpec& input, const TensorSpec& output, const SourceLoc& loc) {
  return error(loc, "the output '{}' is {}, so it cannot feed the input '{}', which is {}", output.name, output.type,
               input.name, input.type);
}

}  // namespace

StatePairs resolveState(const Signature& signature, const StateNames& names, const SourceLoc& loc) {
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
      const int output = outputNumber(name, signature.outputs, loc);
      const Type& next = signature.outputs[output].type;
      if (next.dtype() != spec.type.dtype() || next.rank() != spec.type.rank()) {
        throw misfit(spec, signature.outputs[output], loc);
      }
      if (outputOf.emplace(input, output).first->second != output) {
        throw error(loc, "the state names two outputs for the input '{}'", spec.name);
      }
      if (inputOf.emplace(output, input).first->second != input) {
        throw error(loc, "the state names two inputs for the output '{}'", name);
      }
    }
    if (!isUsed) throw noSuch("input", pattern, signature.inputs, loc);
  }
  return {outputOf.begin(), outputOf.end()};
}

bool namesInput(const StateNames& names, const std::string& input) {
  return std::ranges::any_of(names, [&](const auto& entry) { return starIn(entry.first, input).has_value(); });
}

bool canFeed(const Signature& signature, const StatePairs& pairs) {
  const auto mayEqual = [](const Extent& a, const Extent& b) { return a.min() <= b.max() && b.min() <= a.max(); };
  const auto mayStay = [&](const Extent& input, const Extent& output) {
    return input.isOpen() ? mayEqual(input, output) : input == output;
  };
  return std::ranges::all_of(pairs, [&](const std::pair<int, int>& pair) {
    return std::ranges::equal(signature.inputs[pair.first].type.extents(),
                              signature.outputs[pair.second].type.extents(), mayStay);
  });
}

Module withState(const Module& module, const FunctionRef& entry, const StateNames& names) {
  Attrs attrs;
  for (const auto& [name, value] : entry->attrs()) {
    if (name != kRecordName) attrs.set(name, value);
  }
  const Signature signature = Signature::of(*entry);
  Attr::List entries;
  for (const auto& [input, output] : resolveState(signature, names, entry->loc())) {
    entries.emplace_back(Attr::List{signature.inputs[input].name, signature.outputs[output].name});
  }
  if (!entries.empty()) attrs.set(kRecordName, std::move(entries));
  Builder builder(entry->registry(), entry->name(), std::move(attrs), entry->loc());
  for (const Node& node : entry->nodes()) builder.append(node);
  const FunctionRef changed = builder.finish(entry->result());
  return mapFunctions(module, [&](const FunctionRef& fn) { return fn == entry ? changed : fn; });
}

StateNames stateNamesOf(const Function& fn) {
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
  return names;
}

StatePairs statesOf(const Function& fn) {
  const StateNames names = stateNamesOf(fn);
  if (names.empty()) return {};
  const Signature signature = Signature::of(fn);
  StatePairs pairs = resolveState(signature, names, fn.loc());
  for (const auto& [input, output] : pairs) {
    if (canFeed(signature, {{input, output}})) continue;
    throw misfit(signature.inputs[input], signature.outputs[output], fn.loc())
        .hint("state that grows needs an open extent: give the input no shape, or give that extent a range");
  }
  return pairs;
}

}  // namespace irc
