#pragma once

#include <span>

#include "irc/ir/Signature.h"

namespace irc {

/// The values of the named extents under which `inputs` have the types of `specs`. A name gets its value from an axis
/// that it is the whole of, or the only unknown of, as in `past + 1`. Throws `Error` if there are no such values within
/// the names' ranges.
ExtentValues matchExtents(std::span<const TensorSpec> specs, std::span<const Tensor> inputs);

}  // namespace irc
