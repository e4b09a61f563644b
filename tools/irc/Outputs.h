#pragma once

#include <string>
#include <vector>

#include "Commands.h"

namespace irc::cli {

/// What becomes of a model's outputs: `-o` and `--expect`.
class Outputs {
 public:
  /// Reads the expected values, so that a bad file is found before a long compile.
  explicit Outputs(const Settings& settings);

  /// Saves and compares the outputs, and gives the exit status. Differences go to the standard error.
  int deliver(const std::vector<Tensor>& outputs) const;

 private:
  const Settings& settings_;
  NamedTensors expected_;
};

/// A line per output, with its type, range and first values.
std::string summary(const std::vector<Tensor>& outputs);

}  // namespace irc::cli
