#pragma once

#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "CompiledModel.h"

namespace irc {

/// Compiles a model with open extents for each set of input shapes, and keeps those that were used last.
class Specialiser {
 public:
  using Compile = std::function<CompiledModel(const std::map<std::string, Shape>& shapes)>;

  Specialiser(std::vector<std::string> inputNames, Compile compile, size_t capacity);

  const std::vector<std::string>& inputNames() const { return inputNames_; }
  std::shared_ptr<const LoadedModel> modelFor(std::span<const Tensor> inputs);

 private:
  struct Entry {
    std::vector<Shape> shapes;
    std::shared_ptr<const LoadedModel> model;
  };

  std::shared_ptr<const LoadedModel> find(std::span<const Tensor> inputs);
  void shareWeights(CompiledModel& model);

  std::vector<std::string> inputNames_;
  Compile compile_;
  size_t capacity_;
  /// Held while compiling, which calls on known shapes do not wait for.
  std::mutex compiling_;
  std::mutex entriesMutex_;
  /// The most recently used first.
  std::list<Entry> entries_;
};

}  // namespace irc
