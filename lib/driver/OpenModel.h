#pragma once

#include <sys/types.h>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "CompiledModel.h"
#include "ModelSource.h"
#include "State.h"
#include "irc/driver/Compiler.h"

namespace irc {

/// Tells the user that a model specialises, for this reason.
Note specialisingNote(const Note& reason);

/// A model whose inputs have open extents, and the code that its calls have needed. As a rule that is one variant, for
/// generous ranges. A model that needs the values of some extents gets a variant for each, and a call that the open
/// module does not hold for gets one for its shapes alone.
class OpenModel {
 public:
  /// Where the module comes from, for the calls that need it read again.
  struct Origin {
    std::unique_ptr<ModelSource> source;
    LoadOptions options;
  };

  /// `origin` may be empty. Compiles at once if every named extent has a range.
  OpenModel(Compiler compiler, Module module, Origin origin);
  /// For a model that cannot be read with all of its extents open.
  OpenModel(Compiler compiler, Origin origin);

  /// As declared. A type is the empty tuple if its rank is open.
  const std::vector<TensorSpec>& inputs() const { return signature_.inputs; }
  const StateNames& stateNames() const { return stateNames_; }
  /// Null if the model cannot be read with all of its extents open.
  const Signature* signature() const { return isReadable_ ? &signature_ : nullptr; }

  std::shared_ptr<const LoadedModel> modelFor(std::span<const Tensor> inputs);
  /// The variant that was used last; null if there is none.
  std::shared_ptr<const LoadedModel> latest() const;
  int compileCount() const { return compileCount_; }

 private:
  struct Variant {
    /// What it has in place of each named extent. Empty if it is for one set of shapes.
    ExtentValues extents;
    std::shared_ptr<const LoadedModel> model;
    /// A reading of `clock_`.
    mutable std::atomic<uint64_t> lastUse;
  };
  using Variants = std::vector<std::shared_ptr<const Variant>>;

  /// Free in a forked child, where the thread that held it does not exist.
  class ProcessLock {
   public:
    void lock();
    void unlock();

   private:
    std::atomic<pid_t> holder_ = 0;
  };

  void start();
  std::shared_ptr<const Variants> variants() const;
  std::shared_ptr<const LoadedModel> find(std::span<const Tensor> inputs);
  bool hasVariantFor(const ExtentValues& values) const;
  void compileForRanges(const ExtentValues& seen);
  void tryCompileForRanges(const ExtentValues& seen);
  bool fix(const std::vector<std::string>& names, const Note& reason);
  Module read(const ExtentValues& values, std::span<const Tensor> shapes = {}) const;
  Module moduleForOneCall(const ExtentValues& values) const;
  CompiledModel compile(Module module, const std::function<void()>& beforePacking = {}) const;
  std::shared_ptr<const LoadedModel> add(ExtentValues extents, CompiledModel compiled);

  const Compiler compiler_;
  Signature signature_;
  StateNames stateNames_;
  bool isReadable_;
  std::atomic<int> compileCount_ = 0;
  std::atomic<uint64_t> clock_ = 0;
  const std::shared_ptr<uint64_t> earlierCalls_ = std::make_shared<uint64_t>();
  /// Replaced as a whole, under `forkSafeMutex`, so that calls search it without a lock.
  std::shared_ptr<const Variants> variants_ = std::make_shared<const Variants>();

  /// Held while compiling, which calls that have their code do not wait for. It guards the members below.
  ProcessLock compiling_;
  Origin origin_;
  /// Absent if it cannot be read, or once its weights have made room for their packed forms.
  std::optional<Module> module_;
  ExtentValues ranges_;
  /// The named extents that the model needs the values of.
  std::set<std::string> fixed_;
};

}  // namespace irc
