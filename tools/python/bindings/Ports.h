#pragma once

#include "Arrays.h"
#include "irc/ir/Signature.h"

namespace irc::python {

/// A model's inputs, to which it matches the arguments of a Python call.
class Ports {
 public:
  /// A type that is no tensor is unknown.
  explicit Ports(std::vector<TensorSpec> inputs) : inputs_(std::move(inputs)) {}

  /// One array for each input, in order. Throws `Error` for one that is missing, unknown or given twice.
  Arrays arguments(const nb::tuple& positional, const nb::dict& named) const;

 private:
  std::vector<std::string> names() const;
  void requireKnown(const nb::dict& named, size_t positional) const;

  std::vector<TensorSpec> inputs_;
};

/// The only output, or a tuple of them.
nb::object resultOf(const Arrays& arguments, std::vector<Tensor> outputs);
nb::dict typesByName(const std::vector<TensorSpec>& specs);

}  // namespace irc::python
