#pragma once

#include <span>

#include "irc/te/Expr.h"

namespace irc::interp {

/// Evaluates a compute that holds a long sort, which as it is written takes cubic time. Undefined for any other.
Tensor evaluateWithSort(const te::Compute& compute, std::span<const Tensor> inputs, int threads);

}  // namespace irc::interp
