#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "CachingInterpreter.h"

namespace irc::inspect {

/// How much more than the numeric rules an `Oracle` allows.
struct Latitude {
  /// Every float operation may round another way, as after an algebraic rewrite.
  bool anyRounding = false;
  /// The operands of sums may be rounded to bfloat16.
  bool bfloat16 = false;
  /// How far an integer may be off.
  int integerSteps = 0;
};

/// Says whether outputs are right for a function and its inputs.
///
/// No fixed tolerance can: a sum in another order may cross a threshold, or be all that a subtraction leaves. So the
/// oracle runs the function again with noise wherever the numeric rules allow another rounding, and accepts in each
/// element a few times what the noise moves it by. What no noise reaches must be equal. A divisor that the noise
/// carries past zero may be zero, so its quotient may be anything.
class Oracle {
 public:
  Oracle(const Function& fn, Tensors inputs, const Latitude& latitude = {},
         std::shared_ptr<CachingInterpreter> interpreter = std::make_shared<CachingInterpreter>());

  const Tensors& expected() const { return sides_.front().result(); }
  /// Also allows for the rounding in `fn`, another way to compute outputs of the same types.
  void allowRoundingOf(const Function& fn, Tensors inputs);
  /// The first output with a difference that rounding does not explain, and its worst element.
  std::optional<std::string> judge(std::span<const Tensor> outputs);

 private:
  struct Difference {
    std::string text;
    /// Whether noise explains all but a tenth of the elements that differ.
    bool isRemnant;
  };

  struct Side {
    FunctionRef primitives;
    Tensors inputs;
    /// The value of each node.
    std::vector<Tensors> exact;

    const Tensors& result() const { return exact[primitives->result().id]; }
  };

  std::optional<Difference> firstDifference(std::span<const Tensor> outputs) const;
  void addNoisyRun();

  Latitude latitude_;
  std::shared_ptr<CachingInterpreter> interpreter_;
  std::vector<Side> sides_;
  /// For each element of each output, how far noise has moved it so far; infinite if to or from NaN.
  std::vector<std::vector<double>> slack_;
  int runs_ = 0;
};

}  // namespace irc::inspect
