#pragma once

#include <map>
#include <string>
#include <vector>

#include "ExtentNames.h"
#include "Model.h"
#include "ir/ReadOptions.h"

namespace irc::onnx {

/// Decides the types of the model's inputs from their declarations and from what the user gave.
class InputTypes {
 public:
  InputTypes(const Model& model, const ReadOptions& options, ExtentNames& names);

  /// The empty tuple if not even the rank is known.
  Type of(const Port& port) const;
  const Tensor* givenValue(const Port& port) const;

 private:
  void nameDimensions(const Graph& graph, ExtentNames& names);
  /// Those of `ReadOptions::extents`, and the shapes of one number that are given for the name of an extent.
  ExtentValues givenExtents(const Graph& graph) const;
  const Shape* givenShape(const Port& port) const;
  void learn(const Port& port, const Shape& given);

  SourceLoc loc_;
  const ReadOptions& options_;
  /// By input, the name of each axis; empty where it is a number.
  std::map<const Port*, std::vector<std::string>> names_;
  ExtentValues decided_;
  /// The given extents that no input's shape overrides. They hold whatever the inputs' values are.
  ExtentValues chosen_;
};

void requireTensor(const Port& port, std::string_view role, const SourceLoc& loc);

}  // namespace irc::onnx
