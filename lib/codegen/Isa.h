#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "irc/target/Machine.h"

namespace irc::codegen {

/// The instructions that code for a target may use.
class Isa {
 public:
  explicit Isa(const Machine& target);

  bool isX86() const { return x86_; }
  bool isArm() const { return arm_; }
  /// `feature` is a name from `runtime::kCpuFeatures`, or "sse2".
  bool has(std::string_view feature) const;
  /// One bit for each of `runtime::kCpuFeatures`.
  uint64_t features() const { return features_; }
  int registerBytes() const { return has("avx512bw") ? 64 : has("avx") ? 32 : 16; }

 private:
  bool x86_;
  bool arm_;
  uint64_t features_ = 0;
};

/// The names of the bits in `features`, each after `prefix`, with `separator` between them.
std::string featureList(uint64_t features, std::string_view prefix, std::string_view separator);

/// Makes LLVM's back end for `triple` available. Throws `Error` if irc has none.
void initializeBackEnd(const std::string& triple);

/// Whether the gather instruction of the target's CPU beats scalar loads.
bool hasFastGather(const Machine& target);

}  // namespace irc::codegen
