#pragma once

#include <map>
#include <memory>
#include <vector>

#include "stage/Stages.h"

namespace irc::loop {
struct Routine;
}

namespace irc::schedule {

/// Kernels that algorithms have formed while the rest of the model is still stages. The later steps take each for
/// external code, which they leave alone.
class FormedKernels {
 public:
  /// Gives the stage that stands for `kernel`, and pins the layouts of the tensors that it shares with others.
  plan::Stage setAside(plan::Graph& graph, plan::Kernel kernel);
  /// Replaces a kernel that was made of such a stage.
  void putBack(plan::Kernel& kernel);

  /// The same for a routine, which stays set aside until it is emitted.
  plan::Stage setAside(plan::Graph& graph, plan::External call, loop::Routine routine);
  /// Null unless the stage stands for one.
  std::shared_ptr<const loop::Routine> routineOf(const plan::Stage& stage) const;

 private:
  std::map<std::shared_ptr<const plan::External>, std::shared_ptr<const loop::Routine>> routines_;
  std::map<std::shared_ptr<const plan::External>, plan::Kernel> kernels_;
};

}  // namespace irc::schedule
