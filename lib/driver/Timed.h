#pragma once

#include <chrono>
#include <string>

#include "irc/driver/Compiler.h"
#include "support/Process.h"

namespace irc {

/// Returns `work()`, as one step of the compiler, and tells the observer how long it took.
template <typename Work>
auto timed(const Observer& observer, const std::string& step, const Work& work) {
  if (observer.start) observer.start(step);
  const auto start = std::chrono::steady_clock::now();
  auto result = [&] {
    const CompilerStep scope;
    return work();
  }();
  const std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
  if (observer.time) observer.time(step, elapsed.count());
  return result;
}

}  // namespace irc
