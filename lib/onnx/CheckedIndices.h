#pragma once

#include "Site.h"

namespace irc::onnx {

enum class Negative : uint8_t { CountsFromEnd, IsError };

/// `indices` counted from the front. One outside its axis is an error at the node: at once if `indices` is a constant,
/// else when they are computed. `extents` has one entry, or one for each position along the last axis of `indices`.
Term checkedIndices(const Site& site, const Term& indices, const Extents& extents,
                    Negative negative = Negative::CountsFromEnd);

}  // namespace irc::onnx
