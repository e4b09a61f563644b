#pragma once

#include <vector>

#include "loop/Routine.h"
#include "stage/Stages.h"

namespace irc::schedule::sorting {

/// `data` has `rows` dense rows of `length` elements. For each, `positions` gets those of the first `wanted` in order.
struct Problem {
  te::Tensor data;
  Extent rows;
  Extent length;
  Extent wanted;
  bool ascending;
  te::Tensor positions;
};

struct Launch {
  plan::External call;
  loop::Routine routine;
};

/// One kernel, whose tasks take whole rows. With several `parts`, each row is cut into that many, none of which may be
/// shorter than `wanted`, and `positions` has the first of each part in turn.
Launch sortRows(plan::Graph& graph, const Problem& problem, int64_t parts);

/// Lets threads share a long row. They deal its keys into buckets by their leading digit, and then sort the buckets.
std::vector<Launch> sortInBuckets(plan::Graph& graph, const Problem& problem);

}  // namespace irc::schedule::sorting
