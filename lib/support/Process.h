#pragma once

#include <cfenv>
#include <csignal>
#include <mutex>

/// What irc needs of the process that it runs in, for the length of a scope.
namespace irc {

/// This thread rounds to nearest, keeps subnormal numbers and traps nothing. Threads that it starts inherit that.
class DefaultFloatMode {
 public:
  DefaultFloatMode();
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;
  ~DefaultFloatMode();

 private:
  std::fenv_t callers_{};
};

/// A `fork` on another thread waits. The child would inherit the locks that this thread holds, LLVM's among them, with
/// nobody to release them. These scopes may nest, and many threads may be in one.
class ForkDelay {
 public:
  ForkDelay();
  ForkDelay(const ForkDelay&) = delete;
  ForkDelay& operator=(const ForkDelay&) = delete;
  ~ForkDelay();
};

/// What all of the compiler's work runs under.
struct CompilerStep {
  DefaultFloatMode floatMode;
  ForkDelay forkDelay;
};

/// A mutex that is free in a forked child. The whole process shares it, so hold it briefly and start no `ForkDelay`.
std::mutex& forkSafeMutex();

/// This thread takes no signal that asks the process to end, such as Ctrl-C, until its temporary files are gone.
class InterruptDelay {
 public:
  InterruptDelay();
  InterruptDelay(const InterruptDelay&) = delete;
  InterruptDelay& operator=(const InterruptDelay&) = delete;
  ~InterruptDelay();

 private:
  sigset_t callers_{};
};

}  // namespace irc
