#pragma once

#include <string>
#include <vector>

#include "ComputeGradient.h"

namespace irc::grad {

/// A loop that keeps the values with which each step started, so that another can take the steps backwards.
class RecordedLoop {
 public:
  /// Adds `loop`, whose operands are values of `builder`. The data must not decide its number of steps.
  RecordedLoop(Builder& builder, Node loop);

  /// What the loop would have given.
  Value value() const { return value_; }

  /// Adds the backward loop. `incoming` has an entry for each field of the value; `varies` and the result have one for
  /// each operand.
  Gradients gradients(DerivedOps& ops, const Gradients& incoming, const std::vector<bool>& varies) const;

 private:
  Builder& builder_;
  Node loop_;
  Value value_;
  /// The stacks of the steps' numbers and of each carried value.
  Values records_;
};

}  // namespace irc::grad
