#pragma once

#include <optional>

#include "Site.h"

namespace irc::onnx {

/// How many of at most `most` steps a conditional loop runs, if its condition follows from constants alone, as that of
/// a `while` on a counter does. `operands` are the loop's `carried` values, then its invariant ones.
std::optional<int64_t> countSteps(const Site& site, const Function& body, const Terms& operands, size_t carried,
                                  int64_t most);

}  // namespace irc::onnx
