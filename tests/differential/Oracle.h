#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "Dice.h"
#include "irc/ir/Graph.h"

namespace irc::differential {

/// Says whether outputs are right for a function and its inputs.
///
/// No fixed tolerance can: a sum in another order may cross a threshold, or be all that a subtraction leaves. So the
/// oracle runs the function again with noise wherever the numeric rules allow another rounding, and accepts in each
/// element a few times what the noise moves it by. What no noise reaches must be equal.
class Oracle {
 public:
  Oracle(const Function& fn, std::vector<Tensor> inputs);

  const std::vector<Tensor>& expected() const { return expected_; }
  /// The first difference that rounding does not explain.
  std::optional<std::string> judge(std::span<const Tensor> outputs);

 private:
  std::optional<std::string> firstDifference(std::span<const Tensor> outputs) const;
  void addNoisyRun();

  FunctionRef primitives_;
  std::vector<Tensor> inputs_;
  std::vector<Tensor> expected_;
  /// For each element of each output, how far noise has moved it so far; infinite if to or from NaN.
  std::vector<std::vector<double>> slack_;
  int runs_ = 0;
  Dice dice_{1};
};

}  // namespace irc::differential
