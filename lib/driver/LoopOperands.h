#pragma once

#include <utility>
#include <vector>

#include "ir/Loop.h"

namespace irc {

/// Each operand of `loop` that its body gets, whole or by rows, with the body's parameter for it.
inline std::vector<std::pair<Value, Value>> loopOperands(const Node& loop) {
  const Values& params = loop.callee->params();
  const size_t first = LoopParts(loop).count ? 1 : 0;
  std::vector<std::pair<Value, Value>> pairs;
  // The body's first parameter is the number of the step.
  for (size_t i = first; i < loop.operands.size(); ++i) pairs.emplace_back(loop.operands[i], params[i - first + 1]);
  return pairs;
}

}  // namespace irc
