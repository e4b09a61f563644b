#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "irc/ir/Graph.h"

namespace irc {

/// Reads a `.npy` file, or an ONNX tensor if `path` ends in `.pb`.
Tensor readTensor(const std::string& path);
/// Reads `PREFIX_0.pb`, `PREFIX_1.pb` and so on, as ONNX's test data is laid out, and gives each path with its tensor.
std::vector<std::pair<std::string, Tensor>> readTensorFolder(const std::string& folder, const std::string& prefix);

/// A model's inputs by name. Each remembers its file, for diagnostics. A later value replaces an earlier one.
class Inputs {
 public:
  /// `name` must turn out to be an input of the model.
  void add(const std::string& name, Tensor value, const std::string& file);
  /// Adds every tensor of a `.npz`, `.safetensors` or `.params` file, which may hold more than the model takes.
  void addArchive(const std::string& path);

  NamedTensors tensors() const;
  /// Throws `Error` if a value's type is not that of the input of its name.
  void checkTypes(const Function& fn) const;
  /// One tensor per input of `fn`, in order. With a `seed` those not given are random; without, they are an error.
  /// Named extents that no given input decides take their typical values.
  /// `notes`, unless null, gets the tensors that go unused.
  std::vector<Tensor> arguments(const Function& fn, std::optional<uint64_t> seed = std::nullopt,
                                std::vector<Note>* notes = nullptr) const;

 private:
  struct Given {
    Tensor value;
    std::string file;
    bool required;
  };
  std::map<std::string, Given> given_;
  /// Entries of archives that irc cannot read: an error only where the model needs one.
  std::map<std::string, Diagnostic> unsupported_;
};

}  // namespace irc
