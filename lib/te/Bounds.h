#pragma once

#include "irc/te/Expr.h"

namespace irc::te {

/// Makes every read in `body` safe. An index that depends on data is clamped to its axis. Any other must be provably
/// inside its tensor, given the axes' extents and the conditions of the selects around it; otherwise this throws an
/// `Error`, with no location, that names the tensor and shows the index's range.
Expr checkReads(const Expr& body);

}  // namespace irc::te
