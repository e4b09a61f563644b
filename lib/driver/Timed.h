#pragma once

#include <chrono>
#include <string>

#include "irc/driver/Compiler.h"
#include "support/Polling.h"
#include "support/Process.h"

namespace irc {

/// Returns `work()`, as a part of the compiler's work, from which no `OpenExtent` escapes.
template <typename Work>
auto compilerStep(const Work& work) {
  const CompilerStep scope;
  try {
    return work();
  } catch (const OpenExtent& cause) {
    throw NeedsFixedExtent(cause);
  }
}

/// The same for a step with a name, and tells the observer how long it took.
template <typename Work>
auto timed(const Observer& observer, const std::string& step, const Work& work) {
  const Polling polling(observer.poll);
  pollForStop();
  if (observer.start) observer.start(step);
  const auto start = std::chrono::steady_clock::now();
  auto result = compilerStep(work);
  const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
  if (observer.time) observer.time(step, elapsed.count());
  return result;
}

}  // namespace irc
