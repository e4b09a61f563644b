#pragma once

#include <sys/types.h>

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <memory>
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

  /// Free in a forked child, where the thread that held it does not exist.
  class ProcessLock {
   public:
    void lock();
    void unlock();

   private:
    std::atomic<pid_t> holder_ = 0;
  };

  std::shared_ptr<const LoadedModel> find(std::span<const Tensor> inputs);
  void shareWeights(CompiledModel& model);

  std::vector<std::string> inputNames_;
  Compile compile_;
  size_t capacity_;
  /// Held while compiling, which calls on known shapes do not wait for.
  ProcessLock compiling_;
  /// The most recently used first, under `forkSafeMutex`.
  std::list<Entry> entries_;
};

}  // namespace irc
