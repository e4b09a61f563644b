#pragma once

#include <optional>

#include "schedule/Decider.h"
#include "stage/Accesses.h"
#include "stage/Contractions.h"

namespace irc::schedule {

/// A contraction of constant weights with a window that moves one step at a time: 3x3, or a line of any length.
struct Convolution {
  Contraction contraction;
  te::Expr load;
  /// The stored value that stands for zero.
  int64_t zero;
  te::Exprs positions;
  te::Exprs taps;
  te::Expr channel;
  /// The other spatial axes, without the column.
  te::Exprs others;
  /// What is summed after the transforms: the channel, and before it the taps of a third dimension, if there is one.
  te::Exprs summed = {};
  /// Of `load`: that dimension, each of whose planes is transformed once.
  std::optional<size_t> depth = {};
  /// Of a line: the distance between its taps.
  int64_t dilation = 1;

  bool isLine() const { return positions.size() == 1; }
};

std::optional<Convolution> asConvolution(const Graph& graph, const Stage& stage, const Contraction& contraction,
                                         const PaddedLoad& read, int64_t zero);

}  // namespace irc::schedule
