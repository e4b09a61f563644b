#include "irc/driver/Inputs.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <set>

#include "IndexInputs.h"
#include "Params.h"
#include "RandomRanges.h"
#include "irc/driver/Executable.h"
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
  std::vector<std::string> names;
  for (const TensorSpec& spec : specs) names.push_back(spec.name);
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
  const std::map<Value, RealRange> ranges = makesSomeUp ? randomRanges(fn) : std::map<Value, RealRange>();
  const std::map<Value, int64_t> indexBounds = makesSomeUp ? indexInputBounds(fn) : std::map<Value, int64_t>();
  std::vector<Tensor> values;
  for (size_t i = 0; i < specs.size(); ++i) {
    const auto& [name, type] = specs[i];
    if (const auto found = given_.find(name); found != given_.end()) {
      values.push_back(found->second.value);
    } else if (seed && ranges.contains(owners[i])) {
      const auto [low, high] = ranges.at(owners[i]);
      values.push_back(randomTensor(type.dtype(), type.shape(), *seed + i, low, high));
    } else if (isInteger(type.dtype()) && indexBounds.contains(owners[i])) {
      values.push_back(randomTensor(type.dtype(), type.shape(), *seed + i, 0, indexBounds.at(owners[i])));
    } else if (seed) {
      values.push_back(randomTensor(type.dtype(), type.shape(), *seed + i));
    } else {
      Error missing =
          error(fn[owners[i]].loc, "the input %{}, of type {}, is missing", name, type)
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
