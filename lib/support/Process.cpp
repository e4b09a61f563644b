#include "Process.h"

#include <pthread.h>

#include <atomic>

namespace irc {
namespace {

/// A fork holds this while it waits, so that new delays cannot starve it.
std::mutex forkGate;
std::atomic<int> delayingThreads = 0;
thread_local int ownDelays = 0;

void stopDelaying() {
  --delayingThreads;
  delayingThreads.notify_all();
}

void beforeFork() {
  // A user's pass may fork, and must not wait for itself.
  if (ownDelays > 0) stopDelaying();
  forkGate.lock();
  while (const int count = delayingThreads) delayingThreads.wait(count);
  forkSafeMutex().lock();
}

void afterFork() {
  forkSafeMutex().unlock();
  if (ownDelays > 0) ++delayingThreads;
  forkGate.unlock();
}

__attribute__((constructor)) void watchForks() { pthread_atfork(beforeFork, afterFork, afterFork); }

}  // namespace

DefaultFloatMode::DefaultFloatMode() {
  std::fegetenv(&callers_);
  std::fesetenv(FE_DFL_ENV);
}

DefaultFloatMode::~DefaultFloatMode() { std::fesetenv(&callers_); }

ForkDelay::ForkDelay() {
  if (ownDelays++ > 0) return;
  const std::lock_guard lock(forkGate);
  ++delayingThreads;
}

ForkDelay::~ForkDelay() {
  if (--ownDelays == 0) stopDelaying();
}

std::mutex& forkSafeMutex() {
  static constinit std::mutex mutex;
  return mutex;
}

InterruptDelay::InterruptDelay() {
  sigset_t interrupts;
  sigemptyset(&interrupts);
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGTERM}) sigaddset(&interrupts, signal);
  pthread_sigmask(SIG_BLOCK, &interrupts, &callers_);
}

InterruptDelay::~InterruptDelay() { pthread_sigmask(SIG_SETMASK, &callers_, nullptr); }

}  // namespace irc
