#pragma once

#include <functional>
#include <string>

#include "irc/ir/Op.h"
#include "irc/loop/Program.h"
#include "irc/target/Machine.h"

namespace irc::schedule {

struct LowerOptions {
  Machine target;
  /// Lets contractions round their operands to bfloat16, where the target has dot products for it.
  bool bfloat16 = false;
  /// Gives the code for a called function that a back end takes over, or an empty function. May be empty.
  std::function<ExternalKernel(const Function&)> external;
  /// Gets the printed stages after each step that changed them. The last is the `te` stage. May be empty.
  /// With it, each launch also gets its `stages`.
  std::function<void(const std::string& step, const std::string& text)> dump;
  Remarks* remarks = nullptr;
  Choices choices = {};
  /// The numbers of each input and output that will be a `loop::State`.
  std::vector<std::pair<int, int>> states = {};
};

/// Plans `fn`, schedules each kernel and lowers it to loops. Inputs and outputs are the tensors of the parameters and
/// of the result, tuples flattened depth first.
loop::Program lower(const Function& fn, const LowerOptions& options);

}  // namespace irc::schedule
