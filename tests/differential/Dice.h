#pragma once

#include <cstdint>
#include <initializer_list>
#include <random>
#include <vector>

namespace irc::differential {

/// Random choices that depend on the seed alone. The standard distributions differ between libraries.
class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  /// From `low` to `high`, both included.
  int64_t between(int64_t low, int64_t high) { return low + static_cast<int64_t>(engine_() % (high - low + 1)); }
  int64_t below(size_t count) { return between(0, static_cast<int64_t>(count) - 1); }
  double real(double low, double high) { return low + (high - low) * static_cast<double>(engine_() >> 11) * 0x1p-53; }
  bool chance(int percent) { return below(100) < percent; }
  int64_t bits() { return static_cast<int64_t>(engine_()); }

  template <typename T>
  T oneOf(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  template <typename T>
  T oneOf(const std::vector<T>& choices) {
    return choices[below(choices.size())];
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace irc::differential
