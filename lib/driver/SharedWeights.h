#pragma once

#include <span>

#include "irc/support/Tensor.h"

namespace irc {

/// In memory of its own.
Tensor copyOf(const Tensor& tensor);

/// Replaces each of `weights` that has the bytes of one in `held` by that one. They are compared by their bytes, since
/// it is the schedules that decide whether two compiles pack a weight alike.
void shareWeights(std::span<Tensor> weights, std::span<const Tensor> held);

}  // namespace irc
