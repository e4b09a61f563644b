#include "irc/driver/Inputs.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "CallTensors.h"
#include "IndexInputs.h"
#include "Params.h"
#include "RandomRanges.h"
#include "Ranges.h"
#include "irc/ir/Builder.h"
#include "irc/support/Random.h"
#include "irc/support/TensorFile.h"
#include "onnx/Importer.h"
#include "support/Files.h"

namespace irc {
namespace {

/// The parameter that holds each of the function's input tensors.
Values ownersOfInputs(const Function& fn) {
  Values owners;
  for (const Value param : fn.params()) owners.insert(owners.end(), fn[param].type.leaves().size(), param);
  return owners;
}

/// What the operators suggest for the parameters' values.
struct Suggestions {
  std::map<Value, RealRange> ranges;
  std::map<Value, int64_t> indexBounds;
};

Suggestions suggestionsOf(const Function& fn, const ExtentValues& extents) {
  const FunctionRef unowned(FunctionRef(), &fn);
  try {
    const FunctionRef sized = extents.empty() ? unowned : bindExtents(unowned, extents);
    return {randomRanges(*sized), indexInputBounds(*sized)};
  } catch (const OpenExtent&) {
    return {};  // Compiling will say what needs that extent.
  }
}

}  // namespace

Tensor readTensor(const std::string& path) { return hasExtension(path, ".pb") ? readOnnxTensor(path) : readNpy(path); }

std::vector<std::pair<std::string, Tensor>> readTensorFolder(const std::string& folder, const std::string& prefix) {
  std::vector<std::pair<std::string, Tensor>> tensors;
  while (true) {
    const std::string path =
        fmt::format("{}{}{}_{}.pb", folder, folder.ends_with('/') ? "" : "/", prefix, tensors.size());
    if (access(path.c_str(), F_OK) != 0) return tensors;
    tensors.emplace_back(path, readOnnxTensor(path));
  }
}

void Inputs::add(const std::string& name, Tensor value, const std::string& file) {
  given_[name] = {std::move(value), file, true};
}

void Inputs::addArchive(const std::string& path) {
  TensorArchive archive = readArchive(path);
  for (auto& [name, value] : archive.tensors) given_[name] = {std::move(value), path, false};
  unsupported_.merge(archive.unsupported);
}

NamedTensors Inputs::tensors() const {
  NamedTensors values;
  for (const auto& [name, given] : given_) values[name] = given.value;
  return values;
}

void Inputs::checkTypes(const Function& fn) const {
  const std::vector<TensorSpec> specs = Signature::of(fn).inputs;
  const Values owners = ownersOfInputs(fn);
  for (size_t i = 0; i < specs.size(); ++i) {
    const auto found = given_.find(specs[i].name);
    if (found != given_.end()) checkValue(specs[i], fn[owners[i]].loc, found->second.value, found->second.file);
    if (found == given_.end() && unsupported_.contains(specs[i].name)) throw Error(unsupported_.at(specs[i].name));
  }
}

std::vector<Tensor> Inputs::arguments(const Function& fn, std::optional<uint64_t> seed,
                                      std::vector<Note>* notes) const {
  checkTypes(fn);
  const std::vector<TensorSpec> specs = Signature::of(fn).inputs;
  const Values owners = ownersOfInputs(fn);
  const std::vector<std::string> names = namesOf(specs);
  const std::set<std::string> known(names.begin(), names.end());

  std::map<std::string, std::vector<std::string>> unusedByFile;
  for (const auto& [name, given] : given_) {
    if (known.contains(name)) continue;
    if (given.required) {
      const std::optional<std::string> nearest = nearestName(name, names);
      throw error(SourceLoc::named(given.file), "the model has no input named '{}'", name)
          .hint(nearest ? fmt::format("did you mean '{}'?", *nearest) : "its inputs are: " + listOfNames(names));
    }
    unusedByFile[given.file].push_back(name);
  }

  const bool makesSomeUp = seed && !std::ranges::all_of(names, [&](const auto& name) { return given_.contains(name); });
  const StateNames state = stateNamesOf(fn);
  ExtentValues extents = extentsKnownFrom(specs, tensors());
  for (const auto& [name, extent] : extentsOfState(specs, state)) extents.emplace(name, extent.min());
  extents = typicalValues(fn, extents);
  const auto [ranges, indexBounds] = makesSomeUp ? suggestionsOf(fn, extents) : Suggestions();
  std::vector<Tensor> values;
  for (size_t i = 0; i < specs.size(); ++i) {
    const std::string& name = specs[i].name;
    const Type type = specs[i].type.with(extents);
    if (const auto found = given_.find(name); found != given_.end()) {
      values.push_back(found->second.value);
    } else if (namesInput(state, name)) {
      values.push_back(initialState(specs[i], extents));
    } else if (seed && ranges.contains(owners[i])) {
      const auto [low, high] = ranges.at(owners[i]);
      values.push_back(randomTensor(type.dtype(), type.shape(), *seed + i, low, high));
    } else if (isInteger(type.dtype()) && indexBounds.contains(owners[i])) {
      values.push_back(randomTensor(type.dtype(), type.shape(), *seed + i, 0, indexBounds.at(owners[i])));
    } else if (seed) {
      values.push_back(randomTensor(type.dtype(), type.shape(), *seed + i));
    } else {
      Error missing =
          error(fn[owners[i]].loc, "the input %{}, of type {}, is missing", name, specs[i].type)
              .hint(fmt::format("give it with --input {}=FILE.npy or --inputs FILE.npz, or use --random", name));
      if (unusedByFile.empty()) throw Error(std::move(missing));
      throw std::move(missing).note(SourceLoc::named(unusedByFile.begin()->first),
                                    "it holds these other names: " + listOfNames(unusedByFile.begin()->second));
    }
  }
  if (notes) {
    for (const auto& [file, extra] : unusedByFile) {
      notes->push_back({SourceLoc::named(file), "not inputs of the model, and ignored: " + listOfNames(extra)});
    }
  }
  return values;
}

}  // namespace irc
