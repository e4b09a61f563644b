#pragma once

#include <span>
#include <string>
#include <vector>

#include "irc/te/Expr.h"

namespace irc::te {

/// Makes every read in `body` safe. An index that depends on data is clamped to its axis. Any other must be provably
/// inside its tensor, given the axes' extents and the conditions of the selects around it; otherwise this throws an
/// `Error`, with no location, that names the tensor and shows the index's range.
///
/// With open extents the proof covers every call in which the `given` conditions hold. Where there is none, but the
/// read may be sound, this throws `OpenExtent`.
Expr checkReads(const Expr& body, std::span<const Condition> given = {});

struct ReadCondition {
  Condition condition;
  /// What is wrong if it fails.
  std::string message;
};
/// What `checkReads` must be given beside `given`, such as `1 <= N` for `%x[N - 1]`. Throws as that does.
std::vector<ReadCondition> conditionsOfReads(const Expr& body, std::span<const Condition> given);

/// For an open expression: names all the extents in it.
OpenExtent needsFixedExtents(const Expr& e);

}  // namespace irc::te
