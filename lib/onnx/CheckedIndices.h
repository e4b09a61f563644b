#pragma once

#include "Site.h"

namespace irc::onnx {

enum class Negative : uint8_t { CountsFromEnd, IsError };

/// `indices` counted from the front. One outside its axis is an error at the node: at once if `indices` is a constant,
/// else when they are computed. `extents` has one entry, or one for each position along the last axis of `indices`.
Term checkedIndices(const Site& site, const Term& indices, const Shape& extents,
                    Negative negative = Negative::CountsFromEnd);

/// ONNX runs one branch of an `If`, and irc computes both. So this gives each check in a branch the index 0 wherever
/// that branch is not taken.
FunctionRef confineChecksToBranches(const FunctionRef& fn);

}  // namespace irc::onnx
