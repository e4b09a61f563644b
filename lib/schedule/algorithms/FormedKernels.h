#pragma once

#include <map>
#include <memory>
#include <vector>

#include "stage/Stages.h"

namespace irc::schedule {

/// Kernels that algorithms have formed while the rest of the model is still stages. The later steps take each for
/// external code, which they leave alone.
class FormedKernels {
 public:
  /// Gives the stage that stands for `kernel`, and pins the layouts of the tensors that it shares with others.
  plan::Stage setAside(plan::Graph& graph, plan::Kernel kernel);
  /// Replaces a kernel that was made of such a stage.
  void putBack(plan::Kernel& kernel);

 private:
  std::map<std::shared_ptr<const plan::External>, plan::Kernel> kernels_;
};

}  // namespace irc::schedule
