#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "irc/ir/Graph.h"
#include "irc/ir/Signature.h"

namespace irc {

/// What a model's reader needs beside the file.
struct ReadOptions {
  /// The operators that the file may call.
  RegistryRef registry;
  /// Shapes by parameter name. They decide named and unknown extents.
  std::map<std::string, Shape> shapes;
  /// What named extents stand for: numbers, or themselves with a range. A name that nothing decides stays open.
  ExtentValues extents;
  /// Values that are known for some parameters. They give shapes and missing types, and an input that decides a shape
  /// is specialised on its value. The parameters stay parameters.
  NamedTensors inputs;
  /// Those of `inputs` that will have no other value, so that sizes which follow from them are fixed.
  std::set<std::string> fixedInputs = {};
  /// Where to put what a user should hear about but is no error, such as a shadowed built-in. May be null.
  std::vector<Note>* notes = nullptr;
  /// Gets the parameters of a function whose types these options decide, before its body is read, so that a caller
  /// whose read fails knows what to specialise on. A type is the empty tuple if not even its rank is known.
  std::function<void(const std::string& function, const std::vector<TensorSpec>& params)> declared = {};
};

}  // namespace irc
