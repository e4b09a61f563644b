#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "Oracle.h"

namespace irc::inspect {

/// A function and inputs for it.
struct Excerpt {
  FunctionRef fn;
  Tensors inputs;
};

/// A function with a value for each node.
struct Trace {
  FunctionRef fn;
  std::vector<Tensors> values;
  /// What each node takes to interpret, as `CachingInterpreter::work` counts.
  std::vector<double> work;
  /// What the names stand for, if `fn` is open. Excerpts have these values.
  ExtentValues extents = {};

  const Tensors& result() const { return values[fn->result().id]; }

  /// Says where an excerpt ends. `depth` counts the nodes from its root.
  using IsInput = std::function<bool(Value, int depth)>;
  /// The part that computes `root` from constants, parameters, and the values that `isInput` picks.
  Excerpt excerpt(Value root, const IsInput& isInput) const;
};

/// How two values of one type differ beyond the tolerance of `irc run --expect`.
std::optional<std::string> plainDifference(const Tensors& got, const Tensors& want);

/// `fn` must have fixed extents, and call no function but the bodies of loops.
Trace traceOf(FunctionRef fn, std::span<const Tensor> inputs, CachingInterpreter& interpreter);

/// A value of a trace that a later form of its function does not give.
struct Divergence {
  Value value;
  std::string difference;
};

/// Replaces `trace` by one of `changed`, which has the same parameters and calls no function either, if both have the
/// same result but for rounding. Otherwise gives the first value of `trace` that is lost on the way to the result,
/// followed by those of its operands that are lost with no node in their place.
std::vector<Divergence> followChange(Trace& trace, FunctionRef changed, const Latitude& latitude,
                                     const std::shared_ptr<CachingInterpreter>& interpreter);

}  // namespace irc::inspect
