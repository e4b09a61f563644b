#pragma once

namespace irc {

/// While one lives, the models that its thread calls run on the process's OpenMP threads instead of irc's own. Use it
/// between calls of a library such as PyTorch: the idle threads of two pools would spin on the same cores.
///
/// It does nothing without an OpenMP runtime among the global symbols, in a forked child, or for a model that has more
/// threads than OpenMP.
class OnOpenMpThreads {
 public:
  OnOpenMpThreads();
  OnOpenMpThreads(const OnOpenMpThreads&) = delete;
  OnOpenMpThreads& operator=(const OnOpenMpThreads&) = delete;
  ~OnOpenMpThreads();

 private:
  bool wasOn_;
};

}  // namespace irc
