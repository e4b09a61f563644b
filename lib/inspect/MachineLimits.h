#pragma once

#include <cstdint>
#include <map>

#include "irc/target/Machine.h"

namespace irc::inspect {

/// The least time in which this machine can do some work. Each limit is measured when it is first needed. An
/// interruption only ever slows a run, so the fastest one counts.
class MachineLimits {
 public:
  explicit MachineLimits(const Machine& target) : target_(target) {}

  /// For multiply-adds in registers.
  double computeMicroseconds(int64_t operations, DType operands);
  double copyMicroseconds(int64_t bytes);

 private:
  const Machine& target_;
  std::map<DType, double> operationsPerMicrosecond_;
  std::map<int64_t, double> bytesPerMicrosecond_;
};

}  // namespace irc::inspect
