#pragma once

#include <functional>

namespace irc {

/// While one lives, `pollForStop` on its thread calls `check`, which may throw to stop the work in hand.
class Polling {
 public:
  /// An empty `check` leaves the enclosing scope's in force.
  explicit Polling(const std::function<void()>& check);
  Polling(const Polling&) = delete;
  Polling& operator=(const Polling&) = delete;
  ~Polling();

 private:
  const std::function<void()>* outer_;
};

/// Long work calls this between its parts. It is cheap, since it checks only every few milliseconds.
void pollForStop();

}  // namespace irc
