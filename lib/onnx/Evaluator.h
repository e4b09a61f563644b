#pragma once

#include <functional>
#include <string>
#include <unordered_map>
#include <vector>

#include "irc/ir/Builder.h"

namespace irc::onnx {

/// Computes values of a function while it is being built, for the shapes that depend on them.
class Evaluator {
 public:
  /// Gives the value of a parameter, or throws `Error`. `purpose` says what needs it.
  using ParamValue = std::function<Tensor(Value param, const std::string& purpose, const SourceLoc& loc)>;

  /// `operations` counts the work of all of one model's evaluators.
  Evaluator(const Builder& builder, ParamValue paramValue, double& operations)
      : builder_(builder), paramValue_(std::move(paramValue)), operations_(operations) {}

  bool dependsOnParams(Value value);
  /// `value` must be a tensor.
  Tensor evaluate(Value value, const std::string& purpose);

 private:
  /// The nodes that `root` needs, in order, down to those whose data is at hand.
  Values neededFor(Value root) const;

  const Builder& builder_;
  ParamValue paramValue_;
  double& operations_;
  std::vector<bool> dependsOnParams_;
  std::unordered_map<uint32_t, Tensor> known_;
};

}  // namespace irc::onnx
