#pragma once

#include <cstdint>
#include <vector>

#include "irc/ir/Graph.h"

namespace irc::differential {

/// A module whose only function is `main`, and a value for each of its parameters. Open extents have the
/// largest values that are tried.
struct Case {
  Module module;
  std::vector<Tensor> inputs;

  const Function& main() const { return *module.functions.back(); }
};

/// The elements of `whole` at the lowest indices. Where `shape` is the larger, they repeat.
Tensor corner(const Tensor& whole, const Shape& shape);
/// The inputs of each call to try: the case's own, then parts of them with each name at 0, 1 and a prime, as far as its
/// range allows, and with the names at unlike sizes.
std::vector<std::vector<Tensor>> callsOf(const Case& test);

/// The same well-typed graph for a seed on every run of one build. With `isOpen`, some inputs have open extents.
Case generateCase(uint64_t seed, bool isOpen = false);
/// One contraction or long sum, large enough for a fast algorithm, on values that would make that go wrong. Every
/// eighth seed of `generateCase` gives such a case.
Case generateHostileCase(uint64_t seed, bool isOpen = false);

}  // namespace irc::differential
