#pragma once

#include <gtest/gtest.h>

#include <string>

#include "irc/ir/Graph.h"

namespace irc::test {

Module moduleOf(const std::string& text);
/// The gradient of all float inputs, after it has been printed and read back.
Module gradientOfAll(const Module& module);

/// Whether that gradient gives the slope that central differences do, along a random direction in each float input.
/// The module computes in float64. `extents` has the values of its named extents; `compiles` also tries generated code.
::testing::AssertionResult agreesWithDifferences(const Module& module, uint64_t seed = 0,
                                                 const ExtentValues& extents = {}, bool compiles = false);

}  // namespace irc::test
