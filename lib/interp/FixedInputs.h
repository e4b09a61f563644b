#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <vector>

#include "irc/ir/Graph.h"

namespace irc {

/// The inputs whose values decided a shape when a function was read. The function holds for no other values, so all
/// that runs it checks them. They live in an attribute, and so outlast passes and printing.
class FixedInputs {
 public:
  /// The function attributes that record `values`, as in `SpecialisedOn=[["shape", [3, -1]]]`.
  static Attrs record(const NamedTensors& values);

  FixedInputs() = default;
  /// Leaves out the inputs that have since been bound as constants. Throws `Error` if the record is malformed.
  explicit FixedInputs(const Function& fn);

  /// Throws `Error` if one has another value among `inputs`, which must fit the function's signature.
  void check(std::span<const Tensor> inputs) const;
  /// Throws `Error` if there is any: for code that will run without this check.
  void requireNone() const;

 private:
  struct Input {
    std::string name;
    size_t position;
    Tensor value;
  };

  SourceLoc loc_;
  std::vector<Input> inputs_;
};

}  // namespace irc
