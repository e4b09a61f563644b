#pragma once

#include <cstdint>
#include <vector>

#include "irc/ir/Graph.h"

namespace irc::differential {

/// A module whose only function is `main`, and a value for each of its parameters.
struct Case {
  Module module;
  std::vector<Tensor> inputs;

  const Function& main() const { return *module.functions.back(); }
};

/// The same well-typed graph for a seed on every run of one build.
Case generateCase(uint64_t seed);
/// One contraction or long sum, large enough for a fast algorithm, on values that would make that go wrong. Every
/// eighth seed of `generateCase` gives such a case.
Case generateHostileCase(uint64_t seed);

}  // namespace irc::differential
