#pragma once

#include <map>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "irc/driver/Compiler.h"
#include "support/FileSnapshot.h"

namespace irc {

/// The first few of `names`, with commas.
std::string listOfNames(std::span<const std::string> names);
std::vector<std::string> namesOf(std::span<const TensorSpec> specs);
/// The entries of `given` that have these names. Throws `Error` if one is missing.
std::vector<Tensor> inputsNamed(std::span<const std::string> names, const NamedTensors& given);

/// Throws an `Error` that names `file`, the parameter and both types, unless `value` can have the parameter's type.
void checkValue(const TensorSpec& param, const SourceLoc& declared, const Tensor& value, const std::string& file);

/// The tensors of the files given with `--params`, and those given in memory.
class ParamFiles {
 public:
  ParamFiles(const LoadOptions& options, FileSnapshot& files);

  bool empty() const { return stored_.empty() && unsupported_.empty(); }
  /// Adds each tensor under the names that a dump may know it by, so that it can give its parameter a type.
  void offerTo(NamedTensors& values) const;
  /// Makes constants of the parameters of `entry` that the files name. `notes` gets the tensors that go unused.
  Module bind(const Module& module, const FunctionRef& entry, std::vector<Note>& notes) const;

 private:
  struct Stored {
    Tensor value;
    std::string file;
  };

  /// The tensors in order, if they are those of one `.params` file and are called `p0`, `p1`...; else none.
  std::vector<Tensor> numberedTensors() const;

  std::map<std::string, Stored> stored_;
  /// The parameters that have been given a value or a shape, and so are no weights.
  std::set<std::string> inputs_;
  /// An error only where a parameter has the name.
  std::map<std::string, Diagnostic> unsupported_;
};

}  // namespace irc
