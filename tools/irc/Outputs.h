#pragma once

#include <map>
#include <string>
#include <vector>

#include "Commands.h"

namespace irc::cli {

/// What becomes of a model's outputs: `-o` and `--expect`.
class Outputs {
 public:
  /// Reads the expected values, so that a bad file is found before a long compile.
  /// They may have the names that `entry` gives its outputs.
  Outputs(const Settings& settings, const Function& entry);

  /// The last outputs are those of `--tap`. `result` is the type of the entry that `withTaps` made.
  void addTaps(const Type& result);
  /// A line per output, with its type, range and first values.
  std::string summary(const std::vector<Tensor>& outputs) const;
  /// Saves and compares the outputs, and gives the exit status. Differences go to the standard error.
  int deliver(const std::vector<Tensor>& outputs) const;

 private:
  std::string nameOf(size_t position, size_t count) const;

  const Settings& settings_;
  std::vector<std::string> taps_;
  NamedTensors expected_;
  /// The entries of `--expect` that irc cannot read.
  std::map<std::string, Diagnostic> unsupported_;
};

}  // namespace irc::cli
