#pragma once

#include "Support.h"

namespace irc::ops {

/// The type of the tensors of the first operand, a tuple, joined along the attribute `axis`.
Type inferConcatenate(const Call& call);

}  // namespace irc::ops
