#pragma once

#include <set>
#include <span>
#include <string>

#include "irc/ir/Graph.h"

namespace irc {

/// Finds the parameters of `fn` that TVM's build has turned into `tensors`, which are its `p0`, `p1`... in `file`. It
/// numbers constants as it meets them on its way from the result, operands first. Gives a parameter for each tensor,
/// none of them among `inputs`. Throws `Error` unless that order and the types allow exactly one answer.
Values matchNumberedParams(const Function& fn, std::span<const Tensor> tensors, const std::set<std::string>& inputs,
                           const std::string& file);

}  // namespace irc
