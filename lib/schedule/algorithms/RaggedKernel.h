#pragma once

#include "stage/Stages.h"

namespace irc::schedule {

/// The kernel for a `store` whose value has one reduction over `step`, with a range that data gives for each point of
/// `rows`. A tile is a part of one row, so that it can run for that range alone: see loop/RaggedReduction.cpp.
plan::Kernel raggedKernel(const plan::Stage& user, const plan::Store& store, const te::Exprs& rows,
                          const te::Exprs& columns, const te::Expr& step);

}  // namespace irc::schedule
