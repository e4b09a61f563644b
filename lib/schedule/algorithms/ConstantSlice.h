#pragma once

#include <span>

#include "stage/Stages.h"
#include "te/Guarded.h"

namespace irc::schedule {

/// The result of `updates` as a formula with no reduction, if their places are constants that walk through a slice.
/// Otherwise it is undefined. `earlier` has the stages that prepare those constants.
///   result[p[k]] = x[k], with p = {2, 3, 4}   becomes   select(2 <= s && s < 5, x[s - 2], old[s])
te::Expr asSlice(const plan::Graph& graph, const te::Updates& updates, const te::Exprs& axes,
                 std::span<const plan::Stage> earlier);

}  // namespace irc::schedule
