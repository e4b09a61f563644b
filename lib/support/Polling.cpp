#include "Polling.h"

#include <chrono>

namespace irc {
namespace {

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds kBetweenChecks(20);

thread_local const std::function<void()>* currentCheck = nullptr;
thread_local Clock::time_point lastCheck;

}  // namespace

Polling::Polling(const std::function<void()>& check) : outer_(currentCheck) {
  if (!check) return;
  check();  // At once, so that no step begins after a stop was asked for.
  lastCheck = Clock::now();
  currentCheck = &check;
}

Polling::~Polling() { currentCheck = outer_; }

void pollForStop() {
  if (currentCheck == nullptr || Clock::now() - lastCheck < kBetweenChecks) return;
  (*currentCheck)();
  lastCheck = Clock::now();
}

}  // namespace irc
