#pragma once

#include <span>
#include <vector>

#include "Convolution.h"
#include "plan/quantized/IntegerContraction.h"

namespace irc::schedule {

/// A size of tile, and how its transformed operands are multiplied.
struct WinogradForm {
  int outputs;
  Dot dot;
  /// For bytes, which are unsigned: what is added to the transformed input at each point.
  Shape shifts = {};
};

/// The exact forms that may beat a direct integer convolution. Operands of a few bits still fit in bytes after the
/// transforms; others need 16 bits. `earlier` has the stages that prepare the weights.
std::vector<WinogradForm> integerForms(const Graph& graph, const Convolution& conv, const IntegerContraction& integers,
                                       std::span<const Stage> earlier);

}  // namespace irc::schedule
