#pragma once

namespace irc::plan {

/// While one lives, this thread's plans leave all but the smallest derived constants, such as packed weights, to setup
/// kernels. Programs that are planned for several CPUs then share their constants.
class DeferredConstants {
 public:
  DeferredConstants();
  DeferredConstants(const DeferredConstants&) = delete;
  DeferredConstants& operator=(const DeferredConstants&) = delete;
  ~DeferredConstants();
};

}  // namespace irc::plan
