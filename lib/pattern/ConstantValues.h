#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "irc/ir/Graph.h"

namespace irc {

/// The values of a function that depend on constants alone, computed when asked for. With it, a pass finds the same
/// parameters before constant folding as after.
class ConstantValues {
 public:
  explicit ConstantValues(const Function& fn);

  /// Null if `value` is not constant, or is computed from large tensors. Lives as long as this.
  const Tensor* tensor(Value value);
  /// Of a constant with one element.
  std::optional<double> scalar(Value value);

 private:
  const Function& fn_;
  std::vector<bool> computable_;
  std::unordered_map<uint32_t, Tensor> computed_;
};

}  // namespace irc
