#pragma once

#include "irc/driver/Compiler.h"

namespace irc {

/// What the `shapes` and `extents` of `options`, and the tensors in `known`, make of the named extents in the inputs of
/// `fn`. Throws `Error` for a name that `fn` lacks, or a value that it cannot take.
ExtentValues givenExtents(const Function& fn, const LoadOptions& options, const NamedTensors& known);

}  // namespace irc
