#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "irc/ir/Graph.h"
#include "irc/te/Expr.h"

namespace irc::inspect {

/// A value's tensors, tuples flattened depth first.
using Tensors = std::vector<Tensor>;

/// The value of each node of `fn`. `step` gives that of each node but a parameter, from the values of its operands.
std::vector<Tensors> valuesOf(const Function& fn, std::span<const Tensor> inputs,
                              const std::function<Tensors(Value, const Tensors& operands)>& step);

/// The interpreter, with a memory for costly results, so that many similar graphs take little longer than one.
class CachingInterpreter {
 public:
  explicit CachingInterpreter(int threads = 1) : threads_(threads) {}

  Tensors run(const Function& fn, std::span<const Tensor> inputs);
  /// One node of `fn` that is no parameter. Without `remember`, its result is not worth keeping.
  Tensors evaluate(const Function& fn, Value value, const Tensors& operands, bool remember = true);
  /// The elements and terms of reductions that were asked for so far, remembered or not.
  double work() const { return work_; }

 private:
  int threads_;
  double work_ = 0;
  std::unordered_map<std::string, Tensor> results_;
};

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
/// element a few times what the noise moves it by. What no noise reaches must be equal.
class Oracle {
 public:
  Oracle(const Function& fn, Tensors inputs, const Latitude& latitude = {},
         std::shared_ptr<CachingInterpreter> interpreter = std::make_shared<CachingInterpreter>());

  const Tensors& expected() const { return sides_.front().exact; }
  /// Also allows for the rounding in `fn`, another way to compute outputs of the same types.
  void allowRoundingOf(const Function& fn, Tensors inputs);
  /// The first output with a difference that rounding does not explain, and its worst element.
  std::optional<std::string> judge(std::span<const Tensor> outputs);

 private:
  struct Side {
    FunctionRef primitives;
    Tensors inputs;
    Tensors exact;
  };

  std::optional<std::string> firstDifference(std::span<const Tensor> outputs) const;
  void addNoisyRun();

  Latitude latitude_;
  std::shared_ptr<CachingInterpreter> interpreter_;
  std::vector<Side> sides_;
  /// For each element of each output, how far noise has moved it so far; infinite if to or from NaN.
  std::vector<std::vector<double>> slack_;
  int runs_ = 0;
};

}  // namespace irc::inspect
