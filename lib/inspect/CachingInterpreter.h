#pragma once

#include <functional>
#include <span>
#include <string>
#include <string_view>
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

  /// The value of each node.
  std::vector<Tensors> run(const Function& fn, std::span<const Tensor> inputs);
  /// One node of `fn` that is no parameter. Without `remember`, its result is not worth keeping.
  Tensors evaluate(const Function& fn, Value value, const Tensors& operands, bool remember = true);
  /// A tensor expression that is derived from that of `node`, in the way that `part` names; "" is that one itself.
  Tensor evaluatePart(const Node& node, std::string_view part, const te::Compute& compute, const Tensors& operands,
                      bool remember);
  /// The elements and terms of reductions that were asked for so far, remembered or not.
  double work() const { return work_; }

 private:
  int threads_;
  double work_ = 0;
  std::unordered_map<std::string, Tensor> results_;
};

}  // namespace irc::inspect
