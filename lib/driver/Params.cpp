#include "Params.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <set>

#include "CallTensors.h"
#include "NumberedParams.h"
#include "Ranges.h"
#include "irc/ir/Builder.h"
#include "irc/support/TensorFile.h"

namespace irc {
namespace {

/// TVM's printer puts a `v` before a name that does not start with a letter.
std::string printedName(const std::string& name) {
  return !name.empty() && std::isalpha(static_cast<unsigned char>(name[0])) ? name : "v" + name;
}

std::string mismatchHint(const Type& wanted, const Type& given) {
  if (wanted.extents() == given.extents()) {
    return fmt::format("irc converts no dtype in silence; save the array as {0}, in NumPy with array.astype('{0}')",
                       wanted.dtype());
  }
  if (wanted.isOpen()) {
    std::vector<std::string> ranges;
    for (const auto& [name, extent] : namedExtents(std::vector<TensorSpec>{{{}, wanted}})) {
      if (hasRange(extent))
        ranges.push_back(fmt::format("'{}' has the range {}..{}", name, extent.min(), extent.max()));
    }
    return fmt::format("{}", fmt::join(ranges, ", and "));
  }
  if (wanted.size() != given.size()) return {};
  return fmt::format("both have {} elements; transpose or reshape the array to {}", wanted.size(),
                     shapeText(wanted.shape()));
}

}  // namespace

std::string listOfNames(std::span<const std::string> names) {
  constexpr size_t kShown = 8;
  if (names.empty()) return "(none)";
  const std::string text = fmt::format("{}", fmt::join(names.first(std::min(names.size(), kShown)), ", "));
  return text + (names.size() > kShown ? fmt::format(" and {} more", names.size() - kShown) : "");
}

std::vector<std::string> namesOf(std::span<const TensorSpec> specs) {
  std::vector<std::string> names;
  for (const TensorSpec& spec : specs) names.push_back(spec.name);
  return names;
}

std::vector<Tensor> inputsNamed(std::span<const std::string> names, const NamedTensors& given) {
  std::vector<Tensor> ordered;
  for (const std::string& name : names) {
    if (const auto found = given.find(name); found != given.end()) {
      ordered.push_back(found->second);
      continue;
    }
    std::vector<std::string> others;
    for (const auto& entry : given) others.push_back(entry.first);
    throw error({}, "input '{}' is missing", name).hint(others.empty() ? "" : "the call gives " + listOfNames(others));
  }
  return ordered;
}

void checkValue(const TensorSpec& param, const SourceLoc& declared, const Tensor& value, const std::string& file) {
  const Type given = Type::of(value);
  if (canHaveType(value, param.type)) return;
  throw error(declared ? declared : SourceLoc::named(file), "%{} is declared as {}, but {} holds {}", param.name,
              param.type, file, given)
      .hint(param.type.isTensor() ? mismatchHint(param.type, given) : "");
}

ParamFiles::ParamFiles(const LoadOptions& options, FileSnapshot& files) {
  for (const std::string& path : options.params) {
    TensorArchive archive = decodeArchive(files.read(path, [&] { return readFile(path); }), path);
    for (auto& [name, value] : archive.tensors) {
      stored_[name] = {std::move(value), path};
      unsupported_.erase(name);
      unsupported_.erase(printedName(name));
    }
    for (const auto& [name, refusal] : archive.unsupported)
      unsupported_[name] = unsupported_[printedName(name)] = refusal;
  }
  for (const auto& [name, value] : options.constants) {
    stored_[name] = {value, "<params>"};
    unsupported_.erase(name);
  }
  for (const auto& entry : options.inputs) inputs_.insert(entry.first);
  for (const auto& entry : options.shapes) inputs_.insert(entry.first);
}

std::vector<Tensor> ParamFiles::numberedTensors() const {
  std::vector<Tensor> tensors;
  while (unsupported_.empty() && tensors.size() < stored_.size()) {
    const auto found = stored_.find(fmt::format("p{}", tensors.size()));
    if (found == stored_.end()) return {};
    const auto& [value, file] = found->second;
    if (!file.ends_with(".params") || file != stored_.begin()->second.file) return {};
    tensors.push_back(value);
  }
  return tensors;
}

void ParamFiles::offerTo(NamedTensors& values) const {
  for (const auto& [name, stored] : stored_) values[name] = stored.value;
  for (const auto& [name, stored] : stored_) values.emplace(printedName(name), stored.value);
}

Module ParamFiles::bind(const Module& module, const FunctionRef& entry, std::vector<Note>& notes) const {
  std::map<std::string, std::string> spellings;
  for (const auto& [name, stored] : stored_) spellings[name] = name;
  for (const auto& [name, stored] : stored_) spellings.emplace(printedName(name), name);

  NamedTensors values;
  std::set<std::string> used;
  const auto take = [&](const Node& param, const std::string& name) {
    const Stored& stored = stored_.at(name);
    checkValue({param.name, param.type}, param.loc, stored.value, stored.file);
    values[param.name] = stored.value;
    used.insert(name);
  };
  std::vector<std::string> unbound;
  for (const Value value : entry->params()) {
    const Node& param = (*entry)[value];
    if (const auto found = unsupported_.find(param.name); found != unsupported_.end()) throw Error(found->second);
    if (const auto found = spellings.find(param.name); found != spellings.end()) take(param, found->second);
  }
  // The printer also adds a counter to a name that an earlier function has used, which TVM's .params files lack.
  for (const Value value : entry->params()) {
    const Node& param = (*entry)[value];
    for (std::string stem = param.name; !values.contains(param.name) && !stem.empty();) {
      if (!std::isdigit(static_cast<unsigned char>(stem.back()))) break;
      stem.pop_back();
      const auto found = spellings.find(stem);
      if (found == spellings.end() || used.contains(found->second)) continue;
      const Stored& stored = stored_.at(found->second);
      if (stored.file.ends_with(".params") && Type::of(stored.value) == param.type) take(param, found->second);
    }
    if (!values.contains(param.name)) unbound.push_back(param.name);
  }

  if (const std::vector<Tensor> numbered = used.empty() ? numberedTensors() : std::vector<Tensor>();
      !numbered.empty()) {
    const std::string& file = stored_.begin()->second.file;
    std::vector<std::string> pairs;
    for (const Value param : matchNumberedParams(*entry, numbered, inputs_, file)) {
      const std::string name = fmt::format("p{}", pairs.size());
      take((*entry)[param], name);
      pairs.push_back(fmt::format("{} to %{}", name, (*entry)[param].name));
    }
    notes.push_back({SourceLoc::named(file), "bound by their order and types: " + listOfNames(pairs)});
  }

  std::map<std::string, std::vector<std::string>> unusedByFile;
  for (const auto& [name, stored] : stored_) {
    if (!used.contains(name)) unusedByFile[stored.file].push_back(name);
  }
  for (const auto& [file, names] : unusedByFile) {
    if (used.empty()) {
      throw error(SourceLoc::named(file), "none of its tensors has the name of a parameter: {}", listOfNames(names))
          .hint("the parameters are: " + listOfNames(unbound));
    }
    notes.push_back({SourceLoc::named(file), "not parameters of the model, and ignored: " + listOfNames(names)});
  }
  if (values.empty()) return module;
  return mapFunctions(module, [&](const FunctionRef& fn) { return fn == entry ? bindParams(*fn, values) : fn; });
}

}  // namespace irc
